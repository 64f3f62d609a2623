// How segments and holds begin and end, and how they pass from one daemon to the next.
#include "base/text.hpp"
#include "daemon/named/fd_store.hpp"
#include "daemon/named/named_segments.hpp"
#include "daemon/named/state_file.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {

NamedSegments::NamedSegments(EventLoop& loop, Backend& backend, Arbiter& arbiter, Roster& roster,
                             const PoolDevices& devices, const PoolPolicy& policy,
                             std::filesystem::path state_file, Hooks hooks)
    : backend_(backend),
      arbiter_(arbiter),
      roster_(roster),
      devices_(devices),
      policy_(policy),
      state_file_(std::move(state_file)),
      hooks_(std::move(hooks)),
      pinner_(loop, "vrampoold-pin") {}

void NamedSegments::restore(const RawReservation& window) {
  window_ = window;
  std::map<StoreKey, UniqueFd> stored = take_stored_fds();
  auto records = load_segments(state_file_);
  if (!records) {
    log_warning(
        "The state file {} is damaged: {}. The named segments are lost, and must be created again. "
        "What processes still map of them counts as outside the pool.",
        quote(state_file_.native()), records.error().message);
    records = SegmentRecords{};
  }

  for (const auto& record : *records) {
    Segment& segment = add(*record, roster_.user_of(record->uid));
    bool whole = true;
    for (size_t i = 0; i < record->chunks.size(); ++i) whole &= stored.contains({record->id, i});
    for (int32_t index = 0; index < std::ssize(record->devices); ++index) {
      const auto device = device_of(segment, index);
      if (device) devices_[number(*device)]->adopt_named(bytes_on(record->chunks, index));
      whole &= device.has_value();
    }
    charge_chunks(segment);
    if (whole) {
      for (size_t i = 0; i < record->chunks.size(); ++i) {
        segment.fds.push_back(std::move(stored.extract({record->id, i}).mapped()));
      }
      continue;
    }
    if (!record->removed) {
      log_warning(
          "Segment {} of {} is lost, and must be created again. A segment outlasts only a restart "
          "under systemd, with its devices still in the pool.",
          quote(record->name), segment.owner.name);
    }
    segment.lost = true;
    unlink(segment);
  }
  // What the last daemon stored and did not live to record, and the remains of lost segments.
  for (const auto& [key, fd] : stored) remove_from_store(key);

  for (auto& [id, client] : roster_.clients()) {
    std::erase_if(client.holds,
                  [&](const auto& entry) { return !segments_.contains(entry.second.segment); });
    for (auto& [hold_id, hold] : client.holds) {
      Segment& segment = segments_.at(hold.segment);
      segment.holds.emplace(id, hold_id);
      hold.filling = hold.filling && !segment.filler;
      if (hold.filling) segment.filler = {id, hold_id};
    }
  }
  for (auto& [id, segment] : segments_) {
    if (!segment.record.published && !segment.filler) unlink(segment);
  }
  if (!names_.empty()) log_info("Took over {} named segments from the last daemon.", names_.size());
  save_or_warn();
  note_change();
}

NamedSegments::Segment& NamedSegments::add(SegmentRecord record, User owner) {
  Segment& segment = segments_[record.id];
  segment.record = std::move(record);
  segment.owner = std::move(owner);
  segment.job = JobId{roster_.new_id()};
  segment.account = ClientId{roster_.new_id()};
  arbiter_.add_job(segment.job, segment.owner.uid);
  set_terms(segment, {});
  arbiter_.add_client(segment.account, segment.job);
  if (!segment.record.removed) names_[segment.name()] = &segment;
  return segment;
}

std::set<uid_t> NamedSegments::owners() const {
  std::set<uid_t> uids;
  for (const auto& [id, segment] : segments_) uids.insert(segment.owner.uid);
  return uids;
}

void NamedSegments::update_owners() {
  for (auto& [id, segment] : segments_) {
    segment.owner = roster_.user_of(segment.owner.uid);
    set_terms(segment, arbiter_.ledger().job(segment.job).terms);
  }
}

