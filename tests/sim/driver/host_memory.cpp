// Pinned memory, which is ordinary memory that the driver has on a list.
#include <cstdlib>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

bool Driver::is_pinned(CUdeviceptr address) const {
  const auto next = pinned.upper_bound(address);
  return next != pinned.begin() && address - std::prev(next)->first < std::prev(next)->second.size;
}

void Driver::unpin_all(const Context& owner) {
  std::erase_if(pinned, [&](const auto& entry) {
    if (entry.second.context != owner.handle) return false;
    if (!entry.second.registered) std::free(reinterpret_cast<void*>(entry.first));
    return true;
  });
}

namespace {

void pin(Driver& driver, void* start, std::size_t size, bool registered) {
  driver.pinned[on_host(start).address] = {size, registered, driver.current_context().handle};
  driver.spend(for_bytes(driver.costs().pin, size));
}

// False if it was not pinned that way. Like cuMemFree, it first waits for the work that could use
// it.
bool unpin(Driver& driver, void* start, bool registered) {
  driver.check_capture_mode();
  const auto entry = driver.pinned.find(on_host(start).address);
  if (entry == driver.pinned.end() || entry->second.registered != registered) return false;
  driver.pinned.erase(entry);
  for (const Context& context : driver.devices) driver.finish(context.all_work);
  // By index, since another thread may add one during a wait.
  for (std::size_t i = 0; i < driver.created.size(); ++i) driver.finish(driver.created[i].all_work);
  return true;
}

}  // namespace

CUresult cuMemHostAlloc(void** start, std::size_t size, unsigned /*flags*/) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    driver.current_context();
    driver.check_capture_mode();
    if (posix_memalign(&out(start), page_size, size) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    pin(driver, *start, size, false);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAllocHost(void** start, std::size_t size) { return cuMemHostAlloc(start, size, 0); }

CUresult cuMemFreeHost(void* start) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    require(start == nullptr || unpin(driver, start, false), start, " is not from cuMemHostAlloc");
    std::free(start);
  });
}

CUresult cuMemHostRegister(void* start, std::size_t size, unsigned /*flags*/) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    driver.current_context();
    driver.check_capture_mode();
    if (driver.is_pinned(on_host(start).address)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    pin(driver, start, size, true);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostUnregister(void* start) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    return unpin(driver, start, true) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  });
}
