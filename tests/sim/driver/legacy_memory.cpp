// cuMemAlloc, legacy IPC, and the questions about pointers.
#include <cstring>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

// 0 when the address space is exhausted. Copies reach this memory from every GPU, linked or not,
// since the real driver stages them through the host.
CUdeviceptr place(Driver& driver, std::shared_ptr<Allocation> allocation, bool imported) {
  const std::size_t size = allocation->label().size;
  const CUdeviceptr start = driver.space.reserve(size, driver.hardware().granularity, 0);
  if (start == 0) return 0;
  Mapping& mapping = driver.space.map({start, std::move(allocation), 0, imported});
  std::fill_n(mapping.access.begin(), max_gpus, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  return start;
}

void remove(Driver& driver, CUdeviceptr start, bool imported) {
  driver.check_capture_mode();
  const auto find = [&]() -> Mapping& {
    Mapping& mapping = driver.space.at(start);
    require(mapping.start == start && mapping.handle == 0 && mapping.imported == imported,
            Hex{start}, " is not from ", imported ? "cuIpcOpenMemHandle" : "cuMemAlloc");
    return mapping;
  };
  // Unlike an unmap, these calls wait for the work themselves.
  driver.wait_for(find().work);
  const std::size_t size = find().size();
  driver.space.unmap(find());
  driver.space.free(start, size);
  driver.spend(driver.costs().unmap + driver.costs().release);
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* start, std::size_t size) {
  return serve(__func__, Call::alloc, {}, [&](Driver& driver) {
    driver.check_capture_mode();
    require(size > 0, "the size is 0");
    CUdeviceptr& result = out(start);
    const int gpu = driver.current_context().gpu;
    if (size > driver.hardware().memory_of(gpu)) return CUDA_ERROR_OUT_OF_MEMORY;
    const Label label{.size = size + -size % driver.hardware().granularity, .bank = gpu};
    auto allocation = driver.allocate(label);
    driver.spend(driver.costs().create + driver.costs().map + driver.costs().set_access);
    result = allocation ? place(driver, std::move(allocation), false) : 0;
    return result != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemFree(CUdeviceptr start) {
  return serve(__func__, Call::free, OnAddress{start}, [&](Driver& driver) {
    if (start != 0) remove(driver, start, false);
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  static_assert(sizeof(Label) <= sizeof(CUipcMemHandle));
  return serve(__func__, Call::other, OnAddress{address}, [&](Driver& driver) {
    const Mapping& mapping = driver.space.at(address);
    require(mapping.handle == 0, "legacy IPC does not take VMM memory");
    require(!mapping.imported, "the memory is itself an import");
    out(handle) = {};
    std::memcpy(handle->reserved, &mapping.allocation->label(), sizeof(Label));
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* start, CUipcMemHandle handle, unsigned /*flags*/) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    driver.current_context();
    CUdeviceptr& result = out(start);
    Label label{};
    std::memcpy(&label, handle.reserved, sizeof label);
    auto allocation = Allocation::from_label(*driver.state, label);
    require(allocation != nullptr, "not an IPC handle, or its memory has been freed");
    result = place(driver, std::move(allocation), true);
    return result != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr start) {
  return serve(__func__, Call::other, OnAddress{start},
               [&](Driver& driver) { remove(driver, start, true); });
}

// Programs ask the next two of any pointer, so an unknown one is no violation.

CUresult cuMemGetAddressRange(CUdeviceptr* start, std::size_t* size, CUdeviceptr address) {
  return serve(__func__, Call::other, OnAddress{address}, [&](Driver& driver) {
    const Mapping* mapping = driver.space.find(address);
    if (mapping == nullptr) return CUDA_ERROR_NOT_FOUND;
    if (start != nullptr) *start = mapping->start;
    if (size != nullptr) *size = mapping->size();
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return serve(__func__, Call::other, OnAddress{address}, [&](Driver& driver) {
    const Mapping* mapping = driver.space.find(address);
    if (mapping == nullptr && !driver.is_pinned(address)) return CUDA_ERROR_INVALID_VALUE;
    const Context* owner =
        driver.device_of_gpu(mapping != nullptr ? mapping->allocation->label().bank : host_node);
    int& result = out(static_cast<int*>(value));
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      result = owner != nullptr ? owner->device : 0;
    } else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      result = owner != nullptr ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    } else {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
  });
}
