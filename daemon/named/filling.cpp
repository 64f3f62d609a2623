// Laying a segment out, and giving it chunks: on all its devices or none.
#include "base/text.hpp"
#include "daemon/named/fd_store.hpp"
#include "daemon/named/named_segments.hpp"
#include "daemon/system/limits.hpp"

namespace vrampool {
namespace {

constexpr size_t max_dtype_bytes = 32;
// A growth takes this share of the segment at least, so that many small ones need few handles.
constexpr uint64_t spare_share = 8;
constexpr Bytes most_spare = 256_MiB;

Bytes physical_memory() {
  return Bytes{static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))};
}

Result<std::vector<UniqueFd>> create_pinned(Backend& backend, int device,
                                            const std::vector<Bytes>& sizes) {
  std::vector<UniqueFd> fds;
  for (const Bytes size : sizes) {
    TRY_VALUE(handle, backend.create_pinned(device, size));
    TRY_VALUE(fd, backend.export_fd(handle));
    fds.push_back(std::move(fd));
  }
  return fds;
}

}  // namespace

Result<> NamedSegments::lay_out(const Asker& asker, Client& client, Segment& segment,
                                const wire::LayOutNamedT& layout) {
  SegmentRecord& record = segment.record;
  if (!client.holds.at(layout.hold).filling || record.published || segment.growth ||
      !record.chunks.empty()) {
    return error(Status::invalid_argument, "Segment {} has been created already.",
                 quote(record.name));
  }
  std::set<DeviceId> devices;
  Bytes granule;
  for (const std::string& uuid : layout.devices) {
    const auto id = roster_.find_device(uuid);
    if (!id) {
      return error(Status::not_found,
                   "The device {} is not in the pool. `vrampool status` lists those that are.",
                   quote(uuid));
    }
    devices.insert(*id);
    granule = std::max(granule, devices_[number(*id)]->info().granularity);
  }
  if (devices.empty() || devices.size() != layout.devices.size() ||
      Bytes{layout.max_bytes} > max_size || layout.dtype.size() > max_dtype_bytes) {
    return error(Status::invalid_argument,
                 "A segment needs one or more devices, each named once, a maximum of up to {}, and "
                 "a dtype of up to {} bytes.",
                 max_size, max_dtype_bytes);
  }

  std::vector<RawReservation> others;
  for (const auto& [id, other] : segments_) {
    if (id == record.id || other.record.address == 0) continue;
    others.push_back({other.record.address, Bytes{other.record.max_bytes}});
  }
  record.devices = layout.devices;
  record.replicated = layout.replicated;
  record.max_bytes = layout.max_bytes;
  record.host_after = Bytes{layout.host_after}.round_down(granule).count();
  record.granule = granule.count();
  record.address = place_in(window_, Bytes{layout.max_bytes}, std::move(others));
  record.dtype = printable(layout.dtype);
  TRY(save());
  describe(asker, segment, /*filling=*/true);
  return {};
}

Result<> NamedSegments::grow(const Asker& asker, Client& client, Segment& segment,
                             const wire::GrowNamedT& grow) {
  const SegmentRecord& record = segment.record;
  const std::string name = quote(record.name);
  const Hold& hold = client.holds.at(grow.hold);
  TRY(check_not_lost(segment));
  if (!hold.filling) {
    if (!hold.write || !record.published || asker.session->user.uid != record.uid) {
      return error(Status::denied, "Only {} can grow segment {}, having opened it for writing.",
                   segment.owner.name, name);
    }
    if (segment.filler) {
      return error(Status::denied, "{} Try again once that has published.",
                   reason_to_wait(segment));
    }
    if (grow.from_bytes != record.bytes) {
      return error(Status::invalid_argument,
                   "Another process has grown segment {} from {} to {} bytes. Refresh it first.",
                   name, grow.from_bytes, record.bytes);
    }
  }
  if (record.devices.empty() || grow.bytes > record.max_bytes) {
    return error(Status::invalid_argument,
                 "Segment {} cannot have {} bytes: its maximum is {}. Give it a larger max_size "
                 "when it is created.",
                 name, grow.bytes, record.max_bytes);
  }
  if (segment.growth) {
    // An earlier request was given up, and its chunks are still being made.
    const auto retry = [this, asker, grow](Client& again) {
      return on_request(asker, again, grow);
    };
    parked_.push_back({asker, record.id, [](const Segment& each) { return !!each.growth; }, retry});
    note_change();
    return {};
  }

  const Terms& terms = arbiter_.ledger().job(client.job).terms;
  set_terms(segment, terms);
  NamedChunks chunks = plan_growth(segment, Bytes{grow.bytes});
  TRY(check_room(segment, chunks));
  const bool new_filler = !hold.filling;
  TRY(set_filler(client, grow.hold, segment));
  if (chunks.empty()) {
    describe(asker, segment, /*filling=*/true);
    return {};
  }
  Growth& growth = segment.growth.emplace(Growth{asker, std::move(chunks), new_filler});
  for (int32_t index = 0; index < std::ssize(record.devices); ++index) {
    if (bytes_on(growth.chunks, index)) ask_for(segment, index, client.job, Clock::now());
  }
  if (growth.tickets.empty()) make_chunks(segment);
  return {};
}

