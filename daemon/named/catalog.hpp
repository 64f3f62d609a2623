// The named segments, their names and their accounts, and the file that records them.
#pragma once

#include <deque>

#include "daemon/jobs/roster.hpp"
#include "daemon/named/named_segment.hpp"
#include "daemon/system/state_folder.hpp"

namespace vrampool {

class Catalog {
 public:
  Catalog(Arbiter& arbiter, Roster& roster, const PoolPolicy& policy, StateFolder& state);

  // By id.
  std::map<uint64_t, NamedSegment>& segments() { return segments_; }
  const std::map<uint64_t, NamedSegment>& segments() const { return segments_; }
  // Null if there is none, or it is removed.
  NamedSegment* find(uid_t owner, const std::string& name) const;
  // `owner` is a user's name or uid. If it is empty, it is the caller.
  Result<uid_t> find_owner(const Session& session, const std::string& owner) const;
  // `owner` is as the caller gave it.
  Error no_such_segment(const Session& session, const std::string& owner, uid_t uid,
                        const std::string& name) const;
  std::set<uid_t> owners() const;
  // The longest unused first.
  std::vector<NamedSegment*> cached();
  uint64_t drops() const { return drops_; }

  NamedSegment& add(SegmentRecord record, User owner);
  // Frees its name. It lasts until its attachments have ended.
  void unlink(NamedSegment& segment);
  // The same, unless that cannot be recorded.
  Result<> unlink_and_save(NamedSegment& segment);
  // Unlinks a cached one. `why` is a clause for the log.
  void drop(NamedSegment& segment, const std::string& why);
  // It may come to hold what no loader would put there, and so is never dropped.
  Result<> keep_as_data(NamedSegment& segment);
  // Takes it out of the catalog. Its account is left to the caller.
  NamedSegment extract(NamedSegment& segment);

  // The owner's caps, and the priority and the wait of the job that grows the segment.
  void set_terms(const NamedSegment& segment, const Terms& of_job);
  // After a change to the policy or to what is known of the users.
  void update_owners();

  Result<> save() const;
  void save_or_warn() const;

  // Set after anything that may end a segment, or a wait for one. Lifetimes clears it.
  bool changed = false;

 private:
  Arbiter& arbiter_;
  Roster& roster_;
  const PoolPolicy& policy_;
  const std::filesystem::path file_;
  std::map<uint64_t, NamedSegment> segments_;
  std::map<std::pair<uid_t, std::string>, NamedSegment*> names_;
  uint64_t drops_ = 0;
  // The latest, for those who then miss them.
  std::deque<std::pair<uid_t, std::string>> dropped_;
};

}  // namespace vrampool