// The owner's caps, and the priority and the wait of the job that grows the segment.
void NamedSegments::set_terms(const Segment& segment, const Terms& of_asker) {
  arbiter_.set_terms(segment.job,
                     {.priority = of_asker.priority,
                      .wait = of_asker.wait,
                      .named = true,
                      .devices = resolve_terms({}, segment.owner, {}, policy_, devices_).devices});
}

Result<> NamedSegments::set_filler(Client& client, uint64_t hold, Segment& segment) {
  if (std::exchange(client.holds.at(hold).filling, true)) return {};
  segment.filler = {client.id, hold};
  auto written = roster_.write_lease(client);
  if (!written) end_fill(client, hold, segment);
  return written;
}

// A segment that was never published goes with its filler. Whoever takes over starts afresh.
void NamedSegments::end_fill(Client& client, uint64_t hold, Segment& segment) {
  if (!std::exchange(client.holds.at(hold).filling, false)) return;
  segment.filler.reset();
  if (segment.growth && !segment.growth->tickets.empty()) {
    end_growth(segment, error(Status::interrupted, "The segment was closed."));
  }
  if (!segment.record.published) {
    unlink(segment);
    save_or_warn();
  }
  note_change();
}

void NamedSegments::let_go(Client& client, uint64_t hold) {
  Segment& segment = segments_.at(client.holds.at(hold).segment);
  end_fill(client, hold, segment);
  segment.holds.erase({client.id, hold});
  client.holds.erase(hold);
  // At once, or a request that follows could still open it.
  if (segment.holds.empty() && segment.record.keep_ms == 0) unlink(segment);
  note_change();
}

void NamedSegments::close(Client& client, uint64_t hold) {
  if (!client.holds.contains(hold)) return;
  let_go(client, hold);
  (void)roster_.write_lease(client);
}

void NamedSegments::keep_only(Client& client, const std::set<uint64_t>& holds) {
  review(client);
  for (const auto& [id, hold] : std::map{client.holds}) {
    if (!holds.contains(id)) let_go(client, id);
  }
}

void NamedSegments::review(const Client& client) {
  if (!client.holds.empty()) note_change();
}

void NamedSegments::unlink(Segment& segment) {
  if (!std::exchange(segment.record.removed, true)) names_.erase(segment.name());
  note_change();
}

// For a segment that nobody holds.
TimePoint NamedSegments::end_of(const Segment& segment) {
  const SegmentRecord& record = segment.record;
  if (record.removed) return TimePoint::min();
  if (record.keep_ms < 0) return TimePoint::max();
  return TimePoint{1ns * record.unused_since + 1ms * record.keep_ms};
}

void NamedSegments::settle(TimePoint now) {
  if (!is_due(now)) return;
  due_ = TimePoint::max();
  bool changed = false;
  std::vector<Segment> ended;
  for (auto entry = segments_.begin(); entry != segments_.end();) {
    Segment& segment = (entry++)->second;
    SegmentRecord& record = segment.record;
    const bool unused = segment.holds.empty() && !segment.growth;
    if (unused != (record.unused_since != 0)) {
      record.unused_since = unused ? now.time_since_epoch() / 1ns : 0;
      changed = true;
    }
    if (unused && now >= end_of(segment)) {
      if (!record.removed) names_.erase(segment.name());
      ended.push_back(std::move(segments_.extract(uint64_t{record.id}).mapped()));
      continue;
    }
    if (unused) due_ = std::min(due_, end_of(segment));
    // An absent account's bytes are taken to be about to come back, so a request waits for them
    // where it would else fail as a deadlock.
    if (const bool leaving = is_leaving(segment); leaving != segment.leaving) {
      segment.leaving = leaving;
      arbiter_.set_present(segment.account, !leaving);
    }
  }
  if (changed || !ended.empty()) save_or_warn();
  for (Segment& segment : ended) drop(segment);
  serve_parked(now);
}

// Whether it goes with its holders, and these have all lost their connections.
bool NamedSegments::is_leaving(const Segment& segment) const {
  const SegmentRecord& record = segment.record;
  return (record.removed || !record.published || record.keep_ms == 0) &&
         std::ranges::none_of(segment.holds, [&](const HoldKey& hold) {
           return roster_.client(hold.first).session != nullptr;
         });
}

