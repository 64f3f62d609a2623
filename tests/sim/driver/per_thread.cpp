// The symbols of programs built for per-thread default streams, in which that is the null stream.
#include <cuda.h>

#include <cstddef>

namespace {

CUstream own(CUstream stream) { return stream != nullptr ? stream : CU_STREAM_PER_THREAD; }

}  // namespace

extern "C" {

CUresult cuMemAllocAsync_ptsz(CUdeviceptr* start, std::size_t size, CUstream stream) {
  return cuMemAllocAsync(start, size, own(stream));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr* start, std::size_t size, CUmemoryPool pool,
                                      CUstream stream) {
  return cuMemAllocFromPoolAsync(start, size, pool, own(stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr start, CUstream stream) {
  return cuMemFreeAsync(start, own(stream));
}

CUresult cuStreamIsCapturing_ptsz(CUstream stream, CUstreamCaptureStatus* status) {
  return cuStreamIsCapturing(own(stream), status);
}

CUresult cuStreamGetCtx_ptsz(CUstream stream, CUcontext* context) {
  return cuStreamGetCtx(own(stream), context);
}

CUresult cuStreamGetCtx_v2_ptsz(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  return cuStreamGetCtx_v2(own(stream), context, green);
}

CUresult cuStreamSynchronize_ptsz(CUstream stream) { return cuStreamSynchronize(own(stream)); }

CUresult cuGraphLaunch_ptsz(CUgraphExec executable, CUstream stream) {
  return cuGraphLaunch(executable, own(stream));
}

}  // extern "C"
