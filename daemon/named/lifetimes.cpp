#include "daemon/named/lifetimes.hpp"

#include "base/text.hpp"
#include "daemon/named/state_file.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

// For a segment that nobody uses.
TimePoint end_of(const SegmentRecord& record) {
  if (record.removed) return TimePoint::min();
  if (record.keep_ms < 0) return TimePoint::max();
  return TimePoint{1ns * record.unused_since + 1ms * record.keep_ms};
}

}  // namespace

void Lifetimes::restore(const std::filesystem::path& file, std::map<StoreKey, UniqueFd> stored) {
  auto records = load_segments(file);
  if (!records) {
    log_warning(
        "The state file {} is damaged: {}. The named segments are lost, and must be created again. "
        "What processes still map of them counts as outside the pool.",
        quote(file.native()), records.error().message);
    records = SegmentRecords{};
  }
  for (const auto& record : *records) take_over(*record, stored);
  // What the last daemon stored and did not live to record, and the remains of lost segments.
  for (const auto& [key, fd] : stored) remove_from_store(key);
  attachments_.restore();
  for (const auto& [id, segment] : catalog_.segments()) {
    for (const auto& [client, key] : segment.attachments) {
      const Job& job = roster_.job(roster_.client(client).job);
      if (job.user.uid == segment.owner.uid) arbiter_.restore_draw(segment.job, job.id);
    }
  }

  const auto is_named = [](const auto& entry) { return !entry.second.record.removed; };
  if (const auto count = std::ranges::count_if(catalog_.segments(), is_named)) {
    log_info("Took over {} named segments from the last daemon.", count);
  }
}

void Lifetimes::take_over(const SegmentRecord& record, std::map<StoreKey, UniqueFd>& stored) {
  NamedSegment& segment = catalog_.add(record, roster_.user_of(record.uid));
  const DeviceList& devices = roster_.devices();
  for (size_t i = 0; i < record.chunks.size(); ++i)
    segment.lost |= !stored.contains({record.id, i});
  for (const std::string& uuid : record.devices) segment.lost |= !devices.find(uuid);

  for (const Batch& batch : segment.batches_of(record.chunks, 0, devices)) {
    std::vector<UniqueFd> fds;
    for (const SizedChunk& chunk : batch.chunks) {
      if (segment.lost) break;
      fds.push_back(std::move(stored.extract({record.id, number(chunk.id)}).mapped()));
    }
    chunks_.adopt(segment.account, batch, std::move(fds));
  }
  if (!segment.lost) return;
  if (!record.removed) {
    log_warning(
        "Segment {} of {} is lost, and must be created again. A segment outlasts only a restart "
        "under systemd, with its devices still in the pool.",
        quote(record.name), segment.owner.name);
  }
  catalog_.unlink(segment);
}

void Lifetimes::advance(TimePoint now) {
  if (now < due()) return;
  due_ = TimePoint::max();
  bool must_save = false;
  std::vector<NamedSegment> ended;
  for (auto entry = catalog_.segments().begin(); entry != catalog_.segments().end();) {
    NamedSegment& segment = (entry++)->second;
    SegmentRecord& record = segment.record;
    const bool unused = segment.is_unused();
    if (unused != (record.unused_since != 0)) {
      record.unused_since = unused ? now.time_since_epoch() / 1ns : 0;
      must_save = true;
    }
    if (unused && now >= end_of(record)) {
      ended.push_back(catalog_.extract(segment));
      continue;
    }
    if (unused) due_ = std::min(due_, end_of(record));
    const TimePoint unused_since{1ns * record.unused_since};
    arbiter_.set_cached(segment.job,
                        segment.is_cached() ? std::optional{unused_since} : std::nullopt);
    // An absent account's bytes are taken to be about to come back.
    if (const bool leaving = is_leaving(segment); leaving != segment.leaving) {
      segment.leaving = leaving;
      arbiter_.set_present(segment.account, !leaving);
    }
  }
  if (must_save || !ended.empty()) catalog_.save_or_warn();
  for (const NamedSegment& segment : ended) end(segment);
  catalog_.changed = false;
  due_ = std::min(due_, waits_.serve(now));
  arbiter_.set_ties(ties());
}

// A wait that advance() has served may have opened it since.
void Lifetimes::carry_out(const action::Drop& drop) {
  for (NamedSegment* segment : catalog_.cached()) {
    if (segment->job != drop.segment) continue;
    catalog_.drop(*segment, "to make room on " + roster_.devices()[drop.device].uuid);
  }
}

Ties Lifetimes::ties() const {
  Ties ties;
  for (const auto& [id, segment] : catalog_.segments()) {
    for (const auto& [client, key] : segment.attachments)
      ties.users.emplace(segment.account, client);
  }
  for (const Waits::Wait& wait : waits_.all()) {
    const auto segment = catalog_.segments().find(wait.segment);
    const std::optional<ClientId>& client = wait.reply.session().client;
    if (client && segment != catalog_.segments().end() && segment->second.filler) {
      ties.fillers.emplace(*client, segment->second.filler->first);
    }
  }
  return ties;
}

bool Lifetimes::is_leaving(const NamedSegment& segment) const {
  const SegmentRecord& record = segment.record;
  return (record.removed || !record.published || record.keep_ms == 0) &&
         std::ranges::none_of(segment.attachments, [&](const AttachmentKey& key) {
           return roster_.client(key.first).session != nullptr;
         });
}

void Lifetimes::end(const NamedSegment& segment) {
  const SegmentRecord& record = segment.record;
  for (size_t i = 0; i < record.chunks.size() && !segment.lost; ++i)
    remove_from_store({record.id, i});
  chunks_.remove_owner(segment.account);
  arbiter_.remove_client(segment.account);
  arbiter_.remove_job(segment.job);
  log_info("Segment {} of {} has ended.", quote(record.name), segment.owner.name);
}

}  // namespace vrampool
