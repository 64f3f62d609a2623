// The virtual memory management calls.
#include <bit>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

using HandleValue = CUmemGenericAllocationHandle;

Label label_for(Driver& driver, const CUmemAllocationProp& properties) {
  require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED, "the type must be PINNED");
  const int bank = driver.bank_at(properties.location);
  const bool rdma = properties.allocFlags.gpuDirectRDMACapable != 0;
  require(!rdma || (driver.hardware().rdma && bank != host_node),
          "gpuDirectRDMACapable is set where it is not supported");
  return {.bank = bank,
          .exportable = properties.requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
          .rdma = rdma};
}

void require_granular(Driver& driver, const char* what, std::uint64_t value) {
  const std::uint64_t granularity = driver.hardware().granularity;
  require(value != 0 && value % granularity == 0, what, ' ', Hex{value},
          " is not a positive multiple of the granularity ", Hex{granularity});
}

void require_fd_type(CUmemAllocationHandleType type) {
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, "the handle type must be POSIX fd");
}

// Nothing says that a process without a context may import, map or set access.
void require_context(Driver& driver) {
  if (!driver.hardware().lenient_vmm) driver.current_context();
}

HandleValue add_handle(Driver& driver, std::shared_ptr<Allocation> allocation, bool imported) {
  const HandleValue value = Driver::new_id();
  driver.handles[value] = {.allocation = std::move(allocation), .imported = imported};
  ++driver.record.handles;
  return value;
}

Subject subject_of(const CUmemAllocationProp* properties) {
  const bool known = properties && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return OnDevice{known ? properties->location.id : -1};
}

}  // namespace

