// Kinds of fault that users of other allocators and pools have reported. docs/testing.md lists
// them.
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>

#include <deque>
#include <future>
#include <latch>
#include <random>
#include <sstream>

#include "base/scope_exit.hpp"
#include "tests/gpu/support/driver.hpp"
#include "tests/integration/in_process.hpp"

namespace vrampool::test {
namespace {

using gpu::cu;
using gpu::lasting_stream;
using FieldFault = InProcessTest;

void limit_fds(pid_t pid, rlim_t count) {
  rlimit limit{};
  ASSERT_EQ(prlimit(pid, RLIMIT_NOFILE, nullptr, &limit), 0);
  limit.rlim_cur = count;
  ASSERT_EQ(prlimit(pid, RLIMIT_NOFILE, &limit, nullptr), 0);
}

// The process that `start` starts is PID 1 of a namespace of its own. False if that is not allowed.
bool as_pid_1(const std::function<void()>& start) {
  const UniqueFd own{open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC)};
  if (unshare(CLONE_NEWPID) != 0) return false;
  const ScopeExit back{[&] { setns(own.get(), CLONE_NEWPID); }};
  start();
  return true;
}

TEST_F(FieldFault, SmallBlocksInTheRemainsOfAHugeOneDoNotKeepItFromComingBack) {
  join({.capacity = "4g", .config = "wait = 0"});
  constexpr Bytes huge = 3_GiB;
  std::mt19937_64 random{1};
  for (int round = 0; round < 4; ++round) {
    release(allocate(huge));
    // Fillers spread the blocks that stay over the whole of the freed range.
    std::vector<void*> fillers;
    std::vector<void*> kept;
    for (int i = 0; i < 12; ++i) {
      fillers.push_back(allocate(Bytes{(128 + random() % 100) << 20}));
      kept.push_back(allocate(Bytes{1 + random() % (4 << 20)}));
    }
    for (void* filler : fillers) release(filler);
    release(allocate(huge));
    for (void* block : kept) release(block);
  }
}

TEST_F(FieldFault, AJobGetsBackToItsGuaranteeHoweverItEmptiedItsCache) {
  Daemon& daemon = start({.capacity = "64m", .config = "wait = 0"});
  TestClient job{daemon, {{"job", "job"}, {"guarantee", "40m"}}};
  const std::array<std::function<void()>, 3> ways{
      [&] { job.must("trim 0"); }, [&] { EXPECT_TRUE(exits(daemon.cli({"trim"}), 0)); },
      [&] {
        daemon.write_config("wait = 0\nidle_timeout = '50ms'");
        daemon.process().signal(SIGHUP);
      }};
  for (const auto& empty_the_cache : ways) {
    job.churn(40_MiB);
    empty_the_cache();
    ASSERT_EVENTUALLY(!daemon.job("job").usage().held);
    TestClient neighbour{daemon, {{"priority", "1000"}}};
    while (neighbour.try_malloc(2_MiB).status == Status::ok) {
    }
    job.churn(40_MiB);
    neighbour.quit();
  }
}

TEST_F(FieldFault, TheDriverHasTheMemoryWhenATrimReturnsAndNoTrimWaitsForAMissingDaemon) {
  NEEDS_SIMULATION("slow a release");
  Daemon& daemon = join({.config = "wait = '1h'"});
  sim::Machine& machine = daemon.machine();
  machine.delay(sim::Call::release, 20ms);
  release(allocate(32_MiB));
  check(vrampool_trim(raw(), 0));
  EXPECT_EQ(machine.bytes_in_use(0), 0);

  release(allocate(32_MiB));
  daemon.kill();
  check(vrampool_trim(raw(), 0));
  EXPECT_EQ(machine.bytes_in_use(0), 0);
  daemon.start();
}

TEST_F(FieldFault, OfTwoRacingRequestsExactlyOneWinsUnderEachKindOfBound) {
  Daemon& daemon = start({.capacity = "1g", .config = "wait = 0"});
  const auto race = [&](const TestClient::Options& options, Bytes size) {
    std::array racers{TestClient{daemon, options}, TestClient{daemon, options}};
    for (int round = 0; round < 25; ++round) {
      for (TestClient& racer : racers) racer.start_malloc(size);
      const std::array results{racers[0].receive(), racers[1].receive()};
      const size_t winner = results[0].status == Status::ok ? 0 : 1;
      ASSERT_TRUE(answers(results.at(winner), Status::ok)) << "round " << round;
      ASSERT_TRUE(answers(results.at(1 - winner), Status::out_of_memory)) << "round " << round;
      racers.at(winner).must("free " + results.at(winner).text);
      if (round % 2 == 0) racers.at(winner).must("trim 0");
    }
  };
  race({}, 600_MiB);
  race({{"job", "shared"}, {"limit", "100m"}}, 60_MiB);
  daemon.write_config("wait = 0\n[each_user]\nlimit = '100m'");
  daemon.restart();
  race({}, 60_MiB);
}

TEST_F(FieldFault, OfTwoRacingThreadsExactlyOneWins) {
  join({.capacity = "100m", .config = "wait = 0"});
  for (int round = 0; round < 50; ++round) {
    std::latch both{2};
    const auto ask = [&] {
      void* block = nullptr;
      both.arrive_and_wait();
      vrampool_malloc(raw(), 0, (60_MiB).count(), nullptr, &block);
      return block;
    };
    auto other = std::async(std::launch::async, ask);
    const std::array blocks{ask(), other.get()};
    ASSERT_EQ(std::ranges::count(blocks, nullptr), 1) << "round " << round;
    for (void* block : blocks) release(block);
    client().trim(0);
  }
}

TEST_F(FieldFault, ABoundLoweredBelowUseShowsNoHeadroomAndNoAbsurdFigure) {
  NEEDS_SIMULATION("fill a GPU from outside");
  Daemon& daemon = start({.capacity = "", .machine = {.gpus = 1, .memory_per_gpu = sim::gib}});
  TestClient job{daemon, {{"job", "job"}}};
  job.malloc(100_MiB + 1_B);
  const auto reload = [&](const std::string& config) {
    daemon.write_config(config);
    daemon.process().signal(SIGHUP);
  };
  const auto has_room = [&] { return !job.must("room 0").starts_with("0 "); };
  const auto check_lowered = [&](const std::function<void(bool)>& lower) {
    lower(true);
    ASSERT_EVENTUALLY(!has_room());
    EXPECT_LE(daemon.device().free, 1_GiB);
    std::istringstream lines{daemon.metrics()};
    for (std::string line; std::getline(lines, line);) {
      // That one is of the host's memory.
      if (!line.starts_with("vrampool_") || line.starts_with("vrampool_paused_capacity")) continue;
      const std::string name = line.substr(0, line.find_first_of("{ "));
      const double value = std::stod(line.substr(line.rfind(' ')));
      EXPECT_GE(value, 0) << line;
      EXPECT_TRUE(!name.ends_with("_ratio") || value <= 1) << line;
      EXPECT_TRUE(!name.ends_with("_bytes") || value <= sim::gib) << line;
    }
    lower(false);
    ASSERT_EVENTUALLY(has_room());
  };
  check_lowered([&](bool low) { daemon.cli({"set", "job", "--limit", low ? "10m" : "none"}); });
  check_lowered([&](bool low) { reload(low ? "capacity = '10m'" : ""); });
  check_lowered([&](bool low) { reload(low ? "[each_user]\nlimit = '10m'" : ""); });
  check_lowered([&](bool low) { daemon.machine().set_outside_bytes(0, low ? 920 * sim::mib : 0); });
}

TEST_F(FieldFault, EveryWayOfGivingMemoryBackWaitsForTheWorkOfItsOwnDevice) {
  NEEDS_SIMULATION("hold a stream");
  Daemon& daemon = join({.capacity = "64m"});
  const auto calls = [&](sim::Call call) { return daemon.machine().calls(call, getpid()); };
  CUstream busy = lasting_stream(1);
  CUstream other = lasting_stream(1);
  const std::map<std::string, std::function<void()>> ways{
      {"trim", [&] { client().trim(1); }},
      {"an operator's trim", [&] { daemon.cli({"trim"}); }},
      {"another stream's need", [&] { release(allocate(48_MiB, other, 1)); }},
      {"a neighbour's need", [&] { TestClient{daemon}.malloc(48_MiB, 1); }},
      {"forgetting the stream", [&] {
         check(vrampool_forget_stream(raw(), 1, busy));
         client().trim(1);
       }}};
  for (const auto& [name, give_back] : ways) {
    SCOPED_TRACE(name);
    client().trim(1);
    void* block = allocate(48_MiB, busy, 1);
    std::future<void> given;
    sim::StreamHold hold{busy};
    CHECK_CU(sim::queue_work(busy, address(block), (48_MiB).count()));
    release(block);

    const int64_t unmaps = calls(sim::Call::unmap);
    const int64_t queries = calls(sim::Call::event_query);
    given = std::async(std::launch::async, [&action = give_back] {
      lasting_stream(0);
      action();
    });
    ASSERT_EVENTUALLY(calls(sim::Call::event_query) > queries + 3);
    EXPECT_EQ(calls(sim::Call::unmap), unmaps);
    hold.release();
    given.get();
    ASSERT_EVENTUALLY(calls(sim::Call::unmap) > unmaps);
  }
}

TEST_F(FieldFault, ThousandsOfStreamsKeepTheAddressSpaceBounded) {
  NEEDS_SIMULATION("count reservations");
  Daemon& daemon = join({.capacity = "80g"});
  const auto reserved = [&] {
    return Bytes{static_cast<uint64_t>(daemon.machine().resources(getpid()).reserved_bytes)};
  };
  const Bytes at_first = reserved();
  // Streams that stay, as a framework's pool of them does. A process has 128 TiB.
  for (int i = 0; i < 1000; ++i) release(allocate(2_MiB, lasting_stream()));
  EXPECT_LT(reserved(), 4096_GiB);
  client().trim(0);
  EXPECT_EQ(reserved(), at_first);

  // Streams that come and go, with no trim.
  for (int i = 0; i < 2000; ++i) {
    CUstream stream = lasting_stream();
    release(allocate(2_MiB, stream));
    check(vrampool_forget_stream(raw(), 0, stream));
    CHECK_CU(cu().cuStreamDestroy(stream));
  }
  EXPECT_LT(reserved(), 4096_GiB);
}

TEST_F(FieldFault, UnprivilegedClientsThatAreAllPid1AreKeptApartByADaemonThatSeesNone) {
  NEEDS_ROOT();
  Daemon* daemon = nullptr;
  if (!as_pid_1([&] { daemon = &start({.backend = BackendKind::host}); })) {
    GTEST_SKIP() << "This machine allows no new PID namespace";
  }
  std::deque<TestClient> clients;
  for (const char* job : {"a", "b"}) {
    const TestClient::Options options{{"job", job}, {"user", "65534"}};
    as_pid_1([&] { clients.emplace_back(*daemon, options); });
  }
  clients[0].malloc(32_MiB);
  clients[1].malloc(64_MiB);
  EXPECT_EQ(daemon->job("a").clients.at(0).pid, 0);
  daemon->kill();
  as_pid_1([&] { daemon->start(); });
  clients[0].process().kill();
  ASSERT_EVENTUALLY(daemon->status().jobs.size() == 1);
  EXPECT_EQ(daemon->job("b").usage().held, 64_MiB);
  clients[1].malloc(64_MiB);
  clients[1].quit();
}

TEST_F(FieldFault, AThousandChunksFitUnder64FdsAndRealExhaustionIsNamed) {
  NEEDS_SIMULATION("do without the fds of a real driver");
  Daemon& daemon = start({.capacity = "510m"});  // so small that a chunk is one granule
  TestClient client{daemon};
  limit_fds(daemon.process().pid(), 64);
  // The hard limit too, or the library would raise the soft one.
  const rlimit few{64, 64};
  ASSERT_EQ(prlimit(client.process().pid(), RLIMIT_NOFILE, &few, nullptr), 0);
  for (int device = 0; device < 4; ++device) client.malloc(500_MiB, device);
  EXPECT_GE(daemon.machine().resources(client.process().pid()).mappings, 1000);

#ifdef SANITIZED
  GTEST_SKIP() << "UBSan needs fds of its own to check a virtual call";
#endif
  for (const pid_t pid : {client.process().pid(), daemon.process().pid()}) {
    limit_fds(pid, 3);
    const Answer answer = client.try_malloc(8_MiB);
    limit_fds(pid, 64);
    EXPECT_TRUE(answers(answer, Status::system, {"file descriptors"}));
    ASSERT_EVENTUALLY(daemon.held() == 2000_MiB);
  }
  client.malloc(8_MiB);
  client.quit();
}

TEST_F(FieldFault, WhileAKilledClientIsCleanedUpOthersAreAnswered) {
  NEEDS_SIMULATION("block a release");
  Daemon& daemon = start({.capacity = "64m"});
  TestClient killed{daemon};
  killed.malloc(48_MiB);
  sim::Gate slow = daemon.machine().block(sim::Call::release, {.pid = daemon.process().pid()});
  killed.process().kill();
  ASSERT_TRUE(slow.wait_for_callers());

  TestClient newcomer{daemon, {{"job", "new"}, {"guarantee", "8m"}}};
  EXPECT_EQ(daemon.job("new").state.name, "running");
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_device_reserved_bytes"), (8_MiB * 4).count());
  newcomer.malloc(16_MiB, 1);
  newcomer.start_malloc(48_MiB, 0);
  slow.release();
  EXPECT_TRUE(answers(newcomer.receive(), Status::ok));
}

}  // namespace
}  // namespace vrampool::test
