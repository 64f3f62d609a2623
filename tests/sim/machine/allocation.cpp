#include "tests/sim/machine/allocation.hpp"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "tests/sim/machine/file.hpp"
#include "tests/sim/machine/text.hpp"

namespace vrampool::sim {
namespace {

std::string path_of(const SharedState& state, const Label& label) {
  return state.bank_folder(label.bank) + '/' + std::to_string(label.id);
}

// Unlike flock, a lock of this kind can be tested without being taken, so that a process stopped
// while it looks keeps nothing alive.
void lock(const File& file) {
  struct flock request = {.l_type = F_RDLCK};
  if (fcntl(file.fd(), F_OFD_SETLK, &request) != 0) throw_errno("cannot lock an allocation");
}

bool is_locked(const File& file) {
  struct flock request = {.l_type = F_WRLCK};
  return fcntl(file.fd(), F_OFD_GETLK, &request) != 0 || request.l_type != F_UNLCK;
}

// The size of the allocation, or 0 if it is dead or not yet made. Removes a dead one.
std::uint64_t sweep(SharedState& state, int bank, std::uint64_t id) {
  const std::string path = path_of(state, {.id = id, .bank = bank});
  std::uint64_t size = 0;
  {
    const File file(path, O_RDONLY);
    if (!file) {
      // Another user's file is closed to us until it is made.
      if (errno == ENOENT || errno == EACCES) return 0;
      throw_errno("cannot open " + path);
    }
    // The creator locks before it writes, so the size must be read before the lock is tested.
    const off_t length = lseek(file.fd(), 0, SEEK_END);
    if (length <= static_cast<off_t>(sizeof(Label))) return 0;
    size = length - sizeof(Label);
    if (is_locked(file)) return size;
  }
  if (state.holds().held_by_any(id)) return size;
  if (unlink(path.c_str()) != 0) return 0;
  state.bank(bank).charged_bytes -= size;
  if (bank != host_node)
    state.bank(bank).scrubber.book(for_bytes(state.hardware().costs.scrub, size));
  return 0;
}

std::uint64_t room_in(SharedState& state, int bank) {
  const std::uint64_t memory = state.hardware().memory_of(bank);
  return memory - std::min(memory, state.bank(bank).outside_bytes.load());
}

// Lets racers for the last bytes decide one at a time, so that one of them wins. Capacity is kept
// without it, so a stopped holder only costs the others this wait.
void take_turn(const File& folder) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(250);
  while (flock(folder.fd(), LOCK_EX | LOCK_NB) != 0) {
    if (std::chrono::steady_clock::now() > deadline) return;
    std::this_thread::sleep_for(poll_interval);
  }
}

// Charges first and publishes second, so a kill in between leaves the charge too high, never low.
std::shared_ptr<Allocation> publish(SharedState& state, Label label) {
  label.machine_id = state.machine_id();
  label.creator = outer_pid();
  label.id = state.next_allocation_id();
  const File file(path_of(state, label), O_RDWR | O_CREAT | O_EXCL);
  if (!file || fchmod(file.fd(), 0666) != 0) throw_errno("cannot create an allocation");
  lock(file);
  state.bank(label.bank).charged_bytes += label.size;
  if (pwrite(file.fd(), &label, sizeof label, static_cast<off_t>(label.size)) != sizeof label) {
    throw_errno("cannot write to " + state.folder().string());
  }
  return std::make_shared<Allocation>(state, label, file.fd());
}

}  // namespace

std::shared_ptr<Allocation> Allocation::create(SharedState& state, Label label) {
  const std::uint64_t room = room_in(state, label.bank);
  if (label.size > room) return nullptr;

  // Each creator publishes and then checks, so of two racers at least one sees the other.
  const auto& charged = state.bank(label.bank).charged_bytes;
  if (charged + label.size <= room) {
    auto allocation = publish(state, label);
    if (charged <= room) return allocation;
  }

  // The charge still counts the allocations of killed processes, so count exactly.
  const File folder(state.bank_folder(label.bank), O_RDONLY | O_DIRECTORY);
  if (!folder) throw_errno("cannot open " + state.bank_folder(label.bank));
  take_turn(folder);
  if (allocated_bytes(state, label.bank) + label.size > room) return nullptr;
  auto allocation = publish(state, label);
  if (charged <= room || allocated_bytes(state, label.bank) <= room) return allocation;
  return nullptr;
}

