// Streams, the order of their work, and a test's holds on them.
#include "tests/sim/driver/serve.hpp"
#include "tests/sim/hooks.hpp"

using namespace vrampool::sim;

Stream& Driver::add_stream(Context& owner, Stream::Kind kind, bool blocking, int priority) {
  auto* const value = new_handle<CUstream>();
  if (kind == Stream::Kind::created) ++record.streams;
  return streams[value] = {value, &owner, kind, blocking, priority};
}

Frontier Driver::work_before(Stream& on) {
  on.work.pending();
  Frontier work = on.work;
  if (on.kind == Stream::Kind::legacy) {
    on.context->blocking_work.pending();
    work.merge(on.context->blocking_work);
  }
  return work;
}

void Driver::advance(Stream& on) {
  Context& owner = *on.context;
  check_legacy_during_capture(on);
  if (on.kind == Stream::Kind::legacy) {
    owner.blocking_work.pending();
    on.work.merge(owner.blocking_work);
  } else if (on.blocking) {
    on.work.merge(streams.at(owner.legacy_stream).work);
  }
  on.timeline->context = owner.handle;
  on.work.add(on.timeline, ++on.timeline->queued);
  on.work.pending();
  owner.all_work.merge(on.work);
  if (on.blocking) owner.blocking_work.merge(on.work);
}

void Driver::submit(Stream& on, Operation operation) {
  operation.check(space);
  if (on.capture != nullptr) {
    require_intact(*on.capture);
    on.capture->graph.push_back(std::move(operation));
    on.captured[on.handle] = ++on.capture->members[on.handle];
    return;
  }
  check_graph_memory(operation);
  advance(on);
  follow_graph_memory(operation, on);
  engine.queue(on.timeline, on.work, std::move(operation));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the caller's can change during the wait
void Driver::finish(Frontier work) {
  while (const Engine::Retry retry = engine.run(work)) wait_for_change(*retry);
}

void Driver::wait_for(Frontier work) {
  finish(work);
  work.observe();
}

void Driver::synchronize(Frontier work) {
  wait_for(std::move(work));
  release_freed_memory();
}

CUresult Driver::query(Frontier work) {
  if (engine.run(work)) return CUDA_ERROR_NOT_READY;
  work.observe();
  return CUDA_SUCCESS;
}

namespace {

// The work that a query or a synchronise asks about.
Frontier awaited_work(Driver& driver, CUstream handle) {
  Stream& stream = driver.stream(handle);
  if (stream.capture != nullptr) {
    refuse_against(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "the stream is capturing");
  }
  driver.check_legacy_during_capture(stream);
  driver.check_capture_mode();
  return driver.work_before(stream);
}

}  // namespace

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return serve(__func__, Call::stream_create, {}, [&](Driver& driver) {
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags ", flags);
    CUstream& result = out(stream);
    Context& context = driver.current_context();
    const bool blocking = flags == CU_STREAM_DEFAULT;
    result = driver.add_stream(context, Stream::Kind::created, blocking, priority).handle;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy(CUstream handle) {
  return serve(__func__, Call::stream_destroy, handle, [&](Driver& driver) {
    const Stream& stream = driver.stream(handle);
    if (stream.kind != Stream::Kind::created) {
      refuse(CUDA_ERROR_INVALID_HANDLE, "a default stream cannot be destroyed");
    }
    if (stream.capture != nullptr) {
      refuse_against(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "the stream is capturing");
    }
    driver.streams.erase(handle);
    --driver.record.streams;
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return serve(__func__, Call::stream_query, handle,
               [&](Driver& driver) { return driver.query(awaited_work(driver, handle)); });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return serve(__func__, Call::stream_synchronize, handle,
               [&](Driver& driver) { driver.synchronize(awaited_work(driver, handle)); });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return serve(__func__, Call::other, handle,
               [&](Driver& driver) { out(context) = driver.stream(handle).context->handle; });
}

// There are no green contexts.
CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  if (green != nullptr) *green = nullptr;
  return cuStreamGetCtx(handle, context);
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return serve(__func__, Call::other, handle,
               [&](Driver& driver) { out(priority) = driver.stream(handle).priority; });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return serve(__func__, Call::other, handle, [&](Driver& driver) {
    out(flags) = driver.stream(handle).blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
  });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return serve(__func__, Call::other, handle, [&](Driver& driver) {
    out(id) = reinterpret_cast<std::uintptr_t>(driver.stream(handle).handle);
  });
}

CUresult vrampool_sim_queue_work(CUstream handle, CUdeviceptr address, std::size_t bytes) {
  return serve("queue_work", Call::kernel, handle, [&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    driver.submit(stream, {.uses = {{address, bytes, stream.context->gpu, false}}});
  });
}

CUresult vrampool_sim_hold(CUstream handle, std::uint64_t* hold) {
  return serve("hold", Call::other, handle, [&](Driver& driver) {
    const auto& timeline = driver.stream(handle).timeline;
    driver.holds[out(hold) = Driver::new_id()] = timeline;
    ++timeline->holds;
  });
}

CUresult vrampool_sim_release_hold(std::uint64_t hold) {
  return serve("release_hold", Call::other, {}, [&](Driver& driver) {
    const auto entry = driver.holds.extract(hold);
    require(!entry.empty(), Hex{hold}, " is not a hold");
    --entry.mapped()->holds;
    entry.mapped()->free_at = Clock::now();
    announce_change();
  });
}
