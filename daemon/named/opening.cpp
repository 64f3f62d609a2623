// Getting or creating a segment, waiting for its filler, and publishing it.
#include <fcntl.h>
#include <sys/stat.h>

#include <random>

#include "base/text.hpp"
#include "daemon/named/named_segments.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

TimePoint deadline_of(const wire::OpenNamedT& open) {
  if (open.wait_ms < 0) return TimePoint::max();
  return Clock::now() + 1ms * std::min(open.wait_ms, max_keep / 1ms);
}

// Of a request that is about a hold which exists.
std::optional<uint64_t> hold_of(const Message& request) {
  if (const auto* body = request.as<wire::LayOutNamedT>()) return body->hold;
  if (const auto* body = request.as<wire::GrowNamedT>()) return body->hold;
  if (const auto* body = request.as<wire::PublishNamedT>()) return body->hold;
  if (const auto* body = request.as<wire::GetNamedT>()) return body->hold;
  if (const auto* body = request.as<wire::FetchNamedT>()) return body->hold;
  if (const auto* body = request.as<wire::AbandonNamedT>()) return body->hold;
  return std::nullopt;
}

}  // namespace

bool NamedSegments::serves(const Message& request) {
  return request.as<wire::OpenNamedT>() != nullptr || request.as<wire::OpenNamedOfT>() != nullptr ||
         hold_of(request);
}

Result<> NamedSegments::on_request(const Asker& asker, Client& client, const Message& request) {
  if (const auto* body = request.as<wire::OpenNamedT>()) {
    return open(asker, client, {}, *body, deadline_of(*body));
  }
  if (const auto* body = request.as<wire::OpenNamedOfT>()) {
    if (!body->open) return error(Status::protocol, "The request names no segment.");
    return open(asker, client, body->owner, *body->open, deadline_of(*body->open));
  }
  const auto hold = client.holds.find(hold_of(request).value_or(0));
  if (hold == client.holds.end()) {
    return error(
        Status::not_found,
        "The daemon has no record of this segment, which was lost with an earlier daemon's "
        "state. What is mapped stays valid. Create the segment again.");
  }
  Segment& segment = segments_.at(hold->second.segment);
  if (const auto* body = request.as<wire::FetchNamedT>()) return fetch(asker, segment, *body);
  if (const auto* body = request.as<wire::LayOutNamedT>()) {
    return lay_out(asker, client, segment, *body);
  }
  if (const auto* body = request.as<wire::GrowNamedT>()) return grow(asker, client, segment, *body);
  if (const auto* body = request.as<wire::PublishNamedT>()) {
    return publish(asker, client, segment, *body);
  }
  if (request.as<wire::AbandonNamedT>() != nullptr) {
    end_fill(client, hold->first, segment);
    (void)roster_.write_lease(client);
    asker.answer(wire::DoneT{});
  } else {
    describe(asker, segment, hold->second.filling);
  }
  return {};
}

Result<> NamedSegments::open(const Asker& asker, Client& client, const std::string& owner,
                             const wire::OpenNamedT& open, TimePoint deadline) {
  TRY(check_name("segment name", open.name));
  if (client.holds.contains(open.hold)) {
    return error(Status::invalid_argument, "Hold id {} is in use.", open.hold);
  }
  if (client.holds.size() >= max_holds_per_client) {
    return error(Status::denied,
                 "This process has {} segments open, which is the limit. Close some.",
                 client.holds.size());
  }
  const Session& session = *asker.session;
  TRY_VALUE(uid, find_owner(session, owner));
  const bool may_create = open.create && uid == session.user.uid;
  const auto known = names_.find({uid, open.name});
  const bool creates = known == names_.end();
  if (creates && !may_create) return no_such_segment(session, owner, {uid, open.name});
  TRY_VALUE(segment, creates ? claim(session, open) : known->second);
  if (!creates) TRY(check_access(session, *segment, open.write));
  if (!creates && !segment->record.published) {
    if (Clock::now() >= deadline) {
      return error(Status::not_found, "{} Allow it more than {} with the option `wait`.",
                   reason_to_wait(*segment), Duration{1ms * open.wait_ms});
    }
    const auto retry = [=, this](Client& again) {
      return this->open(asker, again, owner, open, deadline);
    };
    const auto is_filling = [](const Segment& each) {
      return !each.record.published && !each.record.removed;
    };
    parked_.push_back({asker, segment->record.id, is_filling, retry, deadline, may_create});
    note_change();
    return {};
  }

  client.holds[open.hold] = {segment->record.id, open.write};
  segment->holds.emplace(client.id, open.hold);
  note_change();
  // The lease comes first: a daemon that is killed after this leaves the segment held.
  auto recorded = creates ? set_filler(client, open.hold, *segment) : roster_.write_lease(client);
  if (recorded && creates) recorded = save();
  if (!recorded) {
    close(client, open.hold);
    return recorded;
  }
  describe(asker, *segment, creates);
  return {};
}