std::shared_ptr<Allocation> Allocation::from_fd(SharedState& state, int fd) {
  struct stat status {};
  Label label{};
  if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return nullptr;
  const off_t size = status.st_size - static_cast<off_t>(sizeof label);
  if (size <= 0 || pread(fd, &label, sizeof label, size) != sizeof label) return nullptr;
  if (label.machine_id != state.machine_id()) return nullptr;
  return std::make_shared<Allocation>(state, label, fd);
}

std::shared_ptr<Allocation> Allocation::from_label(SharedState& state, const Label& label) {
  if (label.machine_id != state.machine_id()) return nullptr;
  const File file(path_of(state, label), O_RDWR);
  if (!file || !is_locked(file)) return nullptr;
  lock(file);
  return std::make_shared<Allocation>(state, label, file.fd());
}

std::shared_ptr<Allocation> Allocation::uncounted(SharedState& state, std::uint64_t size,
                                                  int bank) {
  return std::make_shared<Allocation>(state, Label{.size = size, .bank = bank}, -1);
}

Allocation::Allocation(SharedState& state, const Label& label, int locked_fd)
    : state_(state), label_(label), counted_(locked_fd >= 0) {
  const int flags = MAP_SHARED | (counted_ ? 0 : MAP_ANONYMOUS | MAP_NORESERVE);
  void* address = mmap(nullptr, label.size, PROT_READ | PROT_WRITE, flags, locked_fd, 0);
  if (address == MAP_FAILED) throw_errno("cannot map an allocation");
  bytes_ = static_cast<std::byte*>(address);
  madvise(address, label.size, MADV_DONTFORK);
  madvise(address, label.size, MADV_RANDOM);  // read-ahead would fill the holes
  if (counted_) state.holds().add(label.id);
}

Allocation::~Allocation() {
  if (counted_) state_.holds().remove(label_.id);
  munmap(bytes_, label_.size);
  if (!counted_) return;
  try {
    sweep(state_, label_.bank, label_.id);
  } catch (const std::system_error&) {
    // No fd to spare: the next count removes the file.
  }
}

int Allocation::export_fd() const {
  File file(path_of(state_, label_), O_RDWR);
  if (!file) throw_errno("cannot open an allocation");
  lock(file);
  return file.release();
}

std::uint64_t allocated_bytes(SharedState& state, int bank) {
  std::uint64_t total = 0;
  for (const auto& entry : std::filesystem::directory_iterator(state.bank_folder(bank))) {
    total += sweep(state, bank, std::stoull(entry.path().filename()));
  }
  return total;
}

std::map<pid_t, std::uint64_t> bytes_by_creator(SharedState& state, int gpu) {
  std::map<pid_t, std::uint64_t> sums;
  for (const auto& entry : std::filesystem::directory_iterator(state.bank_folder(gpu))) {
    const std::uint64_t size = sweep(state, gpu, std::stoull(entry.path().filename()));
    const File file(entry.path(), O_RDONLY);
    Label label{};
    if (size == 0 || !file ||
        pread(file.fd(), &label, sizeof label, static_cast<off_t>(size)) != sizeof label) {
      continue;
    }
    if (kill(label.creator, 0) == 0 || errno == EPERM) sums[label.creator] += size;
  }
  return sums;
}

std::uint64_t used_bytes(SharedState& state, int gpu) {
  return std::min(state.hardware().memory_of(gpu),
                  allocated_bytes(state, gpu) + state.bank(gpu).outside_bytes);
}

}  // namespace vrampool::sim