CUresult cuMemGetAllocationGranularity(std::size_t* granularity,
                                       const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return serve(__func__, Call::granularity, subject_of(properties), [&](Driver& driver) {
    label_for(driver, out(properties));
    out(granularity) = driver.hardware().granularity;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* start, std::size_t size, std::size_t alignment,
                             CUdeviceptr hint, unsigned long long flags) {
  return serve(__func__, Call::address_reserve, {}, [&](Driver& driver) {
    driver.check_vmm_during_capture();
    require(flags == 0, "flags must be 0");
    require(size != 0 && size % page_size == 0 && hint % page_size == 0, "the size ", size,
            " and the hint ", Hex{hint}, " must be multiples of the page size");
    require(alignment == 0 || std::has_single_bit(alignment), "the alignment ", alignment,
            " is not a power of two");
    CUdeviceptr& result = out(start);
    result = driver.space.reserve(size, std::max(alignment, driver.hardware().granularity), hint);
    return result != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemAddressFree(CUdeviceptr start, std::size_t size) {
  return serve(__func__, Call::address_free, {}, [&](Driver& driver) {
    driver.check_vmm_during_capture();
    driver.space.free(start, size);
  });
}

CUresult cuMemCreate(HandleValue* handle, std::size_t size, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
  return serve(__func__, Call::create, subject_of(properties), [&](Driver& driver) {
    driver.check_vmm_during_capture();
    require(flags == 0, "flags must be 0");
    require_granular(driver, "the size", size);
    Label label = label_for(driver, out(properties));
    label.size = size;
    // Programs find out whether there are fabric handles by asking for one: no violation.
    if ((properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    HandleValue& result = out(handle);
    auto allocation = driver.allocate(label);
    driver.spend(driver.costs().create);
    if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;
    result = add_handle(driver, std::move(allocation), false);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemRelease(HandleValue handle) {
  return serve(__func__, Call::release, OnHandle{handle}, [&](Driver& driver) {
    driver.check_vmm_during_capture();
    if (--driver.handle(handle).references == 0) driver.handles.erase(handle);
    --driver.record.handles;
    driver.spend(driver.costs().release);
  });
}

CUresult cuMemMap(CUdeviceptr start, std::size_t size, std::size_t offset, HandleValue handle,
                  unsigned long long flags) {
  return serve(__func__, Call::map, OnHandle{handle}, [&](Driver& driver) {
    driver.check_vmm_during_capture();
    require_context(driver);
    const Handle& source = driver.handle(handle);
    require(flags == 0 && offset == 0, "the offset and flags must be 0");
    require_granular(driver, "the address", start);
    require(size == source.allocation->label().size, "a handle is mapped whole, but ", size,
            " bytes were asked of its ", source.allocation->label().size);
    driver.space.map({start, source.allocation, handle, source.imported});
    driver.spend(driver.costs().map);
  });
}

CUresult cuMemUnmap(CUdeviceptr start, std::size_t size) {
  return serve(__func__, Call::unmap, OnAddress{start}, [&](Driver& driver) {
    const auto mappings = driver.space.whole_mappings(start, size);
    driver.check_unmap_during_capture(start, size);
    for (Mapping* mapping : mappings) {
      require(!mapping->work.pending(), "work is pending on the mapping at ", Hex{mapping->start});
    }
    for (Mapping* mapping : mappings) driver.space.unmap(*mapping);
    driver.spend(driver.costs().unmap * mappings.size());
  });
}

CUresult cuMemSetAccess(CUdeviceptr start, std::size_t size, const CUmemAccessDesc* descriptions,
                        std::size_t count) {
  return serve(__func__, Call::set_access, OnAddress{start}, [&](Driver& driver) {
    driver.check_vmm_during_capture();
    require_context(driver);
    require(descriptions != nullptr && count > 0, "no access is described");
    const auto mappings = driver.space.whole_mappings(start, size);
    const std::span all(descriptions, count);
    for (const CUmemAccessDesc& access : all) {
      const int user = driver.bank_at(access.location);
      for (Mapping* mapping : mappings) {
        const int owner = mapping->allocation->label().bank;
        if (!driver.reaches(user, owner)) {
          refuse(CUDA_ERROR_INVALID_DEVICE, user == host_node ? "the host" : text("GPU ", user),
                 " has no link to the memory of GPU ", owner);
        }
        require((mapping->access[user] & ~access.flags) == 0 || !mapping->work.pending(),
                "access is taken away while work is pending at ", Hex{mapping->start});
      }
    }
    for (const CUmemAccessDesc& access : all) {
      const int user = driver.bank_at(access.location);
      for (Mapping* mapping : mappings) driver.space.set_access(*mapping, user, access.flags);
    }
    driver.spend(driver.costs().set_access * mappings.size() * count);
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location,
                        CUdeviceptr address) {
  return serve(__func__, Call::other, OnAddress{address}, [&](Driver& driver) {
    out(flags) = driver.space.at(address).access[driver.bank_at(out(location))];
  });
}

CUresult cuMemExportToShareableHandle(void* fd, HandleValue handle, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
  return serve(__func__, Call::export_handle, OnHandle{handle}, [&](Driver& driver) {
    driver.check_vmm_during_capture();
    const Handle& source = driver.handle(handle);
    require(flags == 0, "flags must be 0");
    require_fd_type(type);
    require(source.allocation->label().exportable != 0, "the handle was not created for export");
    require(!source.imported || driver.hardware().reexport, "the handle is itself an import");
    int& result = out(static_cast<int*>(fd));
    result = source.allocation->export_fd();
    driver.spend_until(driver.state->driver_lock().book(driver.costs().export_handle));
  });
}

CUresult cuMemImportFromShareableHandle(HandleValue* handle, void* shareable,
                                        CUmemAllocationHandleType type) {
  const auto value = reinterpret_cast<std::uintptr_t>(shareable);
  const int fd = value <= INT32_MAX ? static_cast<int>(value) : -1;
  return serve(__func__, Call::import_handle, OnFd{fd}, [&](Driver& driver) {
    driver.check_vmm_during_capture();
    require_context(driver);
    require_fd_type(type);
    HandleValue& result = out(handle);
    auto allocation = Allocation::from_fd(*driver.state, fd);
    require(allocation != nullptr, Hex{value}, " is not the fd of an exported allocation");
    const int bank = allocation->label().bank;
    if (bank != host_node && driver.device_of_gpu(bank) == nullptr) {
      refuse(CUDA_ERROR_INVALID_DEVICE, "the memory is on GPU ", bank, ", which is not visible");
    }
    result = add_handle(driver, std::move(allocation), true);
    driver.spend_until(driver.state->driver_lock().book(driver.costs().import_handle));
  });
}

CUresult cuMemRetainAllocationHandle(HandleValue* handle, void* pointer) {
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  return serve(__func__, Call::other, OnAddress{address}, [&](Driver& driver) {
    // Libraries ask this of any pointer, to learn what kind it is: no violation.
    const Mapping* mapping = driver.space.find(address);
    if (mapping == nullptr || mapping->handle == 0) return CUDA_ERROR_INVALID_VALUE;
    out(handle) = mapping->handle;
    const Handle released{mapping->allocation, mapping->imported, 0};
    ++driver.handles.try_emplace(mapping->handle, released).first->second.references;
    ++driver.record.handles;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                HandleValue handle) {
  return serve(__func__, Call::other, OnHandle{handle}, [&](Driver& driver) {
    const Label& label = driver.handle(handle).allocation->label();
    CUmemAllocationProp& result = out(properties) = {.type = CU_MEM_ALLOCATION_TYPE_PINNED};
    if (label.exportable != 0) {
      result.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    result.allocFlags.gpuDirectRDMACapable = label.rdma;
    result.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
    if (const Context* owner = driver.device_of_gpu(label.bank)) {
      result.location = {CU_MEM_LOCATION_TYPE_DEVICE, owner->device};
    }
  });
}
