#include "daemon/named/filling.hpp"

#include "base/text.hpp"
#include "daemon/named/fd_store.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

constexpr size_t max_dtype_bytes = 32;
// A growth takes this share of the segment at least, so that many small ones need few handles.
constexpr uint64_t spare_share = 8;
constexpr Bytes most_spare = 256_MiB;

}  // namespace

Filling::Filling(Dispatcher& dispatcher, const Ledger& ledger, Roster& roster, Chunks& chunks,
                 Grants& grants, Catalog& catalog, Quotas& quotas, Attachments& attachments,
                 Waits& waits, Explainer& explainer, RawReservation window)
    : ledger_(ledger),
      roster_(roster),
      devices_(roster.devices()),
      chunks_(chunks),
      grants_(grants),
      catalog_(catalog),
      quotas_(quotas),
      attachments_(attachments),
      waits_(waits),
      explainer_(explainer),
      window_(window) {
  dispatcher.add(this, &Filling::lay_out);
  dispatcher.add(this, &Filling::grow);
  dispatcher.add(this, &Filling::publish);
}

Result<> Filling::lay_out(const Reply& reply, const wire::LayOutNamedT& layout) {
  TRY_VALUE(attached, attachments_.find(reply.session(), layout.hold));
  NamedSegment& segment = attached.segment;
  SegmentRecord& record = segment.record;
  if (!attached.attachment().filling || record.published || segment.growth ||
      !record.chunks.empty()) {
    return error(Status::invalid_argument, "Segment {} has been created already.",
                 quote(record.name));
  }
  std::set<DeviceId> devices;
  Bytes granule;
  for (const std::string& uuid : layout.devices) {
    const auto id = devices_.find(uuid);
    if (!id) {
      return error(Status::not_found,
                   "The device {} is not in the pool. `vrampool status` lists those that are.",
                   quote(uuid));
    }
    devices.insert(*id);
    granule = std::max(granule, devices_[*id].granularity);
  }
  if (devices.empty() || devices.size() != layout.devices.size() ||
      Bytes{layout.max_bytes} > max_size || layout.dtype.size() > max_dtype_bytes) {
    return error(Status::invalid_argument,
                 "A segment needs one or more devices, each named once, a maximum of up to {}, and "
                 "a dtype of up to {} bytes.",
                 max_size, max_dtype_bytes);
  }

  std::vector<RawReservation> others;
  for (const auto& [id, other] : catalog_.segments()) {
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
  TRY(catalog_.save());
  reply.send(segment.describe(/*filling=*/true));
  return {};
}

Result<> Filling::grow(const Reply& reply, const wire::GrowNamedT& grow) {
  TRY_VALUE(attached, attachments_.find(reply.session(), grow.hold));
  NamedSegment& segment = attached.segment;
  TRY(check_growth(reply.session(), attached, grow));
  if (segment.growth) {
    // An earlier request was given up, and its chunks are still being made.
    const auto is_growing = [](const NamedSegment& each) { return each.growth.has_value(); };
    waits_.add(
        {reply, segment.record.id, is_growing, [=, this] { return this->grow(reply, grow); }});
    return {};
  }

  catalog_.set_terms(segment, ledger_.job(attached.client.job).terms);
  NamedChunks chunks = plan_growth(segment, Bytes{grow.bytes});
  TRY(quotas_.make_room(segment.record.uid, segment.record.name, Footprint::of(chunks)));
  const bool new_filler = !attached.attachment().filling;
  TRY(attachments_.begin_fill(attached));
  if (chunks.empty()) {
    reply.send(segment.describe(/*filling=*/true));
    return {};
  }
  const auto then = [this, reply, &segment, new_filler](const Outcome& outcome) {
    end_growth(reply, segment, new_filler, outcome);
  };
  TRY_VALUE(
      order,
      grants_.place({.reply = reply,
                     .owner = segment.account,
                     .batches = segment.batches_of(chunks, segment.record.chunks.size(), devices_),
                     .on_behalf_of = attached.client.id,
                     .then = then}));
  segment.growth = {order, std::move(chunks)};
  return {};
}

Result<> Filling::check_growth(const Session& session, const Attached& attached,
                               const wire::GrowNamedT& grow) const {
  const NamedSegment& segment = attached.segment;
  const SegmentRecord& record = segment.record;
  const Attachment& attachment = attached.attachment();
  const std::string name = quote(record.name);
  TRY(segment.check_not_lost());
  if (!attachment.filling) {
    if (!attachment.write || !record.published || session.user.uid != record.uid) {
      return error(Status::denied, "Only {} can grow segment {}, having opened it for writing.",
                   segment.owner.name, name);
    }
    if (segment.filler) {
      return error(Status::denied, "{} Try again once that has published.", waits_.reason(segment));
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
  return {};
}

// With some to spare, where that is free for the taking.
NamedChunks Filling::plan_growth(const NamedSegment& segment, Bytes bytes) const {
  const SegmentRecord& record = segment.record;
  const Bytes held = extent(record);
  if (bytes <= held) return {};
  const Bytes spare = std::min(held / spare_share, most_spare).round_down(Bytes{record.granule});
  NamedChunks ample = plan_chunks(record, std::clamp(held + spare, bytes, Bytes{record.max_bytes}));
  const auto is_free = [&](const Batch& batch) {
    return batch.kind == ChunkKind::pinned ||
           batch.bytes() <= std::min(ledger_.device(batch.device).free(),
                                     ledger_.under_user_cap(segment.job, batch.device));
  };
  if (quotas_.have_room(record.uid, Footprint::of(ample)) &&
      std::ranges::all_of(segment.batches_of(ample, 0, devices_), is_free)) {
    return ample;
  }
  return plan_chunks(record, bytes);
}

void Filling::end_growth(const Reply& reply, NamedSegment& segment, bool new_filler,
                         const Outcome& outcome) {
  const NamedChunks chunks = std::exchange(segment.growth, std::nullopt)->chunks;
  catalog_.changed = true;
  const Result<> grown = std::holds_alternative<outcome::Granted>(outcome)
                             ? record_chunks(segment, chunks)
                             : explain(reply.session(), segment, outcome);
  if (grown) return reply.send(segment.describe(/*filling=*/true));

  reply.send(grown.error());
  // A growth that fails changes nothing, so it must not keep other writers out.
  if (segment.filler && new_filler) {
    attachments_.end_fill({roster_.client(segment.filler->first), segment.filler->second, segment});
  }
}

// The state file is written last, so it never names a chunk that the store was not given.
Result<> Filling::record_chunks(NamedSegment& segment, const NamedChunks& chunks) {
  SegmentRecord& record = segment.record;
  const size_t first = record.chunks.size();
  for (const wire::NamedChunk& chunk : chunks) {
    const size_t index = record.chunks.size();
    const DeviceId device = *segment.device_of(chunk, devices_);
    put_in_store({record.id, index}, chunks_.find(segment.account, device, ChunkId{index})->fd);
    record.chunks.push_back(chunk);
  }
  auto saved = catalog_.save();
  if (saved) return saved;
  for (; record.chunks.size() > first; record.chunks.pop_back()) {
    remove_from_store({record.id, record.chunks.size() - 1});
  }
  for (const Batch& batch : segment.batches_of(chunks, first, devices_)) {
    chunks_.release(segment.account, batch);
  }
  return saved;
}

// A client that has lost its connection has withdrawn its order, and gets no refusal.
Error Filling::explain(const Session& session, const NamedSegment& segment,
                       const Outcome& outcome) {
  const auto refuse = [&](const Batch& batch, Cause cause, const std::string& detail) {
    return explainer_.refuse({.client = session.client.value(),
                              .device = batch.device,
                              .cause = cause,
                              .asked = batch.bytes(),
                              .detail = detail,
                              .segment = segment.record.name});
  };
  if (const auto* refused = std::get_if<outcome::Refused>(&outcome)) {
    return refuse(refused->batch, refused->cause, {});
  }
  const auto* not_made = std::get_if<outcome::NotMade>(&outcome);
  if (not_made == nullptr) return std::get<Error>(outcome);
  const auto& [batch, failure] = *not_made;
  if (batch.kind != ChunkKind::pinned) {
    return {failure.status, refuse(batch, Cause::driver, failure.message).message};
  }
  return error(failure.status,
               "Segment {} cannot get {} of pinned host memory: {}. Leave out host_after, and "
               "stripe it over more GPUs.",
               quote(segment.record.name), batch.bytes(), failure.message);
}

Result<> Filling::publish(const Reply& reply, const wire::PublishNamedT& publish) {
  TRY_VALUE(attached, attachments_.find(reply.session(), publish.hold));
  NamedSegment& segment = attached.segment;
  SegmentRecord& record = segment.record;
  if (!attached.attachment().filling) {
    // It has published already, and the reply was lost. Or it has not grown the segment.
    if (!record.published || publish.bytes > record.bytes) {
      return error(Status::denied, "This process is not filling segment {}.", quote(record.name));
    }
    reply.send(segment.describe(/*filling=*/false));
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
  if (auto saved = catalog_.save(); !saved) {
    record = before;
    return saved;
  }
  if (!before.published && !segment.lost) {
    log_info("Segment {} of {} is published, with {}.", quote(record.name), segment.owner.name,
             Bytes{record.bytes});
  }
  attachments_.end_fill(attached);
  reply.send(segment.describe(/*filling=*/false));
  return {};
}

}  // namespace vrampool
