#include "daemon/named/catalog.hpp"

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "daemon/named/state_file.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

// The kernel gives it to no process.
constexpr uid_t no_user = -1;
constexpr size_t most_dropped_names = 64;

}  // namespace

Catalog::Catalog(Arbiter& arbiter, Roster& roster, const PoolPolicy& policy, StateFolder& state)
    : arbiter_(arbiter), roster_(roster), policy_(policy), file_(state.segments_file()) {
  state.must_be_written.add([this] { save_or_warn(); });
}

NamedSegment* Catalog::find(uid_t owner, const std::string& name) const {
  const auto entry = names_.find({owner, name});
  return entry != names_.end() ? entry->second : nullptr;
}

// With no look-up: a user who matters here has a segment, or is the caller.
Result<uid_t> Catalog::find_owner(const Session& session, const std::string& owner) const {
  if (const auto uid = parse_integer(owner, 0, no_user - 1)) return static_cast<uid_t>(*uid);
  if (owner.empty() || owner == session.user.name) return session.user.uid;
  uid_t found = no_user;
  for (const auto& [id, segment] : segments_) {
    if (segment.owner.name != owner) continue;
    if (found != no_user && found != segment.owner.uid) {
      return error(Status::invalid_argument,
                   "The uids {} and {} are both called {}. Give the owner by number.", found,
                   segment.owner.uid, quote(owner));
    }
    found = segment.owner.uid;
  }
  return found;
}

Error Catalog::no_such_segment(const Session& session, const std::string& owner, uid_t uid,
                               const std::string& name) const {
  const auto namesake =
      std::ranges::find_if(names_, [&](const auto& entry) { return entry.first.second == name; });
  const bool own = uid == session.user.uid;
  std::string advice = own ? "`vrampool segment ls` lists yours."
                           : "Only they can create it. `vrampool status` lists every user's.";
  if (std::ranges::count(dropped_, std::pair{uid, name}) != 0) {
    advice =
        "It was dropped, since nobody had it open and its room was needed. Load it again, "
        "with keep=forever if it must stay.";
  } else if (namesake != names_.end()) {
    advice += text(" User {0} has one of that name: give {0} as the `owner` if you mean it.",
                   namesake->second->owner.name);
  }
  return error(Status::not_found, "There is no segment {} of user {}. {}", quote(name),
               own ? session.user.name : printable(owner), advice);
}

std::set<uid_t> Catalog::owners() const {
  std::set<uid_t> uids;
  for (const auto& [id, segment] : segments_) uids.insert(segment.owner.uid);
  return uids;
}

std::vector<NamedSegment*> Catalog::cached() {
  std::vector<NamedSegment*> all;
  for (auto& [id, segment] : segments_) {
    if (segment.is_cached()) all.push_back(&segment);
  }
  std::ranges::sort(all, {}, [](const NamedSegment* each) { return each->record.unused_since; });
  return all;
}

NamedSegment& Catalog::add(SegmentRecord record, User owner) {
  NamedSegment& segment = segments_[record.id];
  segment.record = std::move(record);
  segment.owner = std::move(owner);
  segment.job = JobId{roster_.new_id()};
  segment.account = ClientId{roster_.new_id()};
  arbiter_.add_job(segment.job, segment.owner.uid);
  set_terms(segment, {});
  arbiter_.add_client(segment.account, segment.job);
  if (!segment.record.removed) names_[{segment.record.uid, segment.record.name}] = &segment;
  std::erase(dropped_, std::pair{segment.record.uid, segment.record.name});
  changed = true;
  return segment;
}

void Catalog::unlink(NamedSegment& segment) {
  SegmentRecord& record = segment.record;
  if (!std::exchange(record.removed, true)) names_.erase({record.uid, record.name});
  changed = true;
}

Result<> Catalog::unlink_and_save(NamedSegment& segment) {
  segment.record.removed = true;
  auto saved = save();
  segment.record.removed = false;
  if (saved) unlink(segment);
  return saved;
}

void Catalog::drop(NamedSegment& segment, const std::string& why) {
  const SegmentRecord& record = segment.record;
  log_info("Segment {} of {}, which nobody has open, is dropped with its {} {}.",
           quote(record.name), segment.owner.name, Bytes{record.bytes}, why);
  ++drops_;
  dropped_.emplace_back(record.uid, record.name);
  if (dropped_.size() > most_dropped_names) dropped_.pop_front();
  unlink(segment);
}

Result<> Catalog::keep_as_data(NamedSegment& segment) {
  if (!std::exchange(segment.record.reloadable, false)) return {};
  auto saved = save();
  segment.record.reloadable = !saved;
  changed = true;
  return saved;
}

NamedSegment Catalog::extract(NamedSegment& segment) {
  unlink(segment);
  return std::move(segments_.extract(uint64_t{segment.record.id}).mapped());
}

void Catalog::set_terms(const NamedSegment& segment, const Terms& of_job) {
  const Terms of_owner = resolve_terms({}, segment.owner, {}, policy_, roster_.devices());
  arbiter_.set_terms(segment.job, {.priority = of_job.priority,
                                   .wait = of_job.wait,
                                   .named = true,
                                   .devices = of_owner.devices});
}

void Catalog::update_owners() {
  for (auto& [id, segment] : segments_) {
    segment.owner = roster_.user_of(segment.owner.uid);
    set_terms(segment, arbiter_.ledger().job(segment.job).terms);
  }
}

Result<> Catalog::save() const {
  std::vector<const SegmentRecord*> records;
  records.reserve(segments_.size());
  for (const auto& [id, segment] : segments_) records.push_back(&segment.record);
  return save_segments(file_, records);
}

void Catalog::save_or_warn() const {
  if (const auto saved = save(); !saved) log_warning("{}", saved.error().message);
}

}  // namespace vrampool
