#include "tests/sim/driver/pool.hpp"

#include "tests/sim/driver/driver.hpp"

namespace vrampool::sim {
namespace {

constexpr std::size_t block_alignment = 512;

std::size_t whole_steps(std::size_t size) { return size + -size % pool_step; }

}  // namespace

// Twice the bank's memory in addresses, so that holes rarely decide what fits.
Pool::Pool(Driver& driver, int on_bank, std::size_t max_size)
    : handle(Driver::new_handle<CUmemoryPool>()),
      bank(on_bank),
      driver_(driver),
      max_size_(whole_steps(
          std::min(max_size != 0 ? max_size : SIZE_MAX, driver.hardware().memory_of(bank)))),
      span_(2 * whole_steps(driver.hardware().memory_of(bank))) {}

CUdeviceptr Pool::allocate(Stream& on, std::size_t size) {
  if (size > max_size_) return 0;
  forget_completed_frees();
  if (base_ == 0) base_ = driver_.space.reserve(span_, pool_step, 0);
  if (base_ == 0) return 0;
  CUdeviceptr start = try_allocate(on, size, false);
  // It grows before it makes one stream wait for another.
  if (start == 0) start = try_allocate(on, size, adds_dependencies != 0);
  if (start == 0) {
    free_addresses_if_empty();
    return 0;
  }
  driver_.space.add_block(start, size);
  most_used = std::max(most_used, used_ += size);
  most_reserved = std::max(most_reserved, reserved());
  return start;
}

void Pool::free(CUdeviceptr start, CUstream stream, const Frontier& work) {
  used_ -= driver_.space.find_block(start)->size;
  driver_.space.remove_block(start);
  Range& range = taken_.at(start);
  range = {.end = range.end, .freed = true, .stream = stream, .work = work};
}

bool Pool::trim(std::size_t keep) {
  if (reserved() <= keep) return false;
  forget_completed_frees();
  const std::uint64_t before = reserved();
  for (const CUdeviceptr step : std::vector(steps_.rbegin(), steps_.rend())) {
    if (reserved() - pool_step < keep) break;
    if (is_idle(step)) unmap_step(step);
  }
  free_addresses_if_empty();
  return reserved() < before;
}

void Pool::complete_frees() {
  std::erase_if(taken_, [&](const auto& entry) {
    return entry.second.freed && !driver_.engine.run(entry.second.work);
  });
}

CUdeviceptr Pool::try_allocate(Stream& on, std::size_t size, bool may_wait) {
  size += -size % block_alignment;
  const CUdeviceptr start = find_room(on, size, may_wait);
  if (start == 0) return 0;
  growing_start_ = start;
  growing_end_ = start + size;
  const bool mapped = map_steps(start, start + size);
  growing_start_ = growing_end_ = 0;
  if (!mapped) return 0;
  take(start, start + size, on);
  return start;
}

// The lowest addresses that are free by the time the stream gets there.
CUdeviceptr Pool::find_room(Stream& on, std::size_t size, bool may_wait) {
  const Frontier before = driver_.work_before(on);
  CUdeviceptr start = base_;
  for (const auto& [next, range] : taken_) {
    if (next >= start + size) break;
    const bool ordered =
        range.stream == on.handle || (follows_events != 0 && before.covers(range.work));
    if (!range.freed || !(ordered || may_wait)) start = range.end;
  }
  return start + size <= base_ + span_ ? start : 0;
}

// All that are missing, or none.
bool Pool::map_steps(CUdeviceptr start, CUdeviceptr end) {
  std::vector<CUdeviceptr> added;
  for (CUdeviceptr step = start - start % pool_step; step < end; step += pool_step) {
    if (steps_.contains(step)) continue;
    if (reserved() >= max_size_) trim(max_size_ - pool_step);
    auto memory =
        reserved() < max_size_ ? driver_.allocate({.size = pool_step, .bank = bank}) : nullptr;
    if (!memory) {
      for (const CUdeviceptr each : added) unmap_step(each);
      return false;
    }
    Mapping& mapping = driver_.space.map(
        {.start = step, .allocation = std::move(memory), .kind = Mapping::Kind::pool});
    // For copies. Kernels reach only their own GPU's pools.
    std::fill_n(mapping.access.begin(), max_gpus, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    if (bank == host_node)
      driver_.space.set_access(mapping, bank, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    driver_.spend(driver_.costs().create + driver_.costs().map + driver_.costs().set_access);
    steps_.insert(step);
    added.push_back(step);
  }
  return true;
}

// The stream waits for the pending frees that the range overlaps.
void Pool::take(CUdeviceptr start, CUdeviceptr end, Stream& on) {
  for (auto next = taken_.lower_bound(start); next != taken_.end() && next->first < end;) {
    Range freed = std::move(next->second);
    next = taken_.erase(next);
    on.work.merge(freed.work);
    if (freed.end > end) taken_[end] = std::move(freed);
  }
  taken_[start] = {.end = end};
}

bool Pool::is_idle(CUdeviceptr step) const {
  if (step < growing_end_ && growing_start_ < step + pool_step) return false;
  const auto after = taken_.lower_bound(step + pool_step);
  return after == taken_.begin() || std::prev(after)->second.end <= step;
}

void Pool::unmap_step(CUdeviceptr step) {
  driver_.space.unmap(driver_.space.at(step));
  driver_.spend(driver_.costs().unmap + driver_.costs().release);
  steps_.erase(step);
}

void Pool::forget_completed_frees() {
  for (auto entry = taken_.begin(); entry != taken_.end();) {
    const bool complete = entry->second.freed && !entry->second.work.pending();
    entry = complete ? taken_.erase(entry) : std::next(entry);
  }
}

// So that an empty pool is no leak.
void Pool::free_addresses_if_empty() {
  if (base_ == 0 || !steps_.empty() || growing_end_ != 0) return;
  driver_.space.free(base_, span_);
  base_ = 0;
}

}  // namespace vrampool::sim
