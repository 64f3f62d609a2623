// The runtime's streams, events and graphs.
#include <cstddef>

#include "tests/sim/runtime/runtime.hpp"

using namespace vrampool::sim;

extern "C" {

CUresult cudaStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return with_context(DRIVER(cuStreamCreateWithPriority), stream, flags, priority);
}

CUresult cudaStreamCreateWithFlags(CUstream* stream, unsigned flags) {
  return with_context(DRIVER(cuStreamCreate), stream, flags);
}

CUresult cudaStreamCreate(CUstream* stream) {
  return with_context(DRIVER(cuStreamCreate), stream, CU_STREAM_DEFAULT);
}

CUresult cudaStreamDestroy(CUstream stream) {
  return with_context(DRIVER(cuStreamDestroy), stream);
}

CUresult cudaStreamQuery(CUstream stream) { return with_context(DRIVER(cuStreamQuery), stream); }

CUresult cudaStreamSynchronize(CUstream stream) {
  return with_context(DRIVER(cuStreamSynchronize), stream);
}

CUresult cudaStreamGetPriority(CUstream stream, int* priority) {
  return with_context(DRIVER(cuStreamGetPriority), stream, priority);
}

CUresult cudaStreamGetFlags(CUstream stream, unsigned* flags) {
  return with_context(DRIVER(cuStreamGetFlags), stream, flags);
}

CUresult cudaStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return with_context(DRIVER(cuStreamWaitEvent), stream, event, flags);
}

CUresult cudaEventCreateWithFlags(CUevent* event, unsigned flags) {
  return with_context(DRIVER(cuEventCreate), event, flags);
}

CUresult cudaEventCreate(CUevent* event) {
  return with_context(DRIVER(cuEventCreate), event, CU_EVENT_DEFAULT);
}

CUresult cudaEventDestroy(CUevent event) { return with_driver(DRIVER(cuEventDestroy), event); }

CUresult cudaEventRecord(CUevent event, CUstream stream) {
  return with_context(DRIVER(cuEventRecord), event, stream);
}

CUresult cudaEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return flags == 0 ? cudaEventRecord(event, stream) : note(CUDA_ERROR_NOT_SUPPORTED);
}

CUresult cudaEventQuery(CUevent event) { return with_driver(DRIVER(cuEventQuery), event); }

CUresult cudaEventSynchronize(CUevent event) {
  return with_driver(DRIVER(cuEventSynchronize), event);
}

CUresult cudaEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return with_driver(DRIVER(cuEventElapsedTime), milliseconds, start, end);
}

CUresult cudaIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  return with_context(DRIVER(cuIpcGetEventHandle), handle, event);
}

CUresult cudaIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  return with_context(DRIVER(cuIpcOpenEventHandle), event, handle);
}

CUresult cudaThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return with_driver(DRIVER(cuThreadExchangeStreamCaptureMode), mode);
}

CUresult cudaStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return with_context(DRIVER(cuStreamBeginCapture), stream, mode);
}

CUresult cudaStreamEndCapture(CUstream stream, CUgraph* graph) {
  return with_context(DRIVER(cuStreamEndCapture), stream, graph);
}

CUresult cudaStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return with_context(DRIVER(cuStreamIsCapturing), stream, status);
}

CUresult cudaStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                  CUgraph* graph, const CUgraphNode** dependencies,
                                  const CUgraphEdgeData** edges, std::size_t* dependency_count) {
  return with_context(DRIVER(cuStreamGetCaptureInfo), stream, status, id, graph, dependencies,
                      edges, dependency_count);
}

// CUDA 12's.
CUresult cudaStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                     CUgraph* graph, const CUgraphNode** dependencies,
                                     std::size_t* dependency_count) {
  return with_context(DRIVER(cuStreamGetCaptureInfo), stream, status, id, graph, dependencies,
                      nullptr, dependency_count);
}

CUresult cudaGraphGetNodes(CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
  return with_context(DRIVER(cuGraphGetNodes), graph, nodes, count);
}

CUresult cudaGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                       unsigned long long flags) {
  return with_context(DRIVER(cuGraphInstantiateWithFlags), executable, graph, flags);
}

CUresult cudaGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return with_context(DRIVER(cuGraphInstantiateWithFlags), executable, graph, flags);
}

CUresult cudaGraphLaunch(CUgraphExec executable, CUstream stream) {
  return with_context(DRIVER(cuGraphLaunch), executable, stream);
}

CUresult cudaGraphDestroy(CUgraph graph) { return with_driver(DRIVER(cuGraphDestroy), graph); }

CUresult cudaGraphExecDestroy(CUgraphExec executable) {
  return with_driver(DRIVER(cuGraphExecDestroy), executable);
}

CUresult cudaLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return with_context(DRIVER(cuLaunchHostFunc), stream, function, argument);
}

CUresult cudaStreamAddCallback(CUstream stream, CUstreamCallback function, void* argument,
                               unsigned flags) {
  return with_context(DRIVER(cuStreamAddCallback), stream, function, argument, flags);
}

}  // extern "C"
