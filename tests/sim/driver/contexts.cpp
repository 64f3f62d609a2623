// Contexts, and each thread's stack of them.
#include <utility>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

void push(Driver& driver, CUcontext handle) {
  Context& context = driver.context(handle);
  Thread& thread = driver.thread();
  require(thread.depth < thread.contexts.size(), thread.depth, " pushes without a pop");
  thread.contexts[thread.depth++] = &context;
}

// False when its GPU has no room for it.
bool create(Driver& driver, Context& context) {
  if (const std::uint64_t size = driver.costs().context_bytes; size > 0) {
    context.memory = driver.allocate({.size = size, .bank = context.gpu});
    if (!context.memory) return false;
  }
  context.legacy_stream = driver.add_stream(context, Stream::Kind::legacy, true).handle;
  context.active = true;
  ++driver.record.contexts_made;
  return true;
}

// What was made in it goes with it. The memory of cuMemCreate, pools and graphs has no context.
void destroy(Driver& driver, Context& context) {
  driver.check_context_during_capture(context);
  driver.engine.run(context.all_work);
  driver.engine.abandon(context.handle, context.all_work);
  for (Mapping* mapping : driver.space.mappings_of(context.handle)) {
    driver.engine.run(mapping->work);  // other contexts' work on it
    driver.space.discard(*mapping);
  }
  std::erase_if(driver.arrays, [&](const auto& entry) { return entry.second.context == &context; });
  driver.unpin_all(context);
  context.active = false;
  context.broken = false;
  context.thread_streams.clear();
  context.peer_enabled = {};
  context.memory.reset();
  std::erase_if(driver.streams, [&](const auto& entry) {
    const Stream& stream = entry.second;
    if (stream.context != &context) return false;
    if (stream.kind == Stream::Kind::created) --driver.record.streams;
    return true;
  });
  driver.record.events -= static_cast<std::int64_t>(std::erase_if(
      driver.events, [&](const auto& entry) { return entry.second.context == &context; }));
}

}  // namespace

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return serve(__func__, Call::context_retain, OnDevice{device}, [&](Driver& driver) {
    Context& context = driver.device(device);
    CUcontext& result = out(handle);
    if (!context.active && !create(driver, context)) return CUDA_ERROR_OUT_OF_MEMORY;
    ++context.retains;
    result = context.handle;
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return serve(__func__, Call::context_release, OnDevice{device}, [&](Driver& driver) {
    Context& context = driver.device(device);
    if (context.retains == 0) refuse(CUDA_ERROR_INVALID_CONTEXT, "more releases than retains");
    if (context.retains == 1 && context.active) destroy(driver, context);
    --context.retains;
  });
}

// The context cannot be used again before the next retain.
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return serve(__func__, Call::context_release, OnDevice{device}, [&](Driver& driver) {
    Context& context = driver.device(device);
    if (context.active) destroy(driver, context);
  });
}

CUresult cuCtxCreate(CUcontext* handle, CUctxCreateParams* parameters, unsigned flags,
                     CUdevice device) {
  return serve(__func__, Call::context_retain, OnDevice{device}, [&](Driver& driver) {
    const int gpu = driver.device(device).gpu;
    CUcontext& result = out(handle);
    require((flags & ~CU_CTX_FLAGS_MASK) == 0, "unknown flags ", flags);
    if (parameters != nullptr &&
        (parameters->execAffinityParams != nullptr || parameters->cigParams != nullptr)) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    Context& context = driver.created.emplace_back(
        Context{.device = device, .gpu = gpu, .handle = Driver::new_handle<CUcontext>()});
    if (!create(driver, context)) return CUDA_ERROR_OUT_OF_MEMORY;
    push(driver, result = context.handle);
    return CUDA_SUCCESS;
  });
}

extern "C" CUresult cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  return cuCtxCreate(handle, nullptr, flags, device);
}

CUresult cuCtxDestroy(CUcontext handle) {
  return serve(__func__, Call::context_release, handle, [&](Driver& driver) {
    Context& context = driver.context(handle);
    if (&context == &driver.device(context.device)) {
      refuse(CUDA_ERROR_INVALID_CONTEXT, "a primary context is released, not destroyed");
    }
    destroy(driver, context);
    Thread& thread = driver.thread();
    if (thread.depth > 0 && thread.contexts[thread.depth - 1] == &context) --thread.depth;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return serve(__func__, Call::device_query, OnDevice{device}, [&](Driver& driver) {
    out(active) = driver.device(device).active ? 1 : 0;
    out(flags) = 0;
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return serve(__func__, Call::context_push, handle, [&](Driver& driver) { push(driver, handle); });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return serve(__func__, Call::context_pop, {}, [&](Driver& driver) {
    Thread& thread = driver.thread();
    if (thread.depth == 0) refuse(CUDA_ERROR_INVALID_CONTEXT, "more pops than pushes");
    const Context* popped = thread.contexts[--thread.depth];
    if (handle != nullptr) *handle = popped->handle;
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return serve(__func__, Call::context_push, handle, [&](Driver& driver) {
    if (handle != nullptr) driver.context(handle);
    if (driver.thread().depth > 0) --driver.thread().depth;
    if (handle != nullptr) push(driver, handle);
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    const Thread& thread = driver.thread();
    out(handle) = thread.depth > 0 ? thread.contexts[thread.depth - 1]->handle : nullptr;
  });
}

// In these two, a null context is the current one.

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  return serve("cuCtxGetDevice", Call::other, {}, [&](Driver& driver) {
    // Programs ask this way whether they have a context, so having none is no violation.
    if (handle == nullptr && driver.thread().depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
    out(device) = (handle != nullptr ? driver.context(handle) : driver.current_context()).device;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  const Subject subject = handle != nullptr ? Subject{handle} : Subject{};
  return serve("cuCtxSynchronize", Call::context_synchronize, subject, [&](Driver& driver) {
    Context& context = handle != nullptr ? driver.context(handle) : driver.current_context();
    if (context.broken) return CUDA_ERROR_ILLEGAL_ADDRESS;
    driver.check_context_during_capture(context);
    context.all_work.pending();
    driver.synchronize(context.all_work);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    driver.current_context();
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
  });
}

// It has no bearing on VMM mappings, which get their access from cuMemSetAccess alone.
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    Context& context = driver.current_context();
    const int gpu = driver.context(peer).gpu;
    require(flags == 0 && gpu != context.gpu, "flags must be 0, and the peer another device");
    if (!driver.reaches(context.gpu, gpu)) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    const bool already = std::exchange(context.peer_enabled[gpu], true);
    return already ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_SUCCESS;
  });
}
