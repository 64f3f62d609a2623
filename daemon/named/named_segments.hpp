// The named segments: who may open, fill and grow them, and how long they last.
// docs/segments.md gives the rules in words.
//
// Each has an account of its own on the ledger, under its owner's uid, so that its growth reclaims,
// waits and is capped like a job's. Clients' holds are recorded in their leases, the segments in
// the state file, and the chunks' fds in systemd's store.
#pragma once

#include <filesystem>
#include <list>

#include "daemon/jobs/roster.hpp"
#include "daemon/named/layout.hpp"

namespace vrampool {

// All of it runs on the event loop.
class NamedSegments {
 public:
  // What it needs of the server.
  struct Hooks {
    std::function<Ticket()> new_ticket;
    // Gives the out-of-memory error for a client's growth of a segment.
    std::function<Error(const Client&, DeviceId, Cause, Bytes asked, const std::string& detail,
                        const std::string& segment)>
        explain;
    // The state has changed outside any of the server's calls.
    std::function<void()> settle;
  };

  // A GrowNamed that needs chunks. It waits for all its devices' bytes, and then makes the chunks.
  struct Growth {
    Asker asker;
    NamedChunks chunks;
    // The hold became the filler by this request.
    bool new_filler = false;
    TimePoint told_at = TimePoint::min();
    // Too late to stop the driver, but not too late to spare it a second try.
    bool cancelled = false;
    std::map<int32_t, Refusals> refusals;
    // The arbiter has yet to answer these. Each is of a device, by the segment's index.
    std::map<Ticket, int32_t> tickets;
    // What the workers have answered, out of `ordered`.
    std::map<int32_t, Result<std::vector<UniqueFd>>> made;
    size_t ordered = 0;
  };

  NamedSegments(EventLoop& loop, Backend& backend, Arbiter& arbiter, Roster& roster,
                const PoolDevices& devices, const PoolPolicy& policy,
                std::filesystem::path state_file, Hooks hooks);

  // Takes over the last daemon's segments, after the roster has taken over its clients.
  void restore(const RawReservation& window);

  // ---- Messages. A handler that succeeds has answered, or will.

  static bool serves(const Message& request);
  Result<> on_request(const Asker& asker, Client& client, const Message& request);
  // An `owner` is a user's name or uid. If it is empty, it is the caller.
  Result<> remove(const Asker& asker, const std::string& owner, const std::string& name,
                  bool administrator);
  void close(Client& client, uint64_t hold);
  // One request of the connection's, or all.
  void cancel(const Session& session, std::optional<RequestId> request = {});

  // ---- Other events

  // The client has come back with just these holds, or has ended.
  void keep_only(Client& client, const std::set<uint64_t>& holds);
  // The client has lost its connection.
  void review(const Client& client);
  // False if the action is not about a named segment.
  bool carry_out(const Action& action);
  // Ends the segments whose time has come, and serves those who wait for a filler.
  void settle(TimePoint now);

  // ---- Questions

  // When settle() next has work.
  TimePoint due() const { return due_; }
  bool is_due(TimePoint now) const { return now >= due_; }
  bool waits_for_memory() const { return !tickets_.empty(); }
  Growth& growth_of(Ticket ticket) { return *tickets_.at(ticket)->growth; }
  std::set<uid_t> owners() const;
  // After a change to the policy or to what is known of the users.
  void update_owners();
  void save_or_warn() const;

  // "segment 'x' of alice"
  std::string name_of(JobId account) const;
  std::vector<SegmentSnapshot> snapshot() const;
  Result<std::vector<SegmentSnapshot>> snapshot_of(const Session& session,
                                                   const std::string& owner) const;

 private:
  using HoldKey = std::pair<ClientId, uint64_t>;
  using Name = std::pair<uid_t, std::string>;

  struct Segment {
    SegmentRecord record;
    User owner;
    JobId job{};
    ClientId account{};
    // One for each chunk, unless they were lost with an earlier daemon.
    std::vector<UniqueFd> fds;
    bool lost = false;
    bool leaving = false;
    std::set<HoldKey> holds;
    std::optional<HoldKey> filler;
    std::optional<Growth> growth;

    Name name() const { return {record.uid, record.name}; }
  };

  // A request that cannot be served until a segment changes.
  struct Parked {
    Asker asker;
    uint64_t segment = 0;
    std::function<bool(const Segment&)> blocks;
    std::function<Result<>(Client&)> retry;
    TimePoint deadline = TimePoint::max();
    bool creates = false;
    TimePoint told_at = TimePoint::min();
  };

  // names.cpp
  Result<uid_t> find_owner(const Session& session, const std::string& owner) const;
  Error no_such_segment(const Session& session, const std::string& owner, const Name& name) const;
  static Result<> check_access(const Session& session, const Segment& segment, bool write);

  // opening.cpp
  Result<> open(const Asker& asker, Client& client, const std::string& owner,
                const wire::OpenNamedT& open, TimePoint deadline);
  Result<Segment*> claim(const Session& session, const wire::OpenNamedT& open);
  Result<> publish(const Asker& asker, Client& client, Segment& segment,
                   const wire::PublishNamedT& publish);
  static Result<> fetch(const Asker& asker, const Segment& segment, const wire::FetchNamedT& fetch);
  static Result<> check_not_lost(const Segment& segment);
  static void describe(const Asker& asker, const Segment& segment, bool filling);
  void serve_parked(TimePoint now);
  std::string reason_to_wait(const Segment& segment) const;

  // growing.cpp
  Result<> lay_out(const Asker& asker, Client& client, Segment& segment,
                   const wire::LayOutNamedT& layout);
  Result<> grow(const Asker& asker, Client& client, Segment& segment, const wire::GrowNamedT& grow);
  NamedChunks plan_growth(const Segment& segment, Bytes bytes) const;
  Result<> check_room(const Segment& segment, const NamedChunks& chunks) const;
  void ask_for(Segment& segment, int32_t index, JobId job, TimePoint since,
               TimePoint not_before = {});
  bool retry(Segment& segment);
  void make_chunks(Segment& segment);
  void finish_growth(Segment& segment);
  Result<> add_chunks(Segment& segment);
  void end_growth(Segment& segment, const Result<>& outcome);

  // lifetime.cpp
  Segment& add(SegmentRecord record, User owner);
  void set_terms(const Segment& segment, const Terms& of_asker);
  Result<> set_filler(Client& client, uint64_t hold, Segment& segment);
  void end_fill(Client& client, uint64_t hold, Segment& segment);
  void let_go(Client& client, uint64_t hold);
  void unlink(Segment& segment);
  static TimePoint end_of(const Segment& segment);
  bool is_leaving(const Segment& segment) const;
  void drop(Segment& segment);
  void release(const Segment& segment, int32_t device, std::vector<UniqueFd> fds, Bytes size);
  void charge_chunks(const Segment& segment);
  std::optional<DeviceId> device_of(const Segment& segment, int32_t index) const;
  Result<> save() const;
  void note_change() { due_ = TimePoint::min(); }

  Backend& backend_;
  Arbiter& arbiter_;
  Roster& roster_;
  const PoolDevices& devices_;
  const PoolPolicy& policy_;
  const std::filesystem::path state_file_;
  const Hooks hooks_;
  RawReservation window_{};

  std::map<uint64_t, Segment> segments_;
  // Those that are not removed.
  std::map<Name, Segment*> names_;
  std::map<Ticket, Segment*> tickets_;
  std::list<Parked> parked_;
  TimePoint due_ = TimePoint::max();
  // Pinning host memory is slow, and must not hold up a GPU's worker.
  Worker pinner_;
};

}  // namespace vrampool
