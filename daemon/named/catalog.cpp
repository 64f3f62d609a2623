// Whose name a request means, and who may open or remove what it names.
#include <sys/stat.h>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "daemon/named/named_segments.hpp"

namespace vrampool {
namespace {

// The kernel gives it to no process.
constexpr uid_t no_user = -1;

}  // namespace

// With no look-up: a user who matters here has a segment, or is the caller.
Result<uid_t> NamedSegments::find_owner(const Session& session, const std::string& owner) const {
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

Error NamedSegments::no_such_segment(const Session& session, const std::string& owner,
                                     const Name& name) const {
  const auto namesake = std::ranges::find_if(
      names_, [&](const auto& entry) { return entry.first.second == name.second; });
  const bool own = name.first == session.user.uid;
  std::string advice = own ? "`vrampool segment ls` lists yours."
                           : "Only they can create it. `vrampool status` lists every user's.";
  if (namesake != names_.end()) {
    advice += text(" User {0} has one of that name: give {0} as the `owner` if you mean it.",
                   namesake->second->owner.name);
  }
  return error(Status::not_found, "There is no segment {} of user {}. {}", quote(name.second),
               own ? session.user.name : printable(owner), advice);
}

// As for a file.
Result<> NamedSegments::check_access(const Session& session, const Segment& segment, bool write) {
  const SegmentRecord& record = segment.record;
  const int shift = session.user.uid == record.uid ? 6 : session.is_in_group(record.gid) ? 3 : 0;
  const uint32_t needed = S_IROTH | (write ? S_IWOTH : 0);
  if (session.user.uid == 0 || (record.mode >> shift & needed) == needed) return {};
  return error(Status::denied,
               "Segment {} belongs to {}, and its mode of {:04o} with group {} does not let {} {} "
               "it. Its owner can create it again with a wider mode.",
               quote(record.name), segment.owner.name, record.mode, record.gid, session.user.name,
               write ? "write" : "read");
}

Result<> NamedSegments::remove(const Asker& asker, const std::string& owner,
                               const std::string& name, bool administrator) {
  const Session& session = *asker.session;
  TRY(check_name("segment name", name));
  TRY_VALUE(uid, find_owner(session, owner));
  const auto known = names_.find({uid, name});
  if (known == names_.end()) return no_such_segment(session, owner, {uid, name});
  Segment& segment = *known->second;
  if (uid != session.user.uid && !administrator) {
    return error(Status::denied, "Segment {} belongs to {}. Ask them, or an administrator.",
                 quote(name), segment.owner.name);
  }
  unlink(segment);
  if (auto saved = save(); !saved) {
    segment.record.removed = false;
    names_[segment.name()] = &segment;
    return saved;
  }
  asker.answer(wire::DoneT{});
  return {};
}

Result<std::vector<SegmentSnapshot>> NamedSegments::snapshot_of(const Session& session,
                                                                const std::string& owner) const {
  TRY_VALUE(uid, find_owner(session, owner));
  std::vector<SegmentSnapshot> segments = snapshot();
  std::erase_if(segments, [&](const SegmentSnapshot& each) { return each.uid != uid; });
  return segments;
}

}  // namespace vrampool
