// cuMemAlloc and its pitched and managed forms, legacy IPC, and the questions about pointers.
#include <cstring>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

// Copies reach this memory from every GPU, linked or not, since the real driver stages them through
// the host.
CUdeviceptr Driver::place(Mapping mapping) {
  mapping.start = space.reserve(mapping.size(), hardware().granularity, 0);
  if (mapping.start == 0) return 0;
  std::fill_n(mapping.access.begin(), max_gpus, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  return space.map(std::move(mapping)).start;
}

namespace {

constexpr std::size_t pitch_alignment = 512;

CUresult allocate_linear(Driver& driver, CUdeviceptr& start, std::size_t size) {
  driver.check_capture_mode();
  require(size > 0, "the size is 0");
  const Context& context = driver.current_context();
  if (size > driver.hardware().memory_of(context.gpu)) return CUDA_ERROR_OUT_OF_MEMORY;
  auto memory = driver.allocate({.size = driver.granular(size), .bank = context.gpu});
  driver.spend(driver.costs().create + driver.costs().map + driver.costs().set_access);
  start = memory ? driver.place({.allocation = std::move(memory), .context = context.handle}) : 0;
  return start != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void remove(Driver& driver, CUdeviceptr start, bool imported) {
  driver.check_capture_mode();
  const auto find = [&]() -> Mapping& {
    Mapping& mapping = driver.space.at(start);
    require(mapping.start == start && mapping.handle == 0 && mapping.imported == imported,
            Hex{start}, " is not from ", imported ? "cuIpcOpenMemHandle" : "cuMemAlloc");
    require(!mapping.freed, Hex{start}, " has been freed");
    return mapping;
  };
  // Unlike an unmap, these calls wait for the work themselves.
  driver.wait_for(find().work);
  driver.space.discard(find());
  driver.spend(driver.costs().unmap + driver.costs().release);
}

// Null unless the address is in memory that the program has.
const Mapping* find_allocated(Driver& driver, CUdeviceptr address) {
  const Mapping* mapping = driver.space.find(address);
  if (mapping == nullptr || mapping->freed) return nullptr;
  const bool spare = mapping->kind == Mapping::Kind::pool && !driver.space.find_block(address);
  return spare ? nullptr : mapping;
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* start, std::size_t size) {
  return serve(__func__, Call::alloc, {},
               [&](Driver& driver) { return allocate_linear(driver, out(start), size); });
}

CUresult cuMemAllocPitch(CUdeviceptr* start, std::size_t* pitch, std::size_t width,
                         std::size_t height, unsigned element_size) {
  return serve(__func__, Call::alloc, {}, [&](Driver& driver) {
    require(element_size == 4 || element_size == 8 || element_size == 16,
            "the element size must be 4, 8 or 16");
    std::size_t& result = out(pitch);
    const std::size_t row = width + -width % pitch_alignment;
    std::size_t size = 0;
    if (row < width || __builtin_mul_overflow(row, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
    const CUresult status = allocate_linear(driver, out(start), size);
    if (status == CUDA_SUCCESS) result = row;
    return status;
  });
}

// Its pages stay on the host, where a real driver can always put them.
CUresult cuMemAllocManaged(CUdeviceptr* start, std::size_t size, unsigned flags) {
  return serve(__func__, Call::alloc, {}, [&](Driver& driver) {
    driver.check_capture_mode();
    require(size > 0, "the size is 0");
    require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST,
            "flags must be CU_MEM_ATTACH_GLOBAL or CU_MEM_ATTACH_HOST");
    CUdeviceptr& result = out(start);
    const Context& context = driver.current_context();
    if (driver.granular(size) < size) return CUDA_ERROR_OUT_OF_MEMORY;
    result = driver.place(
        {.allocation = Allocation::uncounted(*driver.state, driver.granular(size), context.gpu),
         .kind = Mapping::Kind::managed,
         .context = context.handle});
    if (result == 0) return CUDA_ERROR_OUT_OF_MEMORY;
    driver.space.set_access(driver.space.at(result), host_node, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr start) {
  return serve(__func__, Call::free, OnAddress{start}, [&](Driver& driver) {
    if (start == 0) return;
    const Mapping* mapping = driver.space.find(start);
    if (mapping != nullptr && mapping->is_stream_ordered())
      return driver.free_stream_ordered(start);
    remove(driver, start, false);
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  static_assert(sizeof(Label) <= sizeof(CUipcMemHandle));
  return serve(__func__, Call::other, OnAddress{address}, [&](Driver& driver) {
    const Mapping& mapping = driver.space.at(address);
    require(mapping.handle == 0, "legacy IPC does not take VMM memory");
    require(mapping.kind == Mapping::Kind::plain,
            "legacy IPC does not take managed or stream-ordered memory");
    require(!mapping.imported, "the memory is itself an import");
    out(handle) = {};
    std::memcpy(handle->reserved, &mapping.allocation->label(), sizeof(Label));
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* start, CUipcMemHandle handle, unsigned /*flags*/) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    const Context& context = driver.current_context();
    CUdeviceptr& result = out(start);
    Label label{};
    std::memcpy(&label, handle.reserved, sizeof label);
    auto allocation = Allocation::from_label(*driver.state, label);
    require(allocation != nullptr, "not an IPC handle, or its memory has been freed");
    result = driver.place(
        {.allocation = std::move(allocation), .imported = true, .context = context.handle});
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
    const Mapping* mapping = find_allocated(driver, address);
    if (mapping == nullptr) return CUDA_ERROR_NOT_FOUND;
    const Block* block = driver.space.find_block(address);
    if (start != nullptr) *start = block != nullptr ? block->start : mapping->start;
    if (size != nullptr) *size = block != nullptr ? block->size : mapping->size();
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return serve(__func__, Call::other, OnAddress{address}, [&](Driver& driver) {
    const Mapping* mapping = find_allocated(driver, address);
    if (mapping == nullptr && !driver.is_pinned(address)) return CUDA_ERROR_INVALID_VALUE;
    const Context* owner =
        driver.device_of_gpu(mapping != nullptr ? mapping->allocation->label().bank : host_node);
    int& result = out(static_cast<int*>(value));
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      result = owner != nullptr ? owner->device : 0;
    } else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      result = owner != nullptr ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    } else if (attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED) {
      result = mapping != nullptr && mapping->kind == Mapping::Kind::managed ? 1 : 0;
    } else {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
  });
}