void NamedSegments::ask_for(Segment& segment, int32_t index, JobId job, TimePoint since,
                            TimePoint not_before) {
  const Ticket ticket = hooks_.new_ticket();
  segment.growth->tickets[ticket] = index;
  tickets_[ticket] = &segment;
  arbiter_.on_request({ticket, segment.account, *device_of(segment, index),
                       bytes_on(segment.growth->chunks, index), /*wait=*/true, job, not_before},
                      since);
}

// With some to spare, where that is free for the taking.
NamedChunks NamedSegments::plan_growth(const Segment& segment, Bytes bytes) const {
  const SegmentRecord& record = segment.record;
  const Bytes held = extent(record);
  if (bytes <= held) return {};
  const Bytes spare = std::min(held / spare_share, most_spare).round_down(Bytes{record.granule});
  const NamedChunks ample =
      plan_chunks(record, std::clamp(held + spare, bytes, Bytes{record.max_bytes}));
  const Ledger& ledger = arbiter_.ledger();
  bool fits = !!check_room(segment, ample);
  for (int32_t index = 0; fits && index < std::ssize(record.devices); ++index) {
    const DeviceId device = *device_of(segment, index);
    fits = bytes_on(ample, index) <=
           std::min(ledger.device(device).free(), ledger.under_user_cap(segment.job, device));
  }
  return fits ? ample : plan_chunks(record, bytes);
}

// The limits that the arbiter does not know: pinned host memory, and the number of chunks.
Result<> NamedSegments::check_room(const Segment& segment, const NamedChunks& chunks) const {
  size_t all = 0;
  size_t own = 0;
  Bytes pinned;
  for (const auto& [id, each] : segments_) {
    const size_t count = each.record.chunks.size() + (each.growth ? each.growth->chunks.size() : 0);
    all += count;
    if (each.owner.uid == segment.owner.uid) own += count;
    pinned += bytes_on(each.record.chunks, in_host_memory);
    if (each.growth) pinned += bytes_on(each.growth->chunks, in_host_memory);
  }
  const Bytes tail = bytes_on(chunks, in_host_memory);
  if (const Bytes limit = policy_.pinned_limit.of(physical_memory()); tail > limit - pinned) {
    return error(Status::out_of_memory,
                 "Out of memory: segment {} cannot get {} of pinned host memory. Segments have {} "
                 "of it, and may have {}. Remove one, or ask an administrator to raise "
                 "pinned_limit.",
                 quote(segment.record.name), tail, pinned, limit);
  }
  static_assert(max_named_chunks_per_user <= max_message_chunks);
  if (!chunks.empty() &&
      (all + chunks.size() > store_capacity() || own + chunks.size() > max_named_chunks_per_user)) {
    return error(Status::out_of_memory,
                 "Segment {} needs {} more chunks, of up to {} each. Named segments have {}, {} of "
                 "them this user's, and may have {} and {}. Ask for less, or remove a segment.",
                 quote(segment.record.name), chunks.size(), max_named_chunk, all, own,
                 store_capacity(), max_named_chunks_per_user);
  }
  return {};
}

bool NamedSegments::carry_out(const Action& action) {
  const auto* grant = std::get_if<action::Grant>(&action);
  const auto* refuse = std::get_if<action::Refuse>(&action);
  if (grant == nullptr && refuse == nullptr) return false;
  const auto entry = tickets_.extract(grant != nullptr ? grant->ticket : refuse->ticket);
  if (!entry) return false;
  // An earlier action of the same decision has ended the growth.
  if (entry.mapped() == nullptr) return true;

  Segment& segment = *entry.mapped();
  Growth& growth = *segment.growth;
  const int32_t index = growth.tickets.extract(entry.key()).mapped();
  if (refuse != nullptr) {
    const Client& client = roster_.client(*growth.asker.session->client);
    const Bytes asked = bytes_on(growth.chunks, index);
    end_growth(segment, hooks_.explain(client, *device_of(segment, index), refuse->cause, asked, {},
                                       segment.record.name));
  } else if (growth.tickets.empty()) {
    make_chunks(segment);
  }
  return true;
}

// While the driver works the growth cannot be ended, and the segment is not dropped.
void NamedSegments::make_chunks(Segment& segment) {
  Growth& growth = *segment.growth;
  std::map<int32_t, std::vector<Bytes>> orders;
  for (const wire::NamedChunk& chunk : growth.chunks) {
    orders[chunk.device()].emplace_back(chunk.size());
  }
  growth.ordered = orders.size();
  for (auto& [device, sizes] : orders) {
    if (growth.made.contains(device)) continue;
    const auto then = [this, &segment, index = device](Result<std::vector<UniqueFd>> fds) {
      segment.growth->made.emplace(index, std::move(fds));
      if (segment.growth->made.size() < segment.growth->ordered) return;
      if (!retry(segment)) finish_growth(segment);
      hooks_.settle();
    };
    PoolDevice& maker = *devices_[number(*device_of(segment, std::max(device, 0)))];
    if (device == in_host_memory) {
      pinner_.run([this, near = maker.ordinal(),
                   tail = std::move(sizes)] { return create_pinned(backend_, near, tail); },
                  then);
    } else {
      maker.create_named(std::move(sizes), then);
    }
  }
}

