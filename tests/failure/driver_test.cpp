// Each driver call fails in turn, in the daemon and in a client. And GPUs that are slow or lost.
#include <future>

#include "tests/gpu/support/driver.hpp"
#include "tests/integration/in_process.hpp"

namespace vrampool::test {
namespace {

using gpu::lasting_stream;
using sim::Call;

constexpr auto nvml_gpu_is_lost = static_cast<CUresult>(15);

class Driver : public InProcessTest {
 protected:
  void SetUp() override { NEEDS_SIMULATION("fail a driver call"); }

  // Runs `scenario` with the first call of this kind failing, then the second, and so on to the
  // last. Gives the number of calls.
  static int fail_in_turn(sim::Machine& machine, Call call, pid_t pid,
                          const std::function<void(sim::Injection&)>& scenario,
                          CUresult result = CUDA_ERROR_UNKNOWN) {
    for (int nth = 1;; ++nth) {
      SCOPED_TRACE(text("call {}, number {}", static_cast<int>(call), nth));
      sim::Injection fault = machine.fail(call, result, {.pid = pid, .nth = nth});
      scenario(fault);
      fault.lift();
      if (fault.hits() == 0 || HasFailure()) return nth - 1;
    }
  }

  // The client, the ledger and the driver come to agree on this.
  static testing::AssertionResult all_count(Daemon& daemon, Bytes held) {
    const auto in_driver = [&] { return Bytes{daemon.machine().bytes_in_use()}; };
    if (wait_until([&] { return daemon.held() == held && in_driver() == held; })) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << text("The client has {}, the ledger {} and the driver {}.", held, daemon.held(),
                   in_driver());
  }
};

// ---- In the daemon

// 40 MiB is 20 chunks here, so the last four are exported on a second request.
TEST_F(Driver, EachFailureOfAGrantInTheDaemonIsRolledBack) {
  Daemon& daemon = join({.capacity = "64m"});
  allocate(8_MiB);
  const size_t fds = open_fds(daemon.process().pid());
  for (const Call call : {Call::create, Call::export_handle}) {
    const int calls =
        fail_in_turn(daemon.machine(), call, daemon.process().pid(), [&](auto& fault) {
          void* block = nullptr;
          const auto status = vrampool_malloc(raw(), 0, (40_MiB).count(), nullptr, &block);
          if (fault.hits() != 0) {
            EXPECT_TRUE(refused(status, VRAMPOOL_ERROR_DRIVER, {"cuMem", "CUDA_ERROR_UNKNOWN"}));
            EXPECT_EQ(held(), 8_MiB);
            EXPECT_TRUE(all_count(daemon, 8_MiB));
            block = allocate(40_MiB);
          }
          release(block);
          client().trim(0);
        });
    EXPECT_EQ(calls, 20);
  }
  ASSERT_EVENTUALLY(open_fds(daemon.process().pid()) <= fds);
  EXPECT_EQ(daemon.device().health.name, "ok");
}

TEST_F(Driver, APassingLackOfMemoryInTheDaemonIsRetried) {
  Daemon& daemon = join({.capacity = "64m"});
  const auto scenario = [&](auto&) {
    release(allocate(8_MiB));
    client().trim(0);
    EXPECT_TRUE(all_count(daemon, 0_B));
  };
  EXPECT_EQ(fail_in_turn(daemon.machine(), Call::create, daemon.process().pid(), scenario,
                         CUDA_ERROR_OUT_OF_MEMORY),
            4);
  EXPECT_TRUE(daemon.failures().empty());
}

TEST_F(Driver, EachFailureOfAnEagerGuaranteeIsRolledBack) {
  Daemon& daemon = start({.capacity = "1g", .machine = {.gpus = 2}});
  const auto scenario = [&](auto& fault) {
    TestClient client{daemon.environment() +
                      Words{"VRAMPOOL_GUARANTEE=300m", "VRAMPOOL_COMMIT=eager"}};
    const Answer answer = client.ask("connect");
    if (answer.status == Status::ok) {
      // What a second try made good is no failure.
      ASSERT_EVENTUALLY(Bytes{daemon.machine().bytes_in_use()} == 600_MiB);
      client.quit();
    } else {
      EXPECT_EQ(fault.hits(), 1);
      EXPECT_TRUE(mentions(answer.text, {"CUDA_ERROR_UNKNOWN"}));
    }
    EXPECT_TRUE(all_count(daemon, 0_B));
  };
  EXPECT_EQ(fail_in_turn(daemon.machine(), Call::create, daemon.process().pid(), scenario), 4);
}

TEST_F(Driver, AChunkThatTheDaemonCannotReleaseIsTakenOffTheCapacity) {
  Daemon& daemon = join({.capacity = "",
                         .config = "headroom = '0'",
                         .machine = {.gpus = 1, .memory_per_gpu = 64 * sim::mib}});
  release(allocate(8_MiB));
  daemon.machine().fail(Call::release, CUDA_ERROR_UNKNOWN, {.pid = daemon.process().pid()});
  client().trim(0);
  ASSERT_EVENTUALLY(daemon.device().capacity == 62_MiB);
  allocate(62_MiB);
  daemon.kill();
  daemon.start();
  allocate(2_MiB);
}

TEST_F(Driver, EachFailureAtTheDaemonsStartIsNamed) {
  Daemon& daemon = start({.machine = {.gpus = 2}});
  daemon.stop();
  for (const Call call :
       {Call::init, Call::device_query, Call::granularity, Call::address_reserve}) {
    const int calls = fail_in_turn(daemon.machine(), call, sim::any_process, [&](auto& fault) {
      try {
        daemon.start();
        // It can do without knowing the links.
        EXPECT_EQ(fault.hits(),
                  mentions(daemon.stop().err, {"lacked a link", "CUDA_ERROR_UNKNOWN"}) ? 1 : 0);
      } catch (const std::runtime_error&) {
        EXPECT_TRUE(exits(daemon.process().wait(), 1, {"CUDA_ERROR_UNKNOWN"}));
      }
    });
    EXPECT_GT(calls, 0);
  }
  daemon.start();
}

TEST_F(Driver, WithoutNvmlTheDaemonSaysSoAndServes) {
  Daemon& daemon = start();
  for (const Call call : {Call::nvml_init, Call::nvml_device, Call::nvml_memory}) {
    sim::Injection fault = daemon.machine().fail_always(call, nvml_gpu_is_lost);
    daemon.restart();
    EXPECT_TRUE(daemon.process().prints("Cannot measure"));
    TestClient client{daemon};
    client.malloc(8_MiB);
    client.quit();
    fault.lift();
  }
}

// ---- In a client

TEST_F(Driver, EachFailureOfAConnectIsNamedAndLeavesNothing) {
  Daemon& daemon = start({.machine = {.gpus = 2}});
  daemon.enter();
  const size_t fds = open_fds(getpid());
  for (const Call call : {Call::init, Call::device_query, Call::granularity}) {
    const int calls = fail_in_turn(daemon.machine(), call, getpid(), [&](auto& fault) {
      vrampool_client* client = nullptr;
      const auto status = vrampool_connect(nullptr, &client);
      if (fault.hits() != 0) {
        EXPECT_TRUE(refused(status, VRAMPOOL_ERROR_DRIVER, {"CUDA_ERROR_UNKNOWN"}));
        EXPECT_EQ(client, nullptr);
      }
      vrampool_close(client);
      EXPECT_EQ(open_fds(getpid()), fds);
    });
    EXPECT_GT(calls, 0);
  }
}

TEST_F(Driver, EachFailureInAClientsLifeIsRolledBackAndTheCallThenWorks) {
  Daemon& daemon = start({.capacity = "64m", .machine = {.gpus = 2}});
  daemon.enter();
  CUstream own = lasting_stream();
  CUstream other = lasting_stream();
  const sim::Resources at_first = daemon.machine().resources(getpid());

  const auto life = [&](Call call, int nth) {
    const Client client{{"job", "self"}};
    vrampool_client* raw = client.get();
    sim::Injection fault =
        daemon.machine().fail(call, CUDA_ERROR_UNKNOWN, {.pid = getpid(), .nth = nth});
    const auto insist = [&](const std::function<vrampool_status()>& action) {
      const vrampool_stats before = client.stats(0);
      const vrampool_status status = action();
      if (status == VRAMPOOL_OK) return;
      EXPECT_TRUE(refused(status, VRAMPOOL_ERROR_DRIVER, {"CUDA_ERROR_UNKNOWN"}));
      const vrampool_stats after = client.stats(0);
      EXPECT_EQ(after.live_bytes, before.live_bytes);
      EXPECT_LE(after.held_bytes, before.held_bytes);
      EXPECT_TRUE(all_count(daemon, Bytes{after.held_bytes}));
      EXPECT_EQ(action(), VRAMPOOL_OK) << vrampool_last_error();
    };
    // The simulation refuses work on a byte that is not mapped, and an unmap under such work.
    const auto block_for_work = [&](Bytes size, CUstream stream) {
      void* block = nullptr;
      insist([&] { return vrampool_malloc(raw, 0, size.count(), stream, &block); });
      EXPECT_EQ(sim::queue_work(stream, address(block), size.count()), CUDA_SUCCESS);
      return block;
    };

    void* small = block_for_work(1_KiB, own);
    insist([&] { return vrampool_enable_peer_access(raw, 1, 0); });
    void* large = block_for_work(36_MiB, own);
    EXPECT_EQ(sim::queue_work(other, address(large), 1), CUDA_SUCCESS);
    insist([&] { return vrampool_record_stream(raw, large, 0, other); });
    insist([&] { return vrampool_free(raw, large); });
    // It fits only once the first stream's chunks have been given up.
    void* moved = block_for_work(36_MiB, other);
    insist([&] { return vrampool_free(raw, moved); });
    insist([&] { return vrampool_forget_stream(raw, 0, other); });
    insist([&] { return vrampool_free(raw, small); });
    insist([&] { return vrampool_trim(raw, 0); });
    EXPECT_TRUE(all_count(daemon, 0_B));
    fault.lift();
    return fault.hits() != 0;
  };

  for (const Call call :
       {Call::device_query, Call::context_retain, Call::context_push, Call::capture_info,
        Call::address_reserve, Call::import_handle, Call::map, Call::set_access, Call::event_create,
        Call::event_record, Call::event_query, Call::unmap}) {
    int nth = 1;
    for (; !HasFailure(); ++nth) {
      SCOPED_TRACE(text("call {}, number {}", static_cast<int>(call), nth));
      const bool hit = life(call, nth);
      EXPECT_EQ(daemon.machine().resources(getpid()), at_first);
      if (!hit) break;
    }
    ASSERT_GT(nth, 1) << "Call " << static_cast<int>(call) << " was never made.";
  }
}

// After a kernel has faulted, every call on its context fails.
TEST_F(Driver, ABrokenContextFailsATrimOrAFullPoolAtOnce) {
  Daemon& daemon = join({.capacity = "64m"});
  CUstream other = lasting_stream();
  void* block = allocate(48_MiB);
  check(vrampool_record_stream(raw(), block, 0, other));
  for (const Call call : {Call::event_record, Call::event_query}) {
    sim::Injection fault = daemon.machine().fail_always(call, CUDA_ERROR_ILLEGAL_ADDRESS);
    release(std::exchange(block, nullptr));
    EXPECT_TRUE(refused(vrampool_trim(raw(), 0), VRAMPOOL_ERROR_DRIVER, {"ILLEGAL_ADDRESS"}));
    EXPECT_TRUE(refused(vrampool_malloc(raw(), 0, (48_MiB).count(), nullptr, &block),
                        VRAMPOOL_ERROR_DRIVER, {"ILLEGAL_ADDRESS"}));
    fault.lift();
    block = allocate(48_MiB);
    check(vrampool_record_stream(raw(), block, 0, other));
  }
}

// ---- Slow and lost GPUs

void expect_health(const Daemon& daemon, int gpu, const std::string& health, const Words& trouble) {
  ASSERT_EVENTUALLY(daemon.device(gpu).health.name == health);
  const std::string uuid = daemon.device(gpu).uuid;
  EXPECT_TRUE(mentions(daemon.cli({"status"}).out,
                       Words{text("GPU {} ({}) is {}", gpu, uuid, health)} + trouble));
  const std::string metrics = daemon.metrics();
  EXPECT_EQ(metric(metrics, "vrampool_device_health", text("\"{}\"", health)), 1);
  EXPECT_EQ(metric(metrics, "vrampool_device_health", "\"ok\""), 3);
}

TEST_F(Driver, AGpuThatHangsIsShownAndTheOthersAreServed) {
  Daemon& daemon = start();
  TestClient stuck{daemon};
  TestClient dying{daemon};
  TestClient other{daemon};
  dying.malloc(8_MiB, 1);
  sim::Gate gate = daemon.machine().block(Call::create, {.gpu = 1});
  stuck.start_malloc(8_MiB, 1);
  ASSERT_TRUE(gate.wait_for_callers());

  dying.process().kill();
  other.malloc(8_MiB, 0);
  TestClient{daemon}.malloc(8_MiB, 2);
  expect_health(daemon, 1, "slow", {"driver call"});
  gate.release();
  EXPECT_TRUE(answers(stuck.receive(), Status::ok));
  ASSERT_EVENTUALLY(daemon.device(1).health.name == "ok");
}

TEST_F(Driver, AGpuThatHangsDoesNotKeepANewDaemonFromServingTheOthers) {
  Daemon& daemon = start();
  TestClient client{daemon};
  client.malloc(8_MiB, 1);
  daemon.kill();
  const sim::Gate gate = daemon.machine().block(Call::nvml_memory, {.gpu = 1});
  daemon.start();
  client.malloc(8_MiB, 0);
  expect_health(daemon, 1, "slow", {});
  client.quit();
}

TEST_F(Driver, CtrlCEndsTheWaitForAHungGpuWhileAnotherThreadIsServed) {
  Daemon& daemon = join();
  const auto before = std::signal(SIGINT, [](int) {});
  sim::Gate gate = daemon.machine().block(Call::create, {.gpu = 1});
  // Answers to other threads must not pass for news of this request.
  auto stuck = std::async(std::launch::async, [&] {
    void* block = nullptr;
    return vrampool_malloc(raw(), 1, (8_MiB).count(), nullptr, &block);
  });
  EXPECT_TRUE(wait_until(
      [&] {
        size_t free = 0;
        size_t total = 0;
        vrampool_get_room(raw(), 0, &free, &total);
        raise(SIGINT);
        return stuck.wait_for(0s) == std::future_status::ready;
      },
      20s));
  gate.release();
  EXPECT_EQ(stuck.get(), VRAMPOOL_ERROR_INTERRUPTED);
  std::signal(SIGINT, before);
  // The grant that came too late goes back.
  EXPECT_TRUE(all_count(daemon, 0_B));
}

TEST_F(Driver, ALostGpuIsShownAndTheOthersAreServed) {
  Daemon& daemon = start();
  TestClient client{daemon};
  sim::Injection measuring =
      daemon.machine().fail_always(Call::nvml_memory, nvml_gpu_is_lost, {.gpu = 1});
  expect_health(daemon, 1, "lost", {});
  measuring.lift();
  ASSERT_EVENTUALLY(daemon.device(1).health.name == "ok");

  sim::Injection creating =
      daemon.machine().fail_always(Call::create, CUDA_ERROR_ECC_UNCORRECTABLE, {.gpu = 1});
  for (int attempt = 0; attempt < 3; ++attempt) {
    EXPECT_TRUE(answers(client.try_malloc(8_MiB, 1), Status::driver, {"ECC_UNCORRECTABLE"}));
    client.malloc(8_MiB, 0);
  }
  expect_health(daemon, 1, "lost", {"ECC_UNCORRECTABLE"});
  EXPECT_EQ(daemon.failures().at(0).cause, "driver");
  creating.lift();
  client.malloc(8_MiB, 1);
  EXPECT_EQ(daemon.device(1).health.name, "ok");
  client.quit();
}

}  // namespace
}  // namespace vrampool::test
