#include "tests/sim/driver/address_space.hpp"

#include <sys/mman.h>

#include <utility>

#include "tests/sim/driver/refusal.hpp"

namespace vrampool::sim {
namespace {

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUdeviceptr map_nothing(CUdeviceptr address, std::size_t size, int flags = 0) {
  flags |= MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* result = mmap(pointer(address), size, PROT_NONE, flags, -1, 0);
  return result == MAP_FAILED ? 0 : reinterpret_cast<CUdeviceptr>(result);
}

CUdeviceptr reserve_aligned(std::size_t size, std::size_t alignment, CUdeviceptr hint) {
  if (hint != 0 && hint % alignment == 0) {
    const CUdeviceptr start = map_nothing(hint, size);
    if (start == hint) return start;
    if (start != 0) munmap(pointer(start), size);
  }
  if (size + alignment < size) return 0;
  const CUdeviceptr wide = map_nothing(0, size + alignment);
  if (wide == 0) return 0;
  const std::size_t before = -wide % alignment;
  if (before > 0) munmap(pointer(wide), before);
  munmap(pointer(wide + before + size), alignment - before);
  return wide + before;
}

}  // namespace

AddressSpace::~AddressSpace() {
  for (const auto& [start, size] : reservations_) munmap(pointer(start), size);
}

CUdeviceptr AddressSpace::reserve(std::size_t size, std::size_t alignment, CUdeviceptr hint) {
  const CUdeviceptr start = reserve_aligned(size, alignment, hint);
  if (start == 0) return 0;
  reservations_[start] = size;
  ++record_.reservations;
  record_.reserved_bytes += static_cast<std::int64_t>(size);
  return start;
}

void AddressSpace::free(CUdeviceptr start, std::size_t size) {
  const auto found = reservations_.find(start);
  require(found != reservations_.end() && found->second == size, size, " bytes at ", Hex{start},
          " are not one whole reservation");
  require(is_vacant(start, size), "the reservation at ", Hex{start}, " still has mappings");
  reservations_.erase(found);
  munmap(pointer(start), size);
  --record_.reservations;
  record_.reserved_bytes -= static_cast<std::int64_t>(size);
}

bool AddressSpace::is_reserved(CUdeviceptr address, std::size_t size) const {
  const auto after = reservations_.upper_bound(address);
  if (after == reservations_.begin()) return false;
  const auto& [start, length] = *std::prev(after);
  return address - start < length && size <= length - (address - start);
}

bool AddressSpace::is_vacant(CUdeviceptr start, std::size_t size) const {
  const auto after = mappings_.lower_bound(start + size);
  return after == mappings_.begin() || std::prev(after)->second.end() <= start;
}

Mapping& AddressSpace::map(Mapping mapping) {
  const CUdeviceptr start = mapping.start;
  const std::size_t size = mapping.size();
  require(is_reserved(start, size), size, " bytes at ", Hex{start}, " are not in one reservation");
  require(is_vacant(start, size), size, " bytes at ", Hex{start}, " overlap a mapping");
  ++record_.mappings;
  return mappings_.emplace(start, std::move(mapping)).first->second;
}

void AddressSpace::unmap(Mapping& mapping) {
  set_access(mapping, host_node, CU_MEM_ACCESS_FLAGS_PROT_NONE);
  mappings_.erase(CUdeviceptr{mapping.start});
  --record_.mappings;
}

void AddressSpace::set_access(Mapping& mapping, int bank, CUmemAccess_flags access) {
  if (std::exchange(mapping.access[bank], access) == access || bank != host_node) return;
  if (access == CU_MEM_ACCESS_FLAGS_PROT_NONE) {
    map_nothing(mapping.start, mapping.size(), MAP_FIXED);
    return;
  }
  // With an old size of 0, mremap makes a second view of shared pages.
  void* view = mremap(mapping.allocation->bytes(), 0, mapping.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                      pointer(mapping.start));
  if (view == MAP_FAILED) throw_errno("cannot map host memory");
  if (access == CU_MEM_ACCESS_FLAGS_PROT_READ) mprotect(view, mapping.size(), PROT_READ);
}

void AddressSpace::discard(Mapping& mapping) {
  const CUdeviceptr start = mapping.start;
  const std::size_t size = mapping.size();
  unmap(mapping);
  free(start, size);
}

std::vector<Mapping*> AddressSpace::mappings_of(CUcontext context) {
  std::vector<Mapping*> result;
  for (auto& [_, mapping] : mappings_) {
    if (mapping.context == context) result.push_back(&mapping);
  }
  return result;
}

Block* AddressSpace::find_block(CUdeviceptr address) {
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return nullptr;
  Block& block = std::prev(after)->second;
  return address - block.start < block.size ? &block : nullptr;
}

Mapping* AddressSpace::find(CUdeviceptr address) {
  const auto after = mappings_.upper_bound(address);
  if (after == mappings_.begin()) return nullptr;
  Mapping& mapping = std::prev(after)->second;
  return address < mapping.end() ? &mapping : nullptr;
}

Mapping& AddressSpace::at(CUdeviceptr address) {
  Mapping* mapping = find(address);
  if (mapping == nullptr) refuse(CUDA_ERROR_INVALID_VALUE, "nothing is mapped at ", Hex{address});
  return *mapping;
}

std::vector<Mapping*> AddressSpace::covering(CUdeviceptr start, std::size_t size) {
  std::vector<Mapping*> result;
  for (std::size_t done = 0; done < size; done = result.back()->end() - start) {
    result.push_back(&at(start + done));
  }
  return result;
}

std::vector<Mapping*> AddressSpace::whole_mappings(CUdeviceptr start, std::size_t size) {
  require(size > 0 && is_reserved(start, size), size, " bytes at ", Hex{start},
          " are not in one reservation");
  std::vector<Mapping*> result;
  for (CUdeviceptr address = start; address < start + size; address = result.back()->end()) {
    Mapping& mapping = at(address);
    require(mapping.start == address && mapping.end() <= start + size, size, " bytes at ",
            Hex{start}, " cover only part of the mapping at ", Hex{mapping.start});
    require(mapping.handle != 0, Hex{address}, " was not mapped by cuMemMap");
    result.push_back(&mapping);
  }
  return result;
}

}  // namespace vrampool::sim
