#include "libclient/residency/stash.hpp"

#include <sched.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "base/scope_exit.hpp"
#include "base/thread.hpp"

namespace vrampool {
namespace {

constexpr size_t most_threads = 4;

Bytes page_size() { return Bytes{static_cast<uint64_t>(sysconf(_SC_PAGESIZE))}; }

// One for a whole pause, so that huge pages serve small chunks too.
Result<std::shared_ptr<std::byte>> map_host_memory(Bytes size) {
  void* const base =
      mmap(nullptr, size.count(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return os_error(errno, text("Cannot get {} of host memory", size));
  madvise(base, size.count(), MADV_HUGEPAGE);
  // A DataLoader's worker would keep it all for as long as it lives.
  madvise(base, size.count(), MADV_DONTFORK);
  return std::shared_ptr<std::byte>{static_cast<std::byte*>(base),
                                    [size](std::byte* own) { munmap(own, size.count()); }};
}

// They begin in order, and none begins after a failure.
template <class Step, class Take>
Result<> take_in_parallel(const std::vector<Step>& steps, Take take) {
  std::atomic<size_t> next = 0;
  Mutex mutex;
  Result<> outcome;
  const auto take_one = [&](const Step& step) -> Result<> {
    try {
      return take(step);
    } catch (const std::bad_alloc&) {
      return os_error(ENOMEM, "Cannot copy a chunk");
    }
  };
  const auto work = [&] {
    for (size_t index = next++; index < steps.size(); index = next++) {
      const Result<> taken = take_one(steps[index]);
      if (taken) continue;
      next = steps.size();
      const Lock lock{mutex};
      if (outcome) outcome = taken;
    }
  };
  cpu_set_t cores{};
  const size_t usable = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  std::vector<std::thread> helpers;
  try {
    helpers.reserve(most_threads);
    while (helpers.size() + 1 < std::min({most_threads, usable, steps.size()})) {
      helpers.push_back(start_thread("vrampool-copy", work));
    }
  } catch (const std::exception&) {
    // It only takes longer.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  return outcome;
}

}  // namespace

Result<> Stash::move_out(std::vector<Cargo> cargo, const Permit& permit) {
  // Those with the least to copy for their size are the soonest use to the job that waits.
  std::ranges::stable_sort(cargo, {}, [](const Cargo& each) {
    return static_cast<double>(each.bytes.count()) / static_cast<double>(each.chunk.size.count());
  });
  Bytes total = page_size();
  for (const Cargo& each : cargo) total += each.bytes.round_up(page_size());
  TRY_VALUE(memory, map_host_memory(total));

  const ScopeExit drop_those_that_stay{[&] {
    std::erase_if(parcels_, [&](auto& entry) {
      Parcel& parcel = const_cast<Parcel&>(entry.second);
      const Lock lock{parcel.mutex};
      if (!parcel.is_away) free_copy(parcel);
      return !parcel.is_away;
    });
  }};
  std::vector<Step> steps;
  std::byte* unused = memory.get();
  for (Cargo& each : cargo) {
    Parcel& parcel = parcels_[each.chunk.base];
    parcel.cargo = std::move(each);
    parcel.copy = {memory, unused};
    kept_ += parcel.cargo.bytes.count();
    unused += parcel.cargo.bytes.round_up(page_size()).count();
    parcel.steps_left = std::max<size_t>(parcel.cargo.slices.size(), 1);
    if (parcel.cargo.slices.empty()) steps.push_back({&parcel, nullptr});
    for (const Slice& slice : parcel.cargo.slices) steps.push_back({&parcel, &slice});
  }
  return take_in_parallel(steps, [&](const Step& step) -> Result<> {
    if (step.slice != nullptr) {
      TRY(permit(Bytes{step.slice->span().size}));
      TRY(copy_out(*step.parcel, *step.slice));
    }
    return --step.parcel->steps_left == 0 ? give_back(*step.parcel) : Result<>{};
  });
}

Result<> Stash::move_in(const Permit& permit) {
  std::vector<Step> steps;
  for (auto entry = parcels_.begin(); entry != parcels_.end(); ++entry) {
    Parcel& parcel = entry->second;
    parcel.steps_left = parcel.cargo.slices.size() + 1;
    // The next chunk is made and mapped while this one is filled.
    if (steps.empty()) steps.push_back({&parcel, nullptr});
    if (const auto next = std::next(entry); next != parcels_.end()) {
      steps.push_back({&next->second, nullptr});
    }
    for (const Slice& slice : parcel.cargo.slices) steps.push_back({&parcel, &slice});
  }
  Result<> outcome = take_in_parallel(steps, [&](const Step& step) -> Result<> {
    TRY(permit(0_B));
    TRY(regain(*step.parcel));
    if (step.slice != nullptr) TRY(copy_in(*step.parcel, *step.slice));
    if (--step.parcel->steps_left == 0) free_copy(*step.parcel);
    return {};
  });
  std::erase_if(parcels_, [](const auto& entry) { return entry.second.steps_left == 0; });
  return outcome;
}

bool Stash::drop(const ChunkPlace& chunk) {
  const auto entry = parcels_.extract(chunk.base);
  if (!entry) return false;
  Parcel& parcel = entry.mapped();
  free_copy(parcel);
  const Lock lock{parcel.mutex};
  if (parcel.is_away) away_ -= chunk.size.count();
  return parcel.is_away;
}

Result<> Stash::copy_out(const Parcel& parcel, const Slice& slice) {
  const Span span = slice.span();
  std::byte* to = parcel.copy.get() + slice.offset;
  if (slice.pieces.size() == 1) {
    // Here, since the driver may let only one thread copy at a time.
    const uint64_t page = page_size().count();
    for (uint64_t at = 0; at < span.size; at += page) to[at] = {};
    return backend_.read(device_, span.begin, {to, span.size});
  }
  std::vector<std::byte> with_gaps(span.size);
  TRY(backend_.read(device_, span.begin, with_gaps));
  for (const Span& piece : slice.pieces) {
    to = std::copy_n(&with_gaps[piece.begin - span.begin], piece.size, to);
  }
  return {};
}

Result<> Stash::copy_in(const Parcel& parcel, const Slice& slice) {
  const Span span = slice.span();
  const std::byte* from = parcel.copy.get() + slice.offset;
  if (slice.pieces.size() == 1) return backend_.write(device_, span.begin, {from, span.size});
  std::vector<std::byte> with_gaps(span.size);
  for (const Span& piece : slice.pieces) {
    std::copy_n(from, piece.size, &with_gaps[piece.begin - span.begin]);
    from += piece.size;
  }
  return backend_.write(device_, span.begin, with_gaps);
}

Result<> Stash::give_back(Parcel& parcel) {
  const Lock lock{parcel.mutex};
  TRY(source_.unmap(parcel.cargo.chunk));
  parcel.is_away = true;
  away_ += parcel.cargo.chunk.size.count();
  source_.give_back({&parcel.cargo.chunk, 1});
  return {};
}

Result<> Stash::regain(Parcel& parcel) {
  const Lock lock{parcel.mutex};
  if (!parcel.is_away) return {};
  TRY(source_.regain(parcel.cargo.chunk));
  parcel.is_away = false;
  away_ -= parcel.cargo.chunk.size.count();
  return {};
}

void Stash::free_copy(Parcel& parcel) {
  madvise(parcel.copy.get(), parcel.cargo.bytes.round_up(page_size()).count(), MADV_DONTNEED);
  kept_ -= parcel.cargo.bytes.count();
  parcel.copy.reset();
}

}  // namespace vrampool
