// libvrampool's C API and C++ header. Streams and graphs are in streams_test.cpp.
#include <sys/wait.h>

#include <cstring>
#include <future>
#include <numeric>
#include <random>

#include "cli/commands/verifier.hpp"
#include "device/open_backend.hpp"
#include "tests/integration/in_process.hpp"

namespace vrampool::test {
namespace {

constexpr vrampool_status invalid = VRAMPOOL_ERROR_INVALID_ARGUMENT;

using TheLibrary = InProcessTest;

TEST(Connecting, WithNoDaemonSaysWhereItLookedAndWhatToDo) {
  const TempFolder folder;
  TestClient client{Words{"VRAMPOOL_SOCKET=" + folder / "absent.sock"}};
  EXPECT_TRUE(answers(client.ask("connect"), Status::no_daemon, {"absent.sock", "systemctl"}));
}

TEST(Connecting, ABadVariableIsNamed) {
  TestClient client{Words{"VRAMPOOL_LIMIT=lots"}};
  EXPECT_TRUE(answers(client.ask("connect"), Status::invalid_argument, {"VRAMPOOL_LIMIT", "lots"}));
}

TEST_F(TheLibrary, TakesOptionsFromTheEnvironmentAndKeysOverThem) {
  Daemon& daemon = start();
  const TestClient client{daemon,
                          {{"VRAMPOOL_JOB", "env"},
                           {"VRAMPOOL_LIMIT", "8 MiB"},
                           {"VRAMPOOL_PRIORITY", "-1"},
                           {"priority", "-2"}}};
  EXPECT_EQ(daemon.job("env").options["limit"], "8 MiB");
  EXPECT_EQ(daemon.job("env").priority, -2);
}

TEST_F(TheLibrary, GivesAlignedBlocksAndNullForZeroBytes) {
  join();
  EXPECT_STREQ(vrampool_backend(raw()), "cuda");
  EXPECT_STREQ(vrampool_job_name(raw()), "self");
  EXPECT_EQ(allocate(0_B), nullptr);
  release(nullptr);
  EXPECT_EQ(held(), 0_B);
  for (const Bytes size : {1_B, 511_B, 513_B, 1_MiB + 1_B, 2_MiB, 33_MiB + 7_B}) {
    EXPECT_EQ(address(allocate(size)) % 512, 0);
  }
}

TEST_F(TheLibrary, GrowsAndShrinksInPlace) {
  Daemon& daemon = join();
  const auto backend = value_of(open_backend(BackendKind::cuda));
  cli::Verifier verifier{*backend, 0};
  void* first = allocate(5_MiB);
  value_of(verifier.stamp(address(first), 5_MiB));

  void* second = allocate(300_MiB);
  EXPECT_EQ(address(second), address(first) + (5_MiB).count());
  value_of(verifier.stamp(address(second), 300_MiB));
  value_of(verifier.check(address(second)));
  release(second);
  client().trim(0);
  EXPECT_LT(held(), 16_MiB);
  ASSERT_EVENTUALLY(daemon.held() == held());
  EXPECT_EQ(allocate(300_MiB), second);
  value_of(verifier.check_all());
}

TEST_F(TheLibrary, RepeatsAStepWithoutTheDaemon) {
  Daemon& daemon = join();
  const auto step = [this] {
    const Block a = client().allocate(0, 3 << 20);
    const Block b = client().allocate(0, 100);
    const Block c = client().allocate(0, 40 << 20);
    client().step();
  };
  step();
  const uint64_t mapped = client().stats(0).chunks_mapped;
  daemon.process().freeze();
  for (int i = 0; i < 5000; ++i) step();  // more marks than the socket holds
  daemon.process().signal(SIGCONT);
  EXPECT_EQ(client().stats(0).chunks_mapped, mapped);
  EXPECT_EQ(client().stats(0).chunks_unmapped, 0);
}

TEST_F(TheLibrary, RefusesADoubleOrForeignFreeAndChangesNothing) {
  join();
  void* kept = allocate(4_KiB);
  void* freed = allocate(4_KiB);
  release(freed);
  const Client other;
  const Block others = other.allocate(0, 4096);
  int local = 0;
  for (void* block : {freed, others.get(), static_cast<void*>(&local),
                      static_cast<void*>(static_cast<char*>(kept) + 512)}) {
    EXPECT_TRUE(refused(vrampool_free(raw(), block), invalid, {"not a live block"}));
    EXPECT_TRUE(refused(vrampool_record_stream(raw(), block, 0, nullptr), invalid, {"not a live"}));
  }
  EXPECT_EQ(client().stats(0).live_bytes, 4096);
  EXPECT_EQ(other.stats(0).live_bytes, 4096);
  release(kept);
}

TEST_F(TheLibrary, RefusesAnAbsurdSizeAtOnce) {
  join({.config = "wait = '1h'"});
  for (const size_t size : {size_t{1} << 63, SIZE_MAX, SIZE_MAX - 511, (size_t{1} << 30) + 1}) {
    void* block = &block;
    EXPECT_TRUE(refused(vrampool_malloc(raw(), 0, size, nullptr, &block),
                        VRAMPOOL_ERROR_OUT_OF_MEMORY, {"1.00 GiB"}));
    EXPECT_EQ(block, nullptr);
  }
  EXPECT_EQ(held(), 0_B);
  release(allocate(1_GiB));
}

TEST_F(TheLibrary, NamesABadArgument) {
  join();
  void* block = nullptr;
  EXPECT_TRUE(refused(vrampool_malloc(nullptr, 0, 1, nullptr, &block), invalid, {"`client`"}));
  EXPECT_TRUE(refused(vrampool_malloc(raw(), 0, 1, nullptr, nullptr), invalid, {"`out`"}));
  EXPECT_TRUE(refused(vrampool_malloc(raw(), -1, 1, nullptr, &block), invalid, {"device -1"}));
  EXPECT_TRUE(refused(vrampool_trim(raw(), 99), invalid, {"device 99"}));
  EXPECT_TRUE(refused(vrampool_connect(nullptr, nullptr), invalid, {"`out`"}));
  vrampool_stats unsized{};
  EXPECT_TRUE(refused(vrampool_get_stats(raw(), 0, &unsized), invalid, {"sizeof"}));
  vrampool_close(nullptr);

  // Each thread has its own message.
  std::async(std::launch::async, [] { EXPECT_STREQ(vrampool_last_error(), ""); }).get();
}

TEST_F(TheLibrary, HasStatsThatAddUpAndAgreeWithTheDaemon) {
  Daemon& daemon = join();
  allocate(100_B);
  release(allocate(10_MiB));
  vrampool_stats stats = client().stats(0);
  EXPECT_EQ(Bytes{stats.held_bytes}, 12_MiB);
  EXPECT_EQ(stats.held_bytes,
            stats.live_bytes + stats.rounding_bytes + stats.trapped_bytes + stats.idle_bytes);
  EXPECT_EQ(Bytes{stats.peak_live_bytes}, 10_MiB + 100_B);
  EXPECT_EQ(stats.live_blocks, 1);
  EXPECT_EQ(stats.allocations, 2);
  EXPECT_EQ(daemon.job("self").usage().live, 100_B);
  EXPECT_EQ(daemon.job("self").usage().idle, 10_MiB);

  client().trim(0);
  check(vrampool_reset_peaks(raw(), 0));
  EXPECT_EQ(Bytes{client().stats(0).peak_held_bytes}, 2_MiB);
  size_t room = 0;
  size_t total = 0;
  check(vrampool_get_room(raw(), 0, &room, &total));
  EXPECT_EQ(Bytes{room}, 1_GiB - 2_MiB);
  EXPECT_EQ(Bytes{total}, 1_GiB);

  // A program that was built when the struct was shorter.
  stats = {.size = offsetof(vrampool_stats, rounding_bytes), .rounding_bytes = 7};
  check(vrampool_get_stats(raw(), 0, &stats));
  EXPECT_EQ(stats.live_bytes, 100);
  EXPECT_EQ(stats.rounding_bytes, 7);
}

TEST_F(TheLibrary, ServesManyThreadsOnManyGpusWhileItsMemoryIsTrimmed) {
  Daemon& daemon = join({.capacity = "512m"});
  const auto backend = value_of(open_backend(BackendKind::cuda));
  const int devices = std::min(vrampool_device_count(raw()), 2);
  const auto work = [&](int thread) {
    const int device = thread % devices;
    cli::Verifier verifier{*backend, device};
    std::mt19937 random(thread);
    std::array<void*, 8> blocks{};
    for (int i = 0; i < 400; ++i) {
      void*& block = blocks.at(random() % blocks.size());
      value_of(verifier.check(address(block)));
      release(block);
      const Bytes size{1 + random() % (uint64_t{1} << (8 + random() % 16))};
      block = allocate(size, nullptr, device);
      value_of(verifier.stamp(address(block), size));
      if (i % 50 == 0) client().trim(device);
      if (i % 80 == 0) value_of(daemon.connect().call(wire::TrimT{}));
    }
    value_of(verifier.check_all());
    for (void* block : blocks) release(block);
  };
  std::array<std::future<void>, 6> threads;
  for (int i = 0; i < std::ssize(threads); ++i)
    threads[i] = std::async(std::launch::async, work, i);
  for (auto& thread : threads) thread.get();

  for (int device = 0; device < devices; ++device) client().trim(device);
  ASSERT_EVENTUALLY(!daemon.held());
}

TEST_F(TheLibrary, LetsOneThreadWorkWhileAnotherWaitsForMemory) {
  Daemon& daemon = join({.capacity = "64m"});
  TestClient neighbour{daemon};
  const Address in_the_way = neighbour.malloc(48_MiB);
  allocate(512_B);
  auto waiter = std::async(std::launch::async, [this] { return allocate(32_MiB); });
  ASSERT_TRUE(daemon.job_becomes("self", "waiting"));
  release(allocate(512_B));
  EXPECT_EQ(held(), 2_MiB);
  neighbour.free(in_the_way);
  EXPECT_NE(waiter.get(), nullptr);
}

TEST_F(TheLibrary, LeavesAForkedChildItsOwnCopyAndNothingElse) {
  Daemon& daemon = join({.backend = BackendKind::host});
  auto* block = static_cast<char*>(allocate(4_MiB));
  block[0] = 'p';
  const pid_t child = fork();
  if (child == 0) {
    void* another = nullptr;
    const bool as_documented =
        std::exchange(block[0], 'c') == 'p' && vrampool_free(raw(), block) == VRAMPOOL_OK &&
        vrampool_malloc(raw(), 0, 1, nullptr, &another) == VRAMPOOL_ERROR_FORKED &&
        vrampool_step(raw()) == VRAMPOOL_ERROR_FORKED;
    vrampool_close(raw());
    _exit(as_documented ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(block[0], 'p');
  allocate(4_MiB);
  EXPECT_EQ(daemon.job("self").usage().live, 8_MiB);
}

TEST_F(TheLibrary, GivesHostMemoryThatNoEarlierTenantWrote) {
  join({.backend = BackendKind::host, .capacity = "4m"});
  std::memset(client().allocate(0, 4 << 20).get(), 1, 4 << 20);
  const Block next = Client{}.allocate(0, 4 << 20);
  const auto* bytes = static_cast<const char*>(next.get());
  EXPECT_EQ(std::count(bytes, bytes + (4 << 20), 0), 4 << 20);
}

using TheCppHeader = InProcessTest;

TEST_F(TheCppHeader, KeepsTheConnectionUntilTheLastBlockGoes) {
  Daemon& daemon = join();
  {
    const Block block = client().allocate(0, 4 << 20);
    leave();
    EXPECT_EQ(daemon.job("self").usage().live, 4_MiB);
  }
  ASSERT_EVENTUALLY(daemon.status().jobs.empty());
}

TEST_F(TheCppHeader, ThrowsTheStatusAndTheMessage) {
  join();
  try {
    const Client client{{"limt", "8g"}};
    FAIL();
  } catch (const Exception& failure) {
    EXPECT_EQ(failure.status(), invalid);
    EXPECT_TRUE(mentions(failure.what(), {"limt", "limit"}));
  }
  EXPECT_THROW(client().allocate(0, size_t{2} << 30), Exception);
}

TEST_F(TheCppHeader, HasAnAllocatorForStandardContainers) {
  join({.backend = BackendKind::host, .capacity = "64m"});
  const Allocator<int> allocator{client()};
  {
    std::vector<int, Allocator<int>> numbers{allocator};
    std::map<int, int, std::less<>, Allocator<std::pair<const int, int>>> squares{allocator};
    for (int i = 0; i < 1000; ++i) squares[numbers.emplace_back(i)] = i * i;
    EXPECT_EQ(client().stats(0).live_blocks, 1001);
    EXPECT_THROW(numbers.reserve(1 << 30), std::bad_alloc);

    const auto moved = std::move(numbers);
    EXPECT_EQ(std::accumulate(moved.begin(), moved.end(), 0), 499500);
    EXPECT_EQ(squares.at(999), 998001);
  }
  EXPECT_EQ(client().stats(0).live_blocks, 0);
  EXPECT_TRUE(allocator == Allocator<char>{client()});
  EXPECT_TRUE(allocator != Allocator<int>{Client{}});
  EXPECT_THROW(allocator.allocate(SIZE_MAX / 2), std::bad_array_new_length);
}

}  // namespace
}  // namespace vrampool::test
