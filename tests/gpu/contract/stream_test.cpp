// Events, the order between streams, and capture.
#include <future>

#include "tests/gpu/contract/fixture.hpp"

namespace vrampool::gpu {
namespace {

// Keeps a stream busy, with a host function that waits.
class Busy {
 public:
  explicit Busy(CUstream stream) {
    const auto wait = [](void* future) {
      std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(future))->wait();
    };
    CHECK_CU(DRIVER_CALL(cuLaunchHostFunc)(stream, wait, new std::future<void>(end_.get_future())));
  }

  void finish() { end_ = {}; }

 private:
  std::promise<void> end_;  // breaking it ends the wait
};

Owned<CUevent> recorded_on(CUstream stream) {
  auto event = new_event();
  CHECK_CU(cu().cuEventRecord(event, stream));
  return event;
}

bool completes(CUevent event) {
  return eventually([&] { return cu().cuEventQuery(event) == CUDA_SUCCESS; });
}

struct CaptureInfo {
  explicit CaptureInfo(CUstream stream) {
    CHECK_CU(cu().cuStreamGetCaptureInfo_v2(stream, &status, &id, nullptr, nullptr, nullptr));
  }

  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
};

void begin_capture(CUstream stream) {
  CHECK_CU(cu().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

Owned<CUgraphExec> end_capture(CUstream stream) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CHECK_CU(cu().cuStreamEndCapture(stream, &graph));
  CHECK_CU(cu().cuGraphInstantiate(&executable, graph, 0));
  CHECK_CU(cu().cuGraphDestroy(graph));
  return {executable, cu().cuGraphExecDestroy};
}

CUresult end_spoilt_capture(CUstream stream) {
  CUgraph graph = nullptr;
  return cu().cuStreamEndCapture(stream, &graph);
}

TEST_F(Contract, AnUnrecordedEventReadsAsComplete) { EXPECT_OK(cu().cuEventQuery(new_event())); }

TEST_F(Contract, AnEventCoversTheWorkBeforeItsLatestRecord) {
  const auto stream = new_stream();
  const auto event = recorded_on(stream);
  EXPECT_OK(cu().cuEventSynchronize(event));
  Busy busy(stream);
  EXPECT_OK(cu().cuEventQuery(event));
  EXPECT_OK(cu().cuEventRecord(event, stream));
  EXPECT_EQ(cu().cuEventQuery(event), CUDA_ERROR_NOT_READY);
  busy.finish();
  EXPECT_TRUE(completes(event));
}

TEST_F(Contract, AStreamThatWaitsForAnEventIsBusyUntilThen) {
  const auto first = new_stream();
  const auto second = new_stream();
  Busy busy(first);
  EXPECT_OK(cu().cuStreamWaitEvent(second, recorded_on(first), 0));
  const auto event = recorded_on(second);
  EXPECT_EQ(cu().cuEventQuery(event), CUDA_ERROR_NOT_READY);
  busy.finish();
  EXPECT_TRUE(completes(event));
}

TEST_F(Contract, TheLegacyStreamWaitsForBlockingStreamsOnly) {
  const auto independent = new_stream();
  const auto blocking = new_stream(CU_STREAM_DEFAULT);
  const Busy first(independent);
  EXPECT_TRUE(completes(recorded_on(CU_STREAM_LEGACY)));
  const Busy second(blocking);
  EXPECT_EQ(cu().cuEventQuery(recorded_on(CU_STREAM_LEGACY)), CUDA_ERROR_NOT_READY);
}

TEST_F(Contract, TheLegacyStreamWaitsForABlockingStreamThatIsGone) {
  auto stream = new_stream(CU_STREAM_DEFAULT);
  Busy busy(stream);
  stream.reset();
  const auto event = recorded_on(CU_STREAM_LEGACY);
  EXPECT_EQ(cu().cuEventQuery(event), CUDA_ERROR_NOT_READY);
  busy.finish();
  EXPECT_TRUE(completes(event));
}

TEST_F(Contract, DestroyingAStreamDoesNotWaitForItsWork) {
  auto stream = new_stream();
  Busy busy(stream);
  const auto event = recorded_on(stream);
  stream.reset();
  EXPECT_EQ(cu().cuEventQuery(event), CUDA_ERROR_NOT_READY);
  busy.finish();
  EXPECT_TRUE(completes(event));
}

TEST_F(Contract, AnEventAndAStreamMustShareAContext) {
  if (device_count() < 2) GTEST_SKIP() << "needs two GPUs";
  const auto event = new_event();
  use_device(1);
  EXPECT_TRUE(refused(cu().cuEventRecord(event, new_stream())));
}

TEST_F(Contract, ForkedStreamsShareTheirCapturesIdAndNoOtherCaptureDoes) {
  const auto origin = new_stream();
  const auto branch = new_stream();
  const auto event = new_event();
  begin_capture(origin);
  const CaptureInfo first(origin);
  EXPECT_EQ(first.status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  EXPECT_EQ(CaptureInfo(branch).status, CU_STREAM_CAPTURE_STATUS_NONE);
  EXPECT_OK(cu().cuEventRecord(event, origin));
  EXPECT_OK(cu().cuStreamWaitEvent(branch, event, 0));
  EXPECT_EQ(CaptureInfo(branch).id, first.id);
  EXPECT_OK(cu().cuEventRecord(event, branch));
  EXPECT_OK(cu().cuStreamWaitEvent(origin, event, 0));
  end_capture(origin);
  EXPECT_EQ(CaptureInfo(branch).status, CU_STREAM_CAPTURE_STATUS_NONE);

  begin_capture(origin);
  EXPECT_NE(CaptureInfo(origin).id, first.id);
  end_capture(origin);
}

TEST_F(Contract, QueryingACapturedEventOrSynchronisingSpoilsTheCapture) {
  const auto stream = new_stream();
  const auto event = new_event();
  begin_capture(stream);
  EXPECT_OK(cu().cuEventRecord(event, stream));
  EXPECT_TRUE(refused(cu().cuEventQuery(event)));
  EXPECT_EQ(end_spoilt_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  begin_capture(stream);
  EXPECT_TRUE(refused(cu().cuStreamSynchronize(stream)));
  EXPECT_EQ(end_spoilt_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Contract, InRelaxedModeARangeGrowsDuringACaptureAndTheGraphUsesIt) {
  Peer daemon;
  const Fd fd = daemon.create(chunk);
  const auto stream = new_stream();
  begin_capture(stream);
  auto mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  EXPECT_OK(cu().cuThreadExchangeStreamCaptureMode(&mode));
  const View view(import_fd(fd), chunk);
  EXPECT_OK(cu().cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_OK(cu().cuMemsetD32Async(view, 42, 1, stream));
  const auto graph = end_capture(stream);

  EXPECT_OK(cu().cuGraphLaunch(graph, stream));
  EXPECT_OK(cu().cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(view), 42);
}

TEST_F(Contract, InRelaxedModeAnotherThreadPollsAndUnmapsBesideACapture) {
  const auto stream = new_stream();
  const auto event = recorded_on(stream);
  EXPECT_OK(cu().cuEventSynchronize(event));
  const Range range = reserve(chunk);
  EXPECT_OK(cu().cuMemMap(range, chunk, 0, create(chunk), 0));
  EXPECT_OK(allow(range, chunk));
  begin_capture(stream);
  std::async(std::launch::async, [&] {
    auto mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    EXPECT_OK(cu().cuThreadExchangeStreamCaptureMode(&mode));
    use_device();
    EXPECT_OK(cu().cuEventQuery(event));
    EXPECT_OK(cu().cuMemUnmap(range, chunk));
  }).get();
  EXPECT_EQ(CaptureInfo(stream).status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  end_capture(stream);
}

}  // namespace
}  // namespace vrampool::gpu
