#include "daemon/named/opening.hpp"

#include <sys/stat.h>

#include <random>

#include "base/text.hpp"
#include "daemon/system/limits.hpp"

namespace vrampool {
namespace {

TimePoint deadline_of(const wire::OpenNamedT& open, TimePoint now) {
  if (open.wait_ms < 0) return TimePoint::max();
  return now + 1ms * std::min(open.wait_ms, max_keep / 1ms);
}

bool is_being_filled(const NamedSegment& segment) {
  return !segment.record.published && !segment.record.removed;
}

}  // namespace

Opening::Opening(Scheduler& scheduler, Dispatcher& dispatcher, Roster& roster, Catalog& catalog,
                 Quotas& quotas, Attachments& attachments, Waits& waits)
    : scheduler_(scheduler),
      roster_(roster),
      catalog_(catalog),
      quotas_(quotas),
      attachments_(attachments),
      waits_(waits) {
  dispatcher.add(this, &Opening::open_own);
  dispatcher.add(this, &Opening::open_of);
  dispatcher.add(this, &Opening::remove_own, Cost::growing);
  dispatcher.add(this, &Opening::remove_of, Cost::growing);
}

Result<> Opening::open_own(const Reply& reply, const wire::OpenNamedT& request) {
  return open(reply, {}, request, deadline_of(request, scheduler_.now()));
}

Result<> Opening::open_of(const Reply& reply, const wire::OpenNamedOfT& request) {
  if (!request.open) return error(Status::protocol, "The request names no segment.");
  return open(reply, request.owner, *request.open, deadline_of(*request.open, scheduler_.now()));
}

Result<> Opening::open(const Reply& reply, const std::string& owner, const wire::OpenNamedT& open,
                       TimePoint deadline) {
  const Session& session = reply.session();
  TRY_VALUE(client, roster_.client_of(session));
  TRY(check_name("segment name", open.name));
  if (client->attachments.contains(open.hold)) {
    return error(Status::invalid_argument, "Attachment id {} is in use.", open.hold);
  }
  if (client->attachments.size() >= max_attachments_per_client) {
    return error(Status::denied,
                 "This process has {} segments open, which is the limit. Close some.",
                 client->attachments.size());
  }
  TRY_VALUE(uid, catalog_.find_owner(session, owner));
  const bool may_create = open.create && uid == session.user.uid;
  NamedSegment* known = catalog_.find(uid, open.name);
  const bool creates = known == nullptr;
  if (creates && !may_create) return catalog_.no_such_segment(session, owner, uid, open.name);
  if (!creates) TRY(known->check_access(session, open.write));
  if (!creates && is_being_filled(*known)) {
    if (scheduler_.now() >= deadline) {
      return error(Status::not_found, "{} Allow it more than {} with the option `wait`.",
                   waits_.reason(*known), Duration{1ms * open.wait_ms});
    }
    const auto retry = [=, this] { return this->open(reply, owner, open, deadline); };
    waits_.add({reply, known->record.id, is_being_filled, retry, deadline, may_create});
    return {};
  }
  if (!creates && open.write) TRY(catalog_.keep_as_data(*known));
  TRY_VALUE(segment, creates ? create(session, open) : known);
  TRY(attachments_.attach({*client, open.hold, *segment}, open.write, creates));
  reply.send(segment->describe(/*filling=*/creates));
  return {};
}

// Takes the name, for a segment that has no layout and no memory yet.
Result<NamedSegment*> Opening::create(const Session& session, const wire::OpenNamedT& open) {
  const User& user = session.user;
  const gid_t group = open.gid < 0 ? session.gid : static_cast<gid_t>(open.gid);
  if (user.uid != 0 && !session.is_in_group(group)) {
    return error(Status::denied, "{} is not in group {}. Give the segment one that `id` lists.",
                 user.name, group);
  }
  TRY(quotas_.make_room(user.uid, open.name, {.segments = 1}));
  SegmentRecord record;
  // Not counted up: leases may name segments of a state file that is gone.
  std::random_device random;
  record.id = std::uniform_int_distribution<uint64_t>{}(random);
  record.name = open.name;
  record.uid = user.uid;
  record.gid = group;
  record.mode = open.mode & ACCESSPERMS;
  record.keep_ms = std::clamp<int64_t>(open.keep_ms, -1, max_keep / 1ms);
  record.reloadable = open.reloadable && !open.write && record.keep_ms >= 0;
  return &catalog_.add(std::move(record), user);
}

Result<> Opening::remove_own(const Reply& reply, const wire::RemoveNamedT& request) {
  return remove_of(reply, {.name = request.name});
}

Result<> Opening::remove_of(const Reply& reply, const wire::RemoveNamedOfT& request) {
  const Session& session = reply.session();
  TRY(check_name("segment name", request.name));
  TRY_VALUE(uid, catalog_.find_owner(session, request.owner));
  NamedSegment* segment = catalog_.find(uid, request.name);
  if (segment == nullptr)
    return catalog_.no_such_segment(session, request.owner, uid, request.name);
  if (uid != session.user.uid && !roster_.is_administrator(session)) {
    return error(Status::denied, "Segment {} belongs to {}. Ask them, or an administrator.",
                 quote(request.name), segment->owner.name);
  }
  TRY(catalog_.unlink_and_save(*segment));
  reply.send(wire::DoneT{});
  return {};
}

}  // namespace vrampool
