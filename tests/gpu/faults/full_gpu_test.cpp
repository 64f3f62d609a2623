// The pool is the whole GPU, and this process is a program outside it.
#include <array>
#include <iostream>
#include <thread>

#include "tests/gpu/support/memory.hpp"
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

// Less than any context, so that none starts in the headroom alone.
constexpr Bytes headroom = 256_MiB;
// Enough for any driver, and short enough to leave the other checks their time.
constexpr Duration soon = 10s;

class FullGpu : public PoolTest {
 protected:
  Daemon& start_beside_this_process() {
    Daemon& daemon = start(
        {.capacity = "",
         .config = text("headroom = '{}'\nidle_timeout = '0s'\nwait = '20s'", headroom.count()),
         .machine = {.gpus = 1, .memory_per_gpu = 6 * sim::gib, .costs = sim::Costs::typical()}});
    daemon.enter();
    gpu::use_device();
    return daemon;
  }

  void TearDown() override {
    for (const CUdeviceptr block : outside_) CHECK_CU(DRIVER_CALL(cuMemFree)(block));
    CHECK_CU(DRIVER_CALL(cuDevicePrimaryCtxRelease)(0));
    PoolTest::TearDown();
  }

  static Bytes free_on_gpu() { return Bytes{gpu::free_bytes()}; }

  // All that the pool can hand out, once the daemon has seen every context.
  static Bytes room(const Daemon& daemon) {
    const auto measured = [&] {
      return daemon.device().free <= free_on_gpu().beyond(headroom / 2);
    };
    if (!wait_until(measured, soon)) throw std::runtime_error(daemon.status_json());
    return daemon.device().free.beyond(64_MiB).round_down(2_MiB);
  }

  bool take_outside(Bytes size) {
    CUdeviceptr block = 0;
    const CUresult result = DRIVER_CALL(cuMemAlloc)(&block, size.count());
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
    gpu::check(result, "cuMemAlloc");
    outside_.push_back(block);
    return true;
  }

 private:
  std::vector<CUdeviceptr> outside_;
};

TEST_F(FullGpu, HeadroomThatWasUsedComesBackFromIdleChunks) {
  Daemon& daemon = start_beside_this_process();
  TestClient idler{daemon};
  idler.churn(2_MiB);
  idler.churn(room(daemon));

  // Together these are far more than was free.
  const Bytes wanted = free_on_gpu() + headroom * 2;
  for (Bytes taken; taken < wanted; taken += 128_MiB) {
    ASSERT_TRUE(wait_until([&] { return take_outside(128_MiB); }, soon))
        << to_text(free_on_gpu()) << " is free, beside " << to_text(daemon.held())
        << " of idle chunks";
  }
  EXPECT_TRUE(wait_until([&] { return free_on_gpu() >= headroom - 16_MiB; }, soon));
  idler.quit();
}

TEST_F(FullGpu, JobsThatStartTogetherGetTheirContextsBesideIdleChunks) {
  Daemon& daemon = start_beside_this_process();
  TestClient idler{daemon};
  idler.churn(2_MiB);
  idler.churn(room(daemon));

  std::array newcomers{TestClient{daemon.environment()}, TestClient{daemon.environment()},
                       TestClient{daemon.environment()}};
  for (TestClient& newcomer : newcomers) {
    newcomer.send("connect");
    newcomer.start_malloc(64_MiB);
  }
  for (TestClient& newcomer : newcomers) {
    EXPECT_TRUE(answers(newcomer.receive(), Status::ok));
    EXPECT_TRUE(answers(newcomer.receive(), Status::ok));
  }
  for (TestClient& newcomer : newcomers) newcomer.quit();
  idler.quit();
}

// Just after a client's death, the driver's refusal may be for the moment only, and invites
// retries.
TEST_F(FullGpu, TheDriversOutOfMemoryForOneRequestDoesNotDelayAnother) {
  Daemon& daemon = start_beside_this_process();
  TestClient large{daemon, {{"job", "large"}}};
  TestClient bystander{daemon};
  TestClient leaver{daemon};
  for (TestClient* each : {&large, &bystander, &leaver}) each->malloc(2_MiB);
  const Bytes vacated = room(daemon);
  leaver.malloc(vacated);

  leaver.process().kill();
  const auto is_vacant = [&] { return std::min(free_on_gpu(), daemon.device().free) >= vacated; };
  ASSERT_TRUE(wait_until(is_vacant, soon));
  const auto creates = [&] {
    return metric(daemon.metrics(), "vrampool_device_driver_call_duration_seconds_count", "create");
  };
  const double earlier_creates = creates();

  // The daemon gets the request before it can measure what the outsider has taken.
  daemon.process().freeze();
  EXPECT_TRUE(take_outside(free_on_gpu().beyond(1_GiB).round_down(2_MiB)));
  large.start_malloc(2_GiB);
  std::this_thread::sleep_for(200ms);
  daemon.process().signal(SIGCONT);
  ASSERT_TRUE(wait_until([&] { return creates() > earlier_creates; }, soon))
      << "The request never reached the driver.";

  Duration longest{};
  int served = 0;
  for (const TimePoint end = Clock::now() + 3s; Clock::now() < end; ++served) {
    const TimePoint began = Clock::now();
    bystander.churn(16_MiB);
    longest = std::max(longest, Clock::now() - began);
    bystander.must("trim 0");
  }
  std::cout << text("{} requests of the bystander's took {} at most.\n", served, longest);
  EXPECT_LT(longest, 1s);
  EXPECT_FALSE(large.has_answer()) << large.receive().text;
  bystander.quit();
}

}  // namespace
}  // namespace vrampool::test
