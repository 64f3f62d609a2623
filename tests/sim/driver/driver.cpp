#include "tests/sim/driver/driver.hpp"

namespace vrampool::sim {
namespace {

void require_unbroken(const Context& context) {
  if (context.broken) refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "");
}

}  // namespace

Driver::Driver(std::shared_ptr<SharedState> machine)
    : state(std::move(machine)), record(state->add_process()), space(record) {}

std::uint64_t Driver::new_id() {
  // Aligned like the pointers that real handles are, and far from any small integer.
  static std::uint64_t last = 0x51'0000'0000;
  return last += 16;
}

bool Driver::reaches(int gpu, int bank) const {
  return gpu == bank || bank == host_node || (gpu != host_node && hardware().linked[gpu][bank]);
}

Thread& Driver::thread() const {
  static thread_local Thread current;
  if (current.driver_id != id) current = {.driver_id = id, .id = new_id()};
  return current;
}

void Driver::record_violation(std::string_view call, const std::string& reason) const {
  state->record_violation(text("pid ", outer_pid(), ": ", call, ": ", reason));
}

void Driver::spend(Microseconds time) const {
  if (time == Microseconds::zero()) return;
  spend_until(after(std::max(thread().busy_until, Clock::now()), time));
}

void Driver::spend_until(TimePoint end) const {
  thread().busy_until = std::max(thread().busy_until, end);
}

std::shared_ptr<Allocation> Driver::allocate(const Label& label) {
  auto allocation = Allocation::create(*state, label);
  if (!allocation && reclaim(label.bank)) allocation = Allocation::create(*state, label);
  if (!allocation) return nullptr;
  if (label.bank == host_node) {
    spend(for_bytes(costs().pin, label.size));
  } else {
    // Nothing says that clean memory is handed out first, so it never is.
    spend_until(std::min(state->bank(label.bank).scrubber.free_at(),
                         after(Clock::now(), for_bytes(costs().scrub, label.size))));
  }
  return allocation;
}

Context& Driver::device(CUdevice ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(devices)) {
    refuse(CUDA_ERROR_INVALID_DEVICE, "there is no device ", ordinal, " among ", devices.size());
  }
  return devices[ordinal];
}

Context& Driver::context(CUcontext handle) {
  for (Context& candidate : devices) {
    if (candidate.handle == handle && candidate.active) return candidate;
  }
  for (Context& candidate : created) {
    if (candidate.handle == handle && candidate.active) return candidate;
  }
  refuse(CUDA_ERROR_INVALID_CONTEXT, handle, " is not a context, or has been released");
}

Context& Driver::current_context() {
  const Thread& caller = thread();
  if (caller.depth == 0) refuse(CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
  Context& current = *caller.contexts[caller.depth - 1];
  if (!current.active) {
    refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context has been released");
  }
  require_unbroken(current);
  return current;
}

Stream& Driver::stream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) {
    return streams.at(current_context().legacy_stream);
  }
  if (handle == CU_STREAM_PER_THREAD) {
    Context& current = current_context();
    CUstream& own = current.thread_streams[thread().id];
    if (!streams.contains(own)) own = add_stream(current, Stream::Kind::per_thread, true).handle;
    return streams.at(own);
  }
  const auto found = streams.find(handle);
  if (found == streams.end()) {
    refuse(CUDA_ERROR_INVALID_HANDLE, handle, " is not a stream, or has been destroyed");
  }
  require_unbroken(*found->second.context);
  return found->second;
}

Event& Driver::event(CUevent handle) {
  const auto found = events.find(handle);
  if (found == events.end()) {
    refuse(CUDA_ERROR_INVALID_HANDLE, handle, " is not an event, or has been destroyed");
  }
  require_unbroken(*found->second.context);
  return found->second;
}

Handle& Driver::handle(CUmemGenericAllocationHandle value) {
  const auto found = handles.find(value);
  require(found != handles.end(), Hex{value}, " is not a handle, or has been released");
  return found->second;
}

Pool& Driver::pool(CUmemoryPool handle) {
  const auto found = std::ranges::find(pools, handle, &Pool::handle);
  require(found != pools.end() && !found->destroyed, handle,
          " is not a pool, or has been destroyed");
  return *found;
}

int Driver::bank_at(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) return device(location.id).gpu;
  require(location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location.id == 0,
          "the location must be a device or host NUMA node 0");
  if (!hardware().host_numa) {
    refuse(CUDA_ERROR_NOT_SUPPORTED, "this machine has no HOST_NUMA allocations");
  }
  return host_node;
}

Context* Driver::device_of_gpu(int gpu) {
  const auto found = std::ranges::find(devices, gpu, &Context::gpu);
  return found == devices.end() ? nullptr : &*found;
}

}  // namespace vrampool::sim