void NamedSegments::drop(Segment& segment) {
  const SegmentRecord& record = segment.record;
  std::map<int32_t, std::vector<UniqueFd>> fds;
  for (size_t i = 0; i < segment.fds.size(); ++i) {
    remove_from_store({record.id, i});
    fds[record.chunks[i].device()].push_back(std::move(segment.fds[i]));
  }
  for (int32_t index = in_host_memory; index < std::ssize(record.devices); ++index) {
    release(segment, index, std::move(fds[index]), bytes_on(record.chunks, index));
  }
  arbiter_.remove_client(segment.account);
  arbiter_.remove_job(segment.job);
  log_info("Segment {} of {} has ended.", quote(record.name), segment.owner.name);
}

// The last close of a chunk's fd takes the driver's lock, so a worker does it.
void NamedSegments::release(const Segment& segment, int32_t device, std::vector<UniqueFd> fds,
                            Bytes size) {
  if (!size) return;
  if (device == in_host_memory) {
    pinner_.run(
        [closing = std::make_shared<std::vector<UniqueFd>>(std::move(fds))] { closing->clear(); });
  } else if (const auto id = device_of(segment, device)) {
    devices_[number(*id)]->release_named(std::move(fds), size);
  }
}

// Sets the segment's account to what its chunks take.
void NamedSegments::charge_chunks(const Segment& segment) {
  for (int32_t index = 0; index < std::ssize(segment.record.devices); ++index) {
    if (const auto device = device_of(segment, index)) {
      arbiter_.restore_held(segment.account, *device, bytes_on(segment.record.chunks, index));
    }
  }
}

// Only a lost segment can have a device that is not in the pool.
std::optional<DeviceId> NamedSegments::device_of(const Segment& segment, int32_t index) const {
  return roster_.find_device(segment.record.devices[index]);
}

Result<> NamedSegments::save() const {
  std::vector<const SegmentRecord*> records;
  records.reserve(segments_.size());
  for (const auto& [id, segment] : segments_) records.push_back(&segment.record);
  return save_segments(state_file_, records);
}

void NamedSegments::save_or_warn() const {
  if (const auto saved = save(); !saved) log_warning("{}", saved.error().message);
}

std::string NamedSegments::name_of(JobId account) const {
  for (const auto& [id, segment] : segments_) {
    if (segment.job != account) continue;
    return text("segment {} of {}", quote(segment.record.name), segment.owner.name);
  }
  return "a segment";
}

std::vector<SegmentSnapshot> NamedSegments::snapshot() const {
  std::vector<SegmentSnapshot> all;
  for (const auto& [id, segment] : segments_) {
    const SegmentRecord& record = segment.record;
    SegmentSnapshot& shown = all.emplace_back(SegmentSnapshot{
        .name = record.name,
        .user = segment.owner.name,
        .uid = record.uid,
        .gid = record.gid,
        .mode = record.mode,
        .state = record.removed     ? SegmentState::removed
                 : record.published ? SegmentState::published
                                    : SegmentState::filling,
        .placement = record.devices.empty()       ? ""
                     : record.devices.size() == 1 ? "single"
                     : record.replicated          ? "replicated"
                                                  : "striped",
        .dtype = record.dtype,
        .shape = record.shape,
        .size = Bytes{record.bytes},
        .max_size = Bytes{record.max_bytes},
        .address = record.address,
        .filler_pid = segment.filler ? roster_.client(segment.filler->first).pid : 0,
        .pinned = bytes_on(record.chunks, in_host_memory)});
    if (record.keep_ms >= 0) shown.keep = 1ms * record.keep_ms;
    std::set<ClientId> clients;
    for (const auto& [client, hold] : segment.holds) clients.insert(client);
    shown.clients = clients.size();
    shown.waiters = std::ranges::count(parked_, id, &Parked::segment);
    for (const DeviceId device : device_ids(devices_.size())) {
      const Bytes held = arbiter_.ledger().held(segment.account, device);
      if (held) shown.held[devices_[number(device)]->info().uuid] = held;
    }
  }
  std::ranges::stable_sort(all, {}, [](const auto& each) { return std::tie(each.name, each.uid); });
  return all;
}

}  // namespace vrampool
