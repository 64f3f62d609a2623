// One process's reservations and mappings.
//
// A reservation is a PROT_NONE range and stays one when device memory is mapped into it, so host
// code that follows a device pointer crashes here as it would on a GPU machine.
#pragma once

#include <cuda.h>

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "tests/sim/driver/frontier.hpp"
#include "tests/sim/machine/allocation.hpp"

namespace vrampool::sim {

struct Mapping {
  enum class Kind { plain, managed, pool, graph };

  CUdeviceptr start;
  std::shared_ptr<Allocation> allocation;
  CUmemGenericAllocationHandle handle;  // 0 unless it is from cuMemMap
  bool imported;
  Kind kind = Kind::plain;
  CUcontext context = nullptr;                      // the one whose end frees it, if any
  std::array<std::uint8_t, max_gpus + 1> access{};  // CUmemAccess_flags, by GPU and for the host
  Frontier work;
  bool freed = false;  // by cuMemFreeAsync, and waiting for a synchronise

  [[nodiscard]] std::size_t size() const { return allocation->label().size; }
  [[nodiscard]] CUdeviceptr end() const { return start + size(); }
  [[nodiscard]] bool is_stream_ordered() const { return kind == Kind::pool || kind == Kind::graph; }
};

// The part of a pool's mappings that one allocation has.
struct Block {
  CUdeviceptr start;
  std::size_t size;
  Frontier work;
};

class AddressSpace {
 public:
  explicit AddressSpace(ProcessRecord& record) : record_(record) {}
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;
  ~AddressSpace();

  // 0 when the address space is exhausted.
  CUdeviceptr reserve(std::size_t size, std::size_t alignment, CUdeviceptr hint);
  void free(CUdeviceptr start, std::size_t size);
  [[nodiscard]] bool is_reserved(CUdeviceptr address, std::size_t size = 1) const;

  Mapping& map(Mapping mapping);
  void unmap(Mapping& mapping);
  void set_access(Mapping& mapping, int bank, CUmemAccess_flags access);
  // Unmaps a mapping that is a whole reservation, and frees that.
  void discard(Mapping& mapping);
  std::vector<Mapping*> mappings_of(CUcontext context);

  void add_block(CUdeviceptr start, std::size_t size) { blocks_[start] = {start, size}; }
  void remove_block(CUdeviceptr start) { blocks_.erase(start); }
  // Null when no block holds the address.
  Block* find_block(CUdeviceptr address);

  // Null when nothing is mapped at the address.
  Mapping* find(CUdeviceptr address);
  Mapping& at(CUdeviceptr address);
  // The mappings that hold every byte of the range.
  std::vector<Mapping*> covering(CUdeviceptr start, std::size_t size);
  // The mappings that make up exactly this range.
  std::vector<Mapping*> whole_mappings(CUdeviceptr start, std::size_t size);

 private:
  [[nodiscard]] bool is_vacant(CUdeviceptr start, std::size_t size) const;

  ProcessRecord& record_;
  std::map<CUdeviceptr, std::size_t> reservations_;
  std::map<CUdeviceptr, Mapping> mappings_;
  std::map<CUdeviceptr, Block> blocks_;
};

}  // namespace vrampool::sim