// Takes the name, for a segment that has no layout and no memory yet.
Result<NamedSegments::Segment*> NamedSegments::claim(const Session& session,
                                                     const wire::OpenNamedT& open) {
  const User& user = session.user;
  const size_t own = std::ranges::count_if(
      segments_, [&](const auto& entry) { return entry.second.owner.uid == user.uid; });
  if (own >= max_named_segments_per_user || segments_.size() >= max_named_segments) {
    return error(Status::denied,
                 "The pool has {} named segments, {} of them this user's, and takes {} and {}. "
                 "Remove some with `vrampool segment rm`.",
                 segments_.size(), own, max_named_segments, max_named_segments_per_user);
  }
  const gid_t group = open.gid < 0 ? session.gid : static_cast<gid_t>(open.gid);
  if (user.uid != 0 && !session.is_in_group(group)) {
    return error(Status::denied, "{} is not in group {}. Give the segment one that `id` lists.",
                 user.name, group);
  }
  SegmentRecord record;
  // Not counted up: leases may name segments of a state file that is gone.
  std::random_device random;
  record.id = std::uniform_int_distribution<uint64_t>{}(random);
  record.name = open.name;
  record.uid = user.uid;
  record.gid = group;
  record.mode = open.mode & ACCESSPERMS;
  record.keep_ms = std::clamp<int64_t>(open.keep_ms, -1, max_keep / 1ms);
  return &add(std::move(record), user);
}

Result<> NamedSegments::publish(const Asker& asker, Client& client, Segment& segment,
                                const wire::PublishNamedT& publish) {
  SegmentRecord& record = segment.record;
  if (!client.holds.at(publish.hold).filling) {
    // It has published already, and the reply was lost. Or it has not grown the segment.
    if (!record.published || publish.bytes > record.bytes) {
      return error(Status::denied, "This process is not filling segment {}.", quote(record.name));
    }
    describe(asker, segment, /*filling=*/false);
    return {};
  }
  if (record.devices.empty() || segment.growth || publish.bytes < record.bytes ||
      publish.bytes > std::min(extent(record).count(), record.max_bytes) ||
      publish.shape.size() > max_dimensions) {
    return error(Status::invalid_argument,
                 "Segment {} cannot be published with {} bytes in {} dimensions: it has {} "
                 "published, and memory for {}. Create or grow it first.",
                 quote(record.name), publish.bytes, publish.shape.size(), record.bytes,
                 extent(record).count());
  }
  const SegmentRecord before = record;
  if (!std::exchange(record.published, true)) record.first_bytes = publish.bytes;
  record.bytes = publish.bytes;
  record.shape = publish.shape;
  if (auto saved = save(); !saved) {
    record = before;
    return saved;
  }
  if (!before.published && !segment.lost) {
    log_info("Segment {} of {} is published, with {}.", quote(record.name), segment.owner.name,
             Bytes{record.bytes});
  }
  end_fill(client, publish.hold, segment);
  (void)roster_.write_lease(client);
  describe(asker, segment, /*filling=*/false);
  return {};
}

Result<> NamedSegments::check_not_lost(const Segment& segment) {
  if (!segment.lost) return {};
  return error(Status::not_found,
               "Segment {} was lost when the daemon was replaced: only a restart under systemd "
               "keeps segments. What is mapped stays valid. Create the segment again.",
               quote(segment.record.name));
}

// Copies of the first export. Whether an imported handle can be exported again is undocumented.
Result<> NamedSegments::fetch(const Asker& asker, const Segment& segment,
                              const wire::FetchNamedT& fetch) {
  TRY(check_not_lost(segment));
  Message reply{wire::GrantedT{}};
  for (const uint32_t index : fetch.chunks) {
    if (index >= segment.fds.size() || fetch.chunks.size() > max_message_fds) {
      return error(Status::invalid_argument, "Ask for up to {} of the segment's {} chunks.",
                   max_message_fds, segment.fds.size());
    }
    if (!reply.fds.emplace_back(fcntl(segment.fds[index].get(), F_DUPFD_CLOEXEC, 0))) {
      return os_error(errno, "The daemon cannot pass on a chunk");
    }
  }
  asker.answer(std::move(reply));
  return {};
}

void NamedSegments::describe(const Asker& asker, const Segment& segment, bool filling) {
  wire::NamedT named;
  named.segment = std::make_unique<SegmentRecord>(segment.record);
  named.filling = filling;
  named.lost = segment.lost;
  asker.answer(std::move(named));
}

std::string NamedSegments::reason_to_wait(const Segment& segment) const {
  if (!segment.filler) return text("Segment {} is being made.", quote(segment.record.name));
  const Client& filler = roster_.client(segment.filler->first);
  return text("Segment {} is being filled by pid {}, of job {}.", quote(segment.record.name),
              filler.pid, quote(roster_.job(filler.job).name));
}

// In order of arrival, so the one that has waited longest takes over from a filler that has gone.
// Those that cannot create come last, and so find its successor and not a free name.
void NamedSegments::serve_parked(TimePoint now) {
  parked_.sort([](const Parked& a, const Parked& b) { return a.creates && !b.creates; });
  for (auto parked = parked_.begin(); parked != parked_.end();) {
    const auto entry = segments_.find(parked->segment);
    Session& session = *parked->asker.session;
    if (entry == segments_.end() || now >= parked->deadline || !parked->blocks(entry->second)) {
      const Result<> handled = parked->retry(roster_.client(*session.client));
      if (!handled) parked->asker.answer(handled.error());
      parked = parked_.erase(parked);
      continue;
    }
    // A client that hears nothing takes the daemon for dead.
    if (now >= parked->told_at + 1s) {
      parked->told_at = now;
      Message queued{wire::QueuedT{.reason = reason_to_wait(entry->second)}};
      queued.request = parked->asker.request;
      session.send_if_possible(std::move(queued));
    }
    due_ = std::min({due_, parked->deadline, parked->told_at + 1s});
    ++parked;
  }
}

}  // namespace vrampool
