// Physical memory. An allocation is a sparse file in its bank's folder.
//
// Whoever holds it holds a read lock on an open file description of that file. The kernel keeps a
// description, and so its lock, for as long as any fd or mmap of it exists in any process: exactly
// the lifetime of real GPU memory, SIGKILL and fds in flight included. A file with no lock is dead,
// unless a forked child keeps it (holds.hpp), and the first to notice removes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "tests/sim/machine/shared_state.hpp"

namespace vrampool::sim {

// Stored after the bytes, so that an fd describes itself.
struct Label {
  std::uint64_t machine_id;
  std::uint64_t id;
  std::uint64_t size;
  int bank;
  std::uint16_t exportable;
  std::uint16_t rdma;
  pid_t creator;
};

// One process's hold on an allocation: an mmap, which costs no fd and which fork does not pass on.
// Failures of the system, such as no fd left, are thrown as std::system_error.
class Allocation {
 public:
  // Null when the bank is full. The ids and the creator of `label` are filled in here.
  static std::shared_ptr<Allocation> create(SharedState& state, Label label);
  // Null when the fd is not from export_fd() on this machine.
  static std::shared_ptr<Allocation> from_fd(SharedState& state, int fd);
  // Null when the allocation has died.
  static std::shared_ptr<Allocation> from_label(SharedState& state, const Label& label);
  // Bytes that take no bank's capacity, and that no other process can have.
  static std::shared_ptr<Allocation> uncounted(SharedState& state, std::uint64_t size, int bank);

  // An uncounted one has the fd -1.
  Allocation(SharedState& state, const Label& label, int locked_fd);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  [[nodiscard]] const Label& label() const { return label_; }
  [[nodiscard]] std::byte* bytes() const { return bytes_; }
  [[nodiscard]] int export_fd() const;

 private:
  SharedState& state_;
  Label label_;
  std::byte* bytes_;
  bool counted_;
};

// The exact total of a bank's living allocations. It visits each one.
std::uint64_t allocated_bytes(SharedState& state, int bank);
// The same by the process that made them, for those that are still there.
std::map<pid_t, std::uint64_t> bytes_by_creator(SharedState& state, int gpu);
// With the outside bytes, and at most the GPU's memory.
std::uint64_t used_bytes(SharedState& state, int gpu);

}  // namespace vrampool::sim
