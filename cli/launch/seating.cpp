#include "cli/launch/seating.hpp"

#include <algorithm>
#include <array>

namespace vrampool::cli {
namespace {

bool may_be_confined() {
  return std::ranges::any_of(std::array{visible_devices, "NVIDIA_VISIBLE_DEVICES", "SLURM_JOB_ID"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

void Seating::on_welcome(BackendKind kind, int64_t clock) {
  if (std::exchange(kind_, kind) != kind) seen_.reset();
  if (since_ == 0) since_ = clock;
}

Result<> Seating::look() {
  if (seen_) return {};
  TRY_VALUE(gpus, list_gpus(kind_));
  if (gpus.empty()) {
    return error(Status::not_found, "This process sees no GPU. Check {}.", visible_devices);
  }
  seen_ = std::move(gpus);
  return {};
}

// Most see every GPU, and a sweep that started the driver a thousand times at once would hold up
// the jobs that run. So the driver is asked only when there is an offer to check.
Result<wire::PlaceT> Seating::ask(wire::JoinT join) {
  if (may_be_confined()) TRY(look());
  for (const std::string& uuid : seen_.value_or(Gpus{})) append(join.devices, uuid, 0_B);
  wire::PlaceT place;
  place.gpus = gpus_;
  place.join = std::make_unique<wire::JoinT>(std::move(join));
  place.since = since_;
  return place;
}

Result<bool> Seating::take(const wire::PlacedT& placed) {
  TRY(look());
  Gpus chosen;
  seats_.clear();
  for (const auto& seat : placed.seats) {
    if (std::ranges::count(*seen_, seat->device) == 0) return false;
    chosen.push_back(seat->device);
    seats_.emplace_back(seat->device, seat->bytes);
  }
  TRY_VALUE(mask, kind_ == BackendKind::cuda ? mask_for(chosen, *seen_) : std::string{});
  mask_ = std::move(mask);
  return true;
}

Result<> Seating::declare(wire::JoinT& join, bool has_guarantee) {
  for (const auto& [uuid, need] : seats_) {
    append(join.seats, uuid, need);
    append(join.devices, uuid, 0_B);
    join.starting.push_back(uuid);
  }
  join.since = since_;
  if (is_wanted()) return {};
  // A command that sees no GPU may need none.
  if (const auto looked = look(); !looked) return has_guarantee ? looked : Result<>{};
  for (const std::string& uuid : *seen_) {
    if (has_guarantee) append(join.devices, uuid, 0_B);
    join.starting.push_back(uuid);
  }
  return {};
}

}  // namespace vrampool::cli