// Queues again on the devices where the driver had no memory, and keeps what the others have made.
// False if there is none, or no hope.
bool NamedSegments::retry(Segment& segment) {
  Growth& growth = *segment.growth;
  const auto client = growth.asker.session->client;
  if (!client || growth.cancelled || !segment.filler) return false;
  const Duration wait = arbiter_.ledger().job(segment.job).terms.wait;
  std::map<int32_t, TimePoint> retries;
  for (const auto& [index, fds] : growth.made) {
    if (fds) continue;
    if (index == in_host_memory || fds.status() != Status::out_of_memory) return false;
    const auto at =
        devices_[number(*device_of(segment, index))]->retry_at(growth.refusals[index], wait);
    if (!at) return false;
    retries[index] = *at;
  }
  for (const auto& [index, at] : retries) {
    growth.made.erase(index);
    arbiter_.restore_held(segment.account, *device_of(segment, index),
                          bytes_on(segment.record.chunks, index));
    ask_for(segment, index, roster_.client(*client).job, growth.refusals[index].first, at);
  }
  return !retries.empty();
}

void NamedSegments::finish_growth(Segment& segment) {
  const Growth& growth = *segment.growth;
  for (const auto& [index, fds] : growth.made) {
    if (fds) continue;
    const Bytes asked = bytes_on(growth.chunks, index);
    Error failure = fds.error();
    if (index == in_host_memory) {
      failure.message = text(
          "Segment {} cannot get {} of pinned host memory: {}. Leave out host_after, and stripe it "
          "over more GPUs.",
          quote(segment.record.name), asked, failure.message);
    } else if (const auto client = growth.asker.session->client) {
      const DeviceId device = *device_of(segment, index);
      failure.message = hooks_
                            .explain(roster_.client(*client), device, Cause::driver, asked,
                                     failure.message, segment.record.name)
                            .message;
    }
    return end_growth(segment, failure);
  }
  end_growth(segment, add_chunks(segment));
}

// The state file is written last, so it never names a chunk that the store was not given.
Result<> NamedSegments::add_chunks(Segment& segment) {
  SegmentRecord& record = segment.record;
  Growth& growth = *segment.growth;
  const size_t before = record.chunks.size();
  std::vector<UniqueFd*> fresh;
  std::map<int32_t, size_t> taken;
  for (const wire::NamedChunk& chunk : growth.chunks) {
    fresh.push_back(&(*growth.made.at(chunk.device()))[taken[chunk.device()]++]);
    put_in_store({record.id, record.chunks.size()}, *fresh.back());
    record.chunks.push_back(chunk);
  }
  if (auto saved = save(); !saved) {
    for (; record.chunks.size() > before; record.chunks.pop_back()) {
      remove_from_store({record.id, record.chunks.size() - 1});
    }
    return saved;
  }
  for (UniqueFd* fd : fresh) segment.fds.push_back(std::move(*fd));
  growth.made.clear();
  return {};
}

// Undoes all that has not become the segment's, and answers.
void NamedSegments::end_growth(Segment& segment, const Result<>& outcome) {
  Growth growth = std::move(*segment.growth);
  segment.growth.reset();
  for (const auto& [ticket, index] : growth.tickets) {
    if (arbiter_.cancel(ticket, Clock::now())) {
      tickets_.erase(ticket);
    } else {
      tickets_[ticket] = nullptr;
    }
  }
  for (auto& [index, fds] : growth.made) {
    if (fds) release(segment, index, std::move(*fds), bytes_on(growth.chunks, index));
  }
  charge_chunks(segment);
  note_change();
  if (outcome) return describe(growth.asker, segment, /*filling=*/true);

  growth.asker.answer(outcome.error());
  // A growth that fails changes nothing, so it must not keep other writers out.
  if (segment.filler && growth.new_filler) {
    Client& client = roster_.client(segment.filler->first);
    end_fill(client, segment.filler->second, segment);
    (void)roster_.write_lease(client);
  }
}

void NamedSegments::cancel(const Session& session, std::optional<RequestId> request) {
  const Error cancelled{Status::interrupted, "The request was cancelled."};
  const auto is_meant = [&](const Asker& asker) {
    return asker.session.get() == &session && request.value_or(asker.request) == asker.request;
  };
  parked_.remove_if([&](const Parked& parked) {
    if (is_meant(parked.asker)) parked.asker.answer(cancelled);
    return is_meant(parked.asker);
  });
  for (auto& [id, segment] : segments_) {
    if (!segment.growth || !is_meant(segment.growth->asker)) continue;
    segment.growth->cancelled = true;
    if (!segment.growth->tickets.empty()) end_growth(segment, cancelled);
  }
}

}  // namespace vrampool
