// The library's own thread gives chunks back at any moment, and must never harm the program.
#include <vrampool/internal.h>

#include <future>

#include "tests/gpu/support/driver.hpp"
#include "tests/integration/in_process.hpp"

namespace vrampool::test {
namespace {

using gpu::cu;
using gpu::lasting_stream;

// The parameter is the flags of a stream that the program makes.
class TheReclaimer : public InProcessTest, public testing::WithParamInterface<unsigned> {
 protected:
  void SetUp() override {
    daemon_ = &join();
    own_ = lasting_stream();
    CHECK_CU(cu().cuStreamCreate(&stream_, GetParam()));
  }

  void churn(CUstream stream) {
    void* block = allocate(16_MiB, stream);
    CHECK_CU(cu().cuMemsetD32Async(address(block), 1, 1024, stream));
    release(block);
  }

  // Leaves idle chunks that a graph may still be using.
  void churn_in_a_graph_pool(CUstream stream) {
    vrampool_graph_pool pool = 0;
    void* block = nullptr;
    check(vrampool_graph_pool_create(raw(), &pool));
    check(vrampool_graph_pool_malloc(raw(), pool, 0, 16 << 20, nullptr, &block));
    CHECK_CU(cu().cuMemsetD32Async(address(block), 1, 1024, stream));
    release(block);
    check(vrampool_graph_pool_release(raw(), pool));
  }

  void reclaim() { EXPECT_TRUE(exits(daemon_->cli({"trim"}), 0)); }

