#include "tests/sim/driver/operation.hpp"

#include <cstring>

#include "tests/sim/driver/refusal.hpp"

namespace vrampool::sim {

void Operation::check(AddressSpace& space) const {
  for (const Use& use : uses) {
    const auto needed =
        use.writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
    for (const Mapping* mapping : space.covering(use.address, use.size)) {
      require(!mapping->freed, Hex{use.address}, " has been freed");
      if (mapping->kind == Mapping::Kind::pool) {
        const Block* block = space.find_block(use.address);
        require(block != nullptr && use.address + use.size <= block->start + block->size, use.size,
                " bytes at ", Hex{use.address}, " are not in one living allocation of a pool");
      }
      if ((mapping->access[use.gpu] & needed) != needed) {
        refuse(CUDA_ERROR_INVALID_VALUE, "GPU ", use.gpu, " was not given ",
               use.writes ? "write" : "read", " access to the mapping at ", Hex{mapping->start});
      }
    }
  }
}

bool Operation::touches(CUdeviceptr start, std::size_t length) const {
  return std::ranges::any_of(uses, [&](const Use& use) {
    return use.size > 0 && use.address < start + length && start < use.address + use.size;
  });
}

void for_each_piece(AddressSpace& space, Place place, std::size_t size,
                    const std::function<void(std::span<std::byte>)>& visit) {
  if (place.gpu == no_gpu) {
    if (size > 0) visit({reinterpret_cast<std::byte*>(place.address), size});
    return;
  }
  for (const Mapping* mapping : space.covering(place.address, size)) {
    const CUdeviceptr begin = std::max(place.address, mapping->start);
    const CUdeviceptr end = std::min(place.address + size, mapping->end());
    visit({mapping->allocation->bytes() + (begin - mapping->start), end - begin});
  }
}

void copy_bytes(AddressSpace& space, Place to, Place from, std::size_t size) {
  for_each_piece(space, to, size, [&](std::span<std::byte> target) {
    for_each_piece(space, from, target.size(), [&](std::span<std::byte> source) {
      std::memmove(target.data(), source.data(), source.size());
      target = target.subspan(source.size());
      from.address += source.size();
    });
  });
}

Operation copy_operation(Place to, Place from, std::size_t size) {
  require(size == 0 || (to.address != 0 && from.address != 0), "a pointer is null");
  Operation copy{.step = [=](AddressSpace& space, TimePoint) {
    copy_bytes(space, to, from, size);
    return true;
  }};
  if (to.gpu != no_gpu) copy.uses.push_back({to.address, size, to.gpu, true});
  if (from.gpu != no_gpu) copy.uses.push_back({from.address, size, from.gpu, false});
  return copy;
}

}  // namespace vrampool::sim
