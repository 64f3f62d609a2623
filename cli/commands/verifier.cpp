#include "cli/commands/verifier.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <random>

namespace vrampool::cli {
namespace {

constexpr Bytes alignment = 512_B;
constexpr Bytes stride = 2_MiB;
constexpr size_t stamp_bytes = 16;
using Stamp = std::array<std::byte, stamp_bytes>;

// A byte depends only on its block and its address, so stamps that overlap agree.
Stamp stamp_at(Address at, uint64_t seed) {
  Stamp stamp{};
  for (std::byte& byte : stamp) {
    const uint64_t mixed = (seed ^ at++) * 0x9e3779b97f4a7c15;
    byte = static_cast<std::byte>((mixed ^ mixed >> 32) * 0xd6e8feb86659fd93 >> 56);
  }
  return stamp;
}

// Calls `visit(address, length)` for each stamp of a block.
template <class Visit>
Result<> for_each_stamp(Address block, Bytes size, Visit visit) {
  const size_t length = std::min<size_t>(size.count(), stamp_bytes);
  const Address tail = block + size.count() - length;
  for (Address at = block; at < tail; at = Bytes{at + 1}.round_up(stride).count()) {
    TRY(visit(at, length));
  }
  return visit(tail, length);
}

}  // namespace

Verifier::Verifier(Backend& backend, int device)
    : backend_(backend), device_(device), next_seed_(uint64_t{std::random_device{}()} << 32) {
  // With huge pages, the stamps would make every byte of every block resident.
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

Result<> Verifier::stamp(Address block, Bytes size) {
  if (!size) return {};
  if (block == 0 || !Bytes{block}.multiple_of(alignment)) {
    return error(Status::driver, "Verification failed: a block is at {:#x}, not aligned to {}.",
                 block, alignment);
  }
  if (auto below = live_.lower_bound(block + size.count()); below != live_.begin()) {
    const auto& [base, other] = *--below;
    if (base + other.size.count() > block) {
      return error(Status::driver,
                   "Verification failed: the new block of {} at {:#x} overlaps the live one of {} "
                   "at {:#x}.",
                   size, block, other.size, base);
    }
  }
  const uint64_t seed = next_seed_ += 0xbf58476d1ce4e5b9;
  live_.emplace(block, Stamped{size, seed});
  return for_each_stamp(block, size, [&](Address at, size_t length) {
    const Stamp stamp = stamp_at(at, seed);
    return backend_.write(device_, at, std::span{stamp}.first(length));
  });
}

Result<> Verifier::check(Address block) {
  const auto entry = live_.extract(block);
  return entry ? compare(block, entry.mapped()) : Result<>{};
}

Result<> Verifier::check_all() const {
  for (const auto& [block, stamped] : live_) TRY(compare(block, stamped));
  return {};
}

Result<> Verifier::compare(Address block, const Stamped& stamped) const {
  return for_each_stamp(block, stamped.size, [&](Address at, size_t length) -> Result<> {
    Stamp found{};
    TRY(backend_.read(device_, at, std::span{found}.first(length)));
    if (std::equal(found.begin(), found.begin() + length, stamp_at(at, stamped.seed).begin())) {
      return {};
    }
    return error(Status::driver,
                 "Verification failed: the block of {} at {:#x} has changed at offset {}.",
                 stamped.size, block, at - block);
  });
}

}  // namespace vrampool::cli
