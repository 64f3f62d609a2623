// Stream capture, what it forbids meanwhile, and the graphs that it makes.
#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

void vrampool::sim::refuse_against(Capture& capture, CUresult result, const char* reason) {
  capture.invalidated = true;
  refuse(result, reason);
}

void vrampool::sim::require_intact(const Capture& capture) {
  if (capture.invalidated) {
    refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call spoilt the capture");
  }
}

void Driver::check_capture_mode() {
  if (captures.empty()) return;
  const Thread& caller = thread();
  if (caller.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (auto& [_, capture] : captures) {
    const bool forbids = capture.thread == caller.id
                             ? capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED
                             : capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                   caller.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (forbids) {
      refuse_against(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "called during a capture, and not in relaxed mode");
    }
  }
}

void Driver::check_vmm_during_capture() {
  if (!hardware().lenient_vmm) check_capture_mode();
}

// An unmap may synchronise, so relaxed mode excuses it only on a thread that is not capturing.
void Driver::check_unmap_during_capture(CUdeviceptr start, std::size_t size) {
  check_capture_mode();
  const auto touches = [&](const Operation& operation) { return operation.touches(start, size); };
  for (auto& [_, capture] : captures) {
    if (capture.thread == thread().id) {
      refuse_against(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the thread is capturing");
    }
    if (std::ranges::any_of(capture.graph, touches)) {
      refuse_against(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a capture uses the range");
    }
  }
}

Capture* Driver::capture_in(const Context& owner, bool blocking_only) {
  for (auto& [_, capture] : captures) {
    for (const auto& member : capture.members) {
      const Stream& capturing = streams.at(member.first);
      if (capturing.context == &owner && (capturing.blocking || !blocking_only)) return &capture;
    }
  }
  return nullptr;
}

void Driver::check_legacy_during_capture(const Stream& on) {
  if (on.kind != Stream::Kind::legacy) return;
  if (Capture* capture = capture_in(*on.context, true)) {
    refuse_against(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                   "the legacy stream is used while a blocking stream is capturing");
  }
}

void Driver::check_context_during_capture(const Context& synchronized) {
  if (Capture* capture = capture_in(synchronized, false)) {
    refuse_against(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "a stream of the context is capturing");
  }
}

namespace {

Graph& graph_of(Driver& driver, void* handle) {
  const auto found = driver.graphs.find(handle);
  require(found != driver.graphs.end(), handle, " is not a graph, or has been destroyed");
  return found->second;
}

CUresult destroy_graph(const char* name, void* handle) {
  return serve(name, Call::other, {}, [&](Driver& driver) {
    graph_of(driver, handle);
    driver.graphs.erase(handle);
  });
}

bool is_joined(const Capture& capture, CapturePoint& end) {
  return std::ranges::all_of(
      capture.members, [&](const auto& member) { return end[member.first] == member.second; });
}

}  // namespace

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return serve(__func__, Call::capture_mode, {},
               [&](Driver& driver) { std::swap(out(mode), driver.thread().capture_mode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return serve(__func__, Call::capture_begin, handle, [&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    if (stream.kind == Stream::Kind::legacy) {
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
    }
    if (stream.capture != nullptr) refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing");
    const std::uint64_t id = Driver::new_id();
    stream.capture = &(driver.captures[id] = {.id = id,
                                              .mode = mode,
                                              .thread = driver.thread().id,
                                              .origin = stream.handle,
                                              .members = {{stream.handle, 0}},
                                              .graph_handle = Driver::new_handle<CUgraph>()});
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return serve(__func__, Call::capture_end, handle, [&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    out(graph) = nullptr;
    if (stream.capture == nullptr) refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (stream.capture->origin != stream.handle) {
      refuse_against(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                     "the capture began on another stream");
    }
    Capture capture = std::move(driver.captures.extract(stream.capture->id).mapped());
    const bool joined = is_joined(capture, stream.captured);
    for (const auto& member : capture.members) {
      driver.streams.at(member.first).capture = nullptr;
      driver.streams.at(member.first).captured.clear();
    }
    // What spoilt it is on record already.
    if (capture.invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture.thread != driver.thread().id) {
      refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    }
    if (!joined) refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream was not joined");
    *graph = capture.graph_handle;
    driver.graphs[*graph] = std::move(capture.graph);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode** dependencies,
                                const CUgraphEdgeData** edges, std::size_t* dependency_count) {
  return serve(__func__, Call::capture_info, handle, [&](Driver& driver) {
    const Stream& stream = driver.stream(handle);
    out(status) = CU_STREAM_CAPTURE_STATUS_NONE;
    // Asked of the legacy stream beside a blocking capture, this is the documented answer, and
    // the capture is not harmed.
    if (stream.kind == Stream::Kind::legacy && driver.capture_in(*stream.context, true)) {
      return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    const Capture* capture = stream.capture;
    if (capture == nullptr) return CUDA_SUCCESS;
    *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id != nullptr) *id = capture->id;
    if (graph != nullptr) *graph = capture->graph_handle;
    if (dependencies != nullptr) *dependencies = nullptr;
    if (edges != nullptr) *edges = nullptr;
    if (dependency_count != nullptr) *dependency_count = 0;
    return CUDA_SUCCESS;
  });
}

// NOLINTNEXTLINE(readability-identifier-naming): CUDA 12's, which cuda.h no longer declares
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status,
                                              cuuint64_t* id, CUgraph* graph,
                                              const CUgraphNode** dependencies,
                                              std::size_t* dependency_count) {
  return cuStreamGetCaptureInfo(handle, status, id, graph, dependencies, nullptr, dependency_count);
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return cuStreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

// Nodes can be counted, but not inspected.
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    out(count) = graph_of(driver, graph).size();
    return nodes == nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    const Graph& source = graph_of(driver, graph);
    driver.graphs[out(executable) = Driver::new_handle<CUgraphExec>()] = source;
    const bool auto_free = (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
    for (const Operation& operation : source) {
      if (operation.allocates) operation.allocates->freed_by_launch = auto_free;
    }
  });
}

// Addresses are looked up at each launch, so a graph survives a remap and not an unmap.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return serve(__func__, Call::graph_launch, handle, [&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    const Graph& graph = graph_of(driver, executable);
    for (const Operation& operation : graph) operation.check(driver.space);
    if (stream.capture == nullptr && !driver.reserve_graph_memory(graph)) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    for (const Operation& operation : graph) driver.submit(stream, operation);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy_graph(__func__, graph); }

CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy_graph(__func__, executable); }
