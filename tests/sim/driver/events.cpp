// Events, and the dependencies that they make between streams.
#include <cstring>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

// Null when the event was recorded in no capture, or in one that has ended.
Capture* open_capture_of(Driver& driver, const Event& event) {
  const auto found = driver.captures.find(event.capture_id);
  return found == driver.captures.end() ? nullptr : &found->second;
}

Event& awaited_event(Driver& driver, CUevent handle) {
  Event& event = driver.event(handle);
  if (event.capture_id != 0) {
    if (Capture* capture = open_capture_of(driver, event)) capture->invalidated = true;
    refuse(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
  }
  driver.check_capture_mode();
  return event;
}

// The work behind the event's latest record, in whichever process that was.
Frontier work_of(Driver& driver, const Event& event) {
  Frontier work = event.work;
  if (!event.shared) return work;
  const SharedEvent& shared = driver.state->event(*event.shared);
  const auto elsewhere = std::make_shared<Timeline>();
  Frontier awaited;
  awaited.add(elsewhere, ++elsewhere->queued);
  driver.engine.queue(
      elsewhere, awaited,
      {.step = [&shared, latest = shared.recorded.load()](AddressSpace&, TimePoint) {
        return shared.completed >= latest;
      }});
  work.merge(awaited);
  return work;
}

// What a stream does when it gets to a record of the event.
Operation record_of(Driver& driver, Event& event) {
  if (event.shared) {
    SharedEvent& shared = driver.state->event(*event.shared);
    return {.step =
                [&shared, number = ++shared.recorded](AddressSpace&, TimePoint) {
                  shared.completed = std::max(shared.completed.load(), number);
                  return true;
                },
            .eager = true};
  }
  if ((event.flags & CU_EVENT_DISABLE_TIMING) != 0) return {};
  event.time = std::make_shared<TimePoint>();
  return {.step = [time = event.time](AddressSpace&, TimePoint start) {
    *time = start;
    return true;
  }};
}

void record(Driver& driver, Event& event, Stream& stream) {
  driver.check_legacy_during_capture(stream);
  driver.submit(stream, record_of(driver, event));
  event.recorded = true;
  event.work = stream.work;
  event.capture_id = 0;
}

void require_context_of(const Event& event, const Context& context, const char* other) {
  if (event.context != &context) {
    refuse(CUDA_ERROR_INVALID_HANDLE, "the event is of GPU ", event.context->gpu,
           "'s context, but the ", other, " of GPU ", context.gpu, "'s");
  }
}

CUevent add_event(Driver& driver, unsigned flags, std::optional<std::size_t> shared) {
  Context& context = driver.current_context();
  auto* const handle = Driver::new_handle<CUevent>();
  driver.events[handle] = {.context = &context, .flags = flags, .shared = shared};
  ++driver.record.events;
  return handle;
}

void wait_in_capture(Stream& stream, const Event& event, Capture& capture) {
  require_intact(capture);
  if (stream.kind == Stream::Kind::legacy) {
    refuse_against(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                   "the legacy stream cannot join a capture");
  }
  if (stream.capture != nullptr && stream.capture != &capture) {
    stream.capture->invalidated = true;
    refuse_against(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge");
  }
  stream.capture = &capture;
  capture.members.try_emplace(stream.handle, 0);
  for (const auto& [member, count] : event.captured) {
    stream.captured[member] = std::max(stream.captured[member], count);
  }
}

}  // namespace

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return serve(__func__, Call::event_create, {}, [&](Driver& driver) {
    require(flags < 2 * CU_EVENT_INTERPROCESS, "unknown flags ", flags);
    const bool shared = (flags & CU_EVENT_INTERPROCESS) != 0;
    require(!shared || (flags & CU_EVENT_DISABLE_TIMING) != 0,
            "an interprocess event must have timing disabled");
    CUevent& result = out(event);
    result =
        add_event(driver, flags, shared ? std::optional{driver.state->add_event()} : std::nullopt);
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return serve(__func__, Call::event_destroy, handle, [&](Driver& driver) {
    driver.event(handle);
    driver.events.erase(handle);
    --driver.record.events;
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return serve(__func__, Call::event_record, handle, [&](Driver& driver) {
    Event& event = driver.event(handle);
    Stream& stream = driver.stream(stream_handle);
    require_context_of(event, *stream.context, "stream");
    if (stream.capture == nullptr) return record(driver, event, stream);
    require_intact(*stream.capture);
    event.recorded = true;
    event.work = {};
    event.capture_id = stream.capture->id;
    event.captured = stream.captured;
  });
}

CUresult cuCtxRecordEvent(CUcontext context_handle, CUevent handle) {
  return serve(__func__, Call::event_record, handle, [&](Driver& driver) {
    Event& event = driver.event(handle);
    Context& context = driver.context(context_handle);
    require_context_of(event, context, "call");
    driver.check_context_during_capture(context);
    Stream behind_all{.context = &context, .kind = Stream::Kind::created, .work = context.all_work};
    record(driver, event, behind_all);
  });
}

CUresult cuEventQuery(CUevent handle) {
  return serve(__func__, Call::event_query, handle, [&](Driver& driver) {
    const Event& event = awaited_event(driver, handle);
    const CUresult here = driver.query(event.work);
    if (here != CUDA_SUCCESS || !event.shared) return here;
    const SharedEvent& shared = driver.state->event(*event.shared);
    return shared.completed >= shared.recorded ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return serve(__func__, Call::event_synchronize, handle, [&](Driver& driver) {
    driver.synchronize(work_of(driver, awaited_event(driver, handle)));
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return serve(__func__, Call::event_query, end, [&](Driver& driver) {
    for (CUevent handle : {start, end}) {
      const Event& event = awaited_event(driver, handle);
      if (!event.time) refuse(CUDA_ERROR_INVALID_HANDLE, "the event has no time");
      if (const CUresult ready = driver.query(event.work); ready != CUDA_SUCCESS) return ready;
    }
    const auto time = *driver.event(end).time - *driver.event(start).time;
    out(milliseconds) = std::chrono::duration<float, std::milli>(time).count();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  return serve(__func__, Call::stream_wait_event, stream_handle, [&](Driver& driver) {
    require(flags == 0, "flags must be 0");
    Stream& stream = driver.stream(stream_handle);
    const Event& event = driver.event(handle);
    if (event.capture_id != 0) {
      Capture* capture = open_capture_of(driver, event);
      require(capture != nullptr, "the event was last recorded in a capture that has ended");
      wait_in_capture(stream, event, *capture);
    } else if (stream.capture == nullptr) {
      driver.check_legacy_during_capture(stream);
      stream.work.merge(work_of(driver, event));
      driver.advance(stream);
    } else if (event.recorded) {
      refuse_against(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                     "a capturing stream waits for an event from outside its capture");
    }
  });
}

CUresult cuIpcGetEventHandle(CUipcEventHandle* shared, CUevent handle) {
  return serve(__func__, Call::other, handle, [&](Driver& driver) {
    const std::optional<std::size_t> index = driver.event(handle).shared;
    if (!index) refuse(CUDA_ERROR_INVALID_VALUE, "not an interprocess event");
    out(shared) = {};
    std::memcpy(shared->reserved, &*index, sizeof *index);
  });
}

CUresult cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle shared) {
  return serve(__func__, Call::event_create, {}, [&](Driver& driver) {
    std::size_t index = 0;
    std::memcpy(&index, shared.reserved, sizeof index);
    CUevent& result = out(event);
    result = add_event(driver, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING, index);
  });
}