  // A capture that the library is not told of. Throws if it breaks.
  void capture(const std::function<void()>& body) {
    CHECK_CU(cu().cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    body();
    CUgraph graph = nullptr;
    CHECK_CU(cu().cuStreamEndCapture(stream_, &graph));
    CHECK_CU(cu().cuGraphDestroy(graph));
  }

  // Returns once the reclaimer is waiting for the GPU.
  std::unique_ptr<Process> start_reclaim() {
    const auto waits = [&] {
      return daemon_->machine().calls(sim::Call::event_query, getpid()) +
             daemon_->machine().calls(sim::Call::context_synchronize, getpid());
    };
    const int64_t before = waits();
    auto trim = daemon_->start_cli({"trim"});
    EXPECT_TRUE(wait_until([&] { return waits() > before; }));
    return trim;
  }

  Daemon* daemon_ = nullptr;
  CUstream own_ = nullptr;
  CUstream stream_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, TheReclaimer, testing::Values(CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING),
                         [](const auto& flags) {
                           return flags.param == 0 ? "blocking" : "nonblocking";
                         });

TEST_P(TheReclaimer, TakesChunksDuringACaptureThatItWasNotToldOf) {
  churn(own_);
  churn_in_a_graph_pool(own_);
  CHECK_CU(cu().cuCtxSynchronize());
  capture([&] { reclaim(); });
  EXPECT_EQ(held(), 0_B);
}

TEST_P(TheReclaimer, LeavesForLaterWhatSuchACaptureIsInTheWayOf) {
  churn(stream_);
  churn(nullptr);
  churn(CU_STREAM_PER_THREAD);
  capture([&] { reclaim(); });
  EXPECT_GE(held(), 16_MiB);
  reclaim();
  EXPECT_EQ(held(), 0_B);
}

TEST_P(TheReclaimer, SurvivesACaptureThatBeginsJustAsItRecordsAnEvent) {
  NEEDS_SIMULATION("stop a call on its way in");
  churn(stream_);
  sim::Gate gate = daemon_->machine().block(sim::Call::event_record, {.pid = getpid()});
  const auto trim = daemon_->start_cli({"trim"});
  ASSERT_TRUE(gate.wait_for_callers());
  capture([&] {
    gate.release();
    EXPECT_TRUE(exits(trim->wait(), 0));
  });
}

TEST_P(TheReclaimer, WaitsForEveryStreamThatIsOrderedWithTheLegacyOne) {
  NEEDS_SIMULATION("hold a stream");
  CUstream user = GetParam() == CU_STREAM_DEFAULT ? stream_ : CU_STREAM_LEGACY;
  sim::StreamHold hold{user};
  void* block = allocate(16_MiB);
  CHECK_CU(cu().cuMemsetD32Async(address(block), 1, 1024, user));
  release(block);
  const auto trim = start_reclaim();
  EXPECT_EQ(daemon_->machine().calls(sim::Call::unmap, getpid()), 0);
  hold.release();
  ASSERT_EVENTUALLY(!held());
}

TEST_P(TheReclaimer, HoldsUpNoFreeAndNoOtherStreamWhileItWaits) {
  NEEDS_SIMULATION("hold a stream");
  void* shared = allocate(4_MiB);
  check(vrampool_record_stream(raw(), shared, 0, own_));
  const Bytes kept = held();
  churn(own_);
  sim::StreamHold hold{stream_};
  churn_in_a_graph_pool(stream_);
  const auto trim = start_reclaim();

  auto calls = std::async(std::launch::async, [&] {
    release(shared);
    check(vrampool_forget_stream(raw(), 0, own_));
  });
  EXPECT_TRUE(wait_until([&] { return calls.wait_for(0s) == std::future_status::ready; }));
  EXPECT_TRUE(wait_until([&] { return held() == kept + 16_MiB; }));
  hold.release();
  ASSERT_EVENTUALLY(held() <= kept);
}

TEST_P(TheReclaimer, WaitsForEveryStreamForABlockThatOutlivedItsGraphPool) {
  NEEDS_SIMULATION("hold a stream");
  vrampool_graph_pool pool = 0;
  void* block = nullptr;
  check(vrampool_graph_pool_create(raw(), &pool));
  check(vrampool_graph_pool_malloc(raw(), pool, 0, 16 << 20, nullptr, &block));
  check(vrampool_graph_pool_release(raw(), pool));
  CHECK_CU(cu().cuCtxSynchronize());
  sim::StreamHold hold{stream_};
  CHECK_CU(cu().cuMemsetD32Async(address(block), 1, 1024, stream_));
  release(block);
  reclaim();
  EXPECT_EQ(held(), 16_MiB);
  hold.release();
  ASSERT_EVENTUALLY((reclaim(), !held()));
}

TEST_P(TheReclaimer, TakesAReleasedPoolsChunksWithADriverThatCannotRecordAContext) {
  NEEDS_SIMULATION("act as an older driver");
  const sim::Injection old =
      daemon_->machine().fail(sim::Call::event_record, CUDA_ERROR_NOT_SUPPORTED);
  churn_in_a_graph_pool(stream_);
  reclaim();
  EXPECT_EQ(old.hits(), 1);
  EXPECT_EQ(held(), 0_B);
}

TEST_P(TheReclaimer, TakesTheChunksOfAPoolThatWasReleasedDuringACapture) {
  check(vrampool_capture_begin(raw(), 0, stream_, 0));
  capture([&] { churn_in_a_graph_pool(own_); });
  check(vrampool_capture_end(raw(), 0, stream_));
  reclaim();
  EXPECT_EQ(held(), 0_B);
}

TEST_P(TheReclaimer, NeverTouchesAnExternalStreamWhichMayBeGone) {
  check(vrampool_external_stream(raw(), 0, stream_));
  void* outlives = allocate(16_MiB, stream_);
  churn(stream_);
  CHECK_CU(cu().cuMemsetD32Async(address(outlives), 1, 1024, stream_));
  CHECK_CU(cu().cuStreamDestroy(stream_));
  release(outlives);
  reclaim();
  // Only a call of the program's can wait for a non-blocking stream that has no name any more.
  EXPECT_EQ(held(), GetParam() == CU_STREAM_DEFAULT ? 0_B : 32_MiB);
  client().trim(0);
  EXPECT_EQ(held(), 0_B);
}

TEST_P(TheReclaimer, GoesOnToOtherChunksWhenAnExternalStreamsMustStay) {
  check(vrampool_external_stream(raw(), 0, stream_));
  release(allocate(300_MiB, stream_));
  release(allocate(600_MiB, own_));
  TestClient{*daemon_, {{"wait", "5s"}}}.malloc(200_MiB);
}

TEST_P(TheReclaimer, NeedsNoExternalStreamForABlockThatWasFreedDuringACapture) {
  check(vrampool_external_stream(raw(), 0, stream_));
  void* block = allocate(16_MiB, own_);
  CHECK_CU(cu().cuMemsetD32Async(address(block), 1, 1024, stream_));
  check(vrampool_record_stream(raw(), block, 0, stream_));
  capture([&] { release(block); });
  CHECK_CU(cu().cuStreamDestroy(stream_));
  client().trim(0);
  EXPECT_EQ(held(), 0_B);
}

TEST_P(TheReclaimer, IsNotNeededWhenAnAdaptersMallocOnAnExternalStreamHandsOnATurn) {
  check(vrampool_external_stream(raw(), 0, stream_));
  ASSERT_TRUE(exits(daemon_->cli({"set", "self", "--peak", "700m"}), 0));
  allocate(1_B, stream_);
  // A step begins with a block that needs no growth, and so never queues.
  const auto step_unless_handed_on = [&] {
    const auto note = [](void*, int, size_t) {};
    void* first = vrampool_internal_try_malloc(raw(), 0, 1, stream_, note, nullptr);
    if (first == nullptr) {
      check(vrampool_internal_malloc(raw(), 0, 0, 1, stream_, SIZE_MAX, &first, note, nullptr));
    }
    if (held() < 600_MiB) return true;
    release(allocate(600_MiB, stream_));
    release(first);
    return false;
  };
  release(allocate(600_MiB, stream_));
  for (int step = 0; step < 4; ++step) ASSERT_FALSE(step_unless_handed_on());
  TestClient next{*daemon_, {{"peak", "700m"}}};
  next.start_malloc(2_MiB);
  ASSERT_TRUE(wait_until([&] { return step_unless_handed_on() || next.has_answer(); }));
  EXPECT_LT(held(), 600_MiB);
  EXPECT_TRUE(answers(next.receive(), Status::ok));
  EXPECT_EQ(daemon_->job("self").devices.at(0).activity.reclaimed, 0_B);
}

TEST_P(TheReclaimer, TakesAnExternalStreamsChunksWhileTheProgramUsesIt) {
  check(vrampool_external_stream(raw(), 0, stream_));
  churn(stream_);
  const auto trim = daemon_->start_cli({"trim"});
  void* small = nullptr;
  ASSERT_EVENTUALLY((release(std::exchange(small, allocate(1_B, stream_))), held() < 16_MiB));
}

}  // namespace
}  // namespace vrampool::test
