#include "daemon/memory/chunks.hpp"

namespace vrampool {
namespace {

Result<std::vector<UniqueFd>> create_pinned(Backend& backend, int near, const Batch& batch) {
  std::vector<UniqueFd> fds;
  for (const SizedChunk& chunk : batch.chunks) {
    TRY_VALUE(handle, backend.create_pinned(near, chunk.size));
    TRY_VALUE(fd, backend.export_fd(handle));
    fds.push_back(std::move(fd));
  }
  return fds;
}

}  // namespace

Chunks::Chunks(Scheduler& scheduler, Backend& backend, Arbiter& arbiter, Devices& devices)
    : backend_(backend),
      arbiter_(arbiter),
      ledger_(arbiter.ledger()),
      devices_(devices),
      pinner_(scheduler, "vrampoold-pin") {}

Result<> Chunks::ask(ClientId owner, const Batch& batch) {
  auto& known = on(owner, batch.device).chunks;
  for (size_t i = 0; i < batch.chunks.size(); ++i) {
    const auto& [id, size] = batch.chunks[i];
    if (known.try_emplace(id, Chunk{size, batch.kind, ChunkState::asked}).second) continue;
    for (size_t added = 0; added < i; ++added) known.erase(batch.chunks[added].id);
    return error(Status::invalid_argument, "Chunk id {} is in use.", number(id));
  }
  return {};
}

void Chunks::advance(ClientId owner, const Batch& batch, ChunkState from, ChunkState to) {
  auto& known = on(owner, batch.device).chunks;
  for (const SizedChunk& each : batch.chunks) {
    const ChunkState was = std::exchange(known.at(each.id).state, to);
    if (was != from) broken_invariant("a chunk is in the wrong state", number(was), number(from));
  }
}

void Chunks::note_charged(ClientId owner, const Batch& batch) {
  advance(owner, batch, ChunkState::asked, ChunkState::charged);
}

void Chunks::create(ClientId owner, const Batch& batch, PoolDevice::OnFds then) {
  PoolDevice& device = devices_[batch.device];
  if (batch.kind == ChunkKind::pinned) {
    return pinner_.run(
        [this, near = device.ordinal(), batch] { return create_pinned(backend_, near, batch); },
        std::move(then));
  }
  const JobOnDevice& job = ledger_.job_on(ledger_.client(owner).job, batch.device);
  const Bytes guaranteed = std::min(batch.bytes(), job.guarantee.beyond(job.held - batch.bytes()));
  device.create(owner, batch,
                {.taken = job.eager ? guaranteed : 0_B, .left = arbiter_.ballast(batch.device)},
                std::move(then));
}

std::vector<UniqueFd> Chunks::note_made(ClientId owner, const Batch& batch,
                                        std::vector<UniqueFd> fds) {
  advance(owner, batch, ChunkState::charged, ChunkState::made);
  if (batch.kind == ChunkKind::of_client) return fds;
  auto& known = on(owner, batch.device).chunks;
  for (size_t i = 0; i < fds.size(); ++i) known.at(batch.chunks[i].id).fd = std::move(fds[i]);
  return {};
}

void Chunks::note_not_made(ClientId owner, const Batch& batch) {
  advance(owner, batch, ChunkState::charged, ChunkState::asked);
  if (batch.kind == ChunkKind::pinned) return;
  arbiter_.restore_held(owner, batch.device, ledger_.held(owner, batch.device) - batch.bytes());
}

void Chunks::note_held(ClientId owner, const Batch& batch) {
  advance(owner, batch, ChunkState::made, ChunkState::held);
  if (batch.kind != ChunkKind::credit) return;
  OnDevice& there = on(owner, batch.device);
  for (const SizedChunk& each : batch.chunks) there.chunks.erase(each.id);
  set_inherited(owner, batch.device, there.inherited + batch.bytes());
}

void Chunks::adopt(ClientId owner, const Batch& batch, std::vector<UniqueFd> fds) {
  fds.resize(batch.chunks.size());
  for (size_t i = 0; i < fds.size(); ++i) {
    const auto& [id, size] = batch.chunks[i];
    on(owner, batch.device).chunks[id] = {size, batch.kind, ChunkState::held, std::move(fds[i])};
  }
  if (batch.kind == ChunkKind::pinned) return;
  devices_[batch.device].adopt(batch.bytes());
  arbiter_.restore_held(owner, batch.device, ledger_.held(owner, batch.device) + batch.bytes());
}

void Chunks::release(ClientId owner, const Batch& batch) {
  Bytes charged;
  for (const SizedChunk& each : batch.chunks) {
    if (find(owner, batch.device, each.id)->is_on_ledger()) charged += each.size;
  }
  destroy(owner, batch);
  if (!charged) return;
  arbiter_.restore_held(owner, batch.device, ledger_.held(owner, batch.device) - charged);
}

Bytes Chunks::take_back(ClientId owner, DeviceId device, const std::vector<wire::Chunk>& returned) {
  OnDevice& there = on(owner, device);
  Batch batch{device, ChunkKind::of_client};
  Bytes inherited = there.inherited;
  for (const wire::Chunk& each : returned) {
    const auto known = there.chunks.find(ChunkId{each.id()});
    if (known == there.chunks.end()) {
      inherited = inherited.beyond(Bytes{each.size()});
    } else if (known->second.state == ChunkState::held) {
      batch.chunks.push_back({known->first, known->second.size});
      there.chunks.erase(known);
    }
  }
  const Bytes bytes = batch.bytes() + (there.inherited - inherited);
  if (!bytes) return bytes;
  set_inherited(owner, device, inherited);
  // The worker keeps its order, so these are released before the bytes are made again for another.
  devices_[device].release(owner, std::move(batch), {});
  arbiter_.on_return(owner, device, bytes);
  return bytes;
}

// The last close of a chunk's fd takes the driver's lock, so a worker does it.
void Chunks::destroy(ClientId owner, const Batch& batch) {
  Batch made{batch.device, batch.kind};
  std::vector<UniqueFd> fds;
  for (const SizedChunk& each : batch.chunks) {
    Chunk chunk = std::move(on(owner, batch.device).chunks.extract(each.id).mapped());
    if (chunk.state >= ChunkState::made) made.chunks.push_back(each);
    if (chunk.fd) fds.push_back(std::move(chunk.fd));
  }
  if (made.chunks.empty()) return;
  if (made.kind == ChunkKind::pinned) {
    return pinner_.run(
        [closing = std::make_shared<std::vector<UniqueFd>>(std::move(fds))] { closing->clear(); });
  }
  devices_[batch.device].release(owner, std::move(made), std::move(fds));
}

Bytes Chunks::disown(ClientId owner, DeviceId device) {
  OnDevice& there = on(owner, device);
  Batch all{device, ChunkKind::of_client};
  for (const auto& [id, chunk] : std::exchange(there.chunks, {})) {
    all.chunks.push_back({id, chunk.size});
  }
  if (!all.chunks.empty()) devices_[device].forget(owner, std::move(all));
  const Bytes before = there.inherited;
  set_inherited(owner, device, ledger_.held(owner, device));
  return before;
}

void Chunks::inherit(ClientId owner, DeviceId device, Bytes bytes) {
  set_inherited(owner, device, on(owner, device).inherited + bytes);
  arbiter_.restore_held(owner, device, ledger_.held(owner, device) + bytes);
}

void Chunks::disinherit(ClientId owner, DeviceId device, Bytes bytes) {
  const Bytes inherited = on(owner, device).inherited;
  bytes = std::min({bytes, inherited, ledger_.held(owner, device)});
  set_inherited(owner, device, inherited - bytes);
  arbiter_.restore_held(owner, device, ledger_.held(owner, device) - bytes);
}

void Chunks::set_inherited(ClientId owner, DeviceId device, Bytes bytes) {
  devices_[device].change_inherited(std::exchange(on(owner, device).inherited, bytes), bytes);
}

void Chunks::remove_owner(ClientId owner) {
  for (const DeviceId device : devices_.list().ids()) {
    std::map<ChunkKind, std::vector<SizedChunk>> kinds;
    for (const auto& [id, chunk] : on(owner, device).chunks) {
      kinds[chunk.kind].push_back({id, chunk.size});
    }
    for (auto& [kind, chunks] : kinds) destroy(owner, {device, kind, std::move(chunks)});
    set_inherited(owner, device, 0_B);
    owners_.erase({owner, device});
  }
}

const Chunk* Chunks::find(ClientId owner, DeviceId device, ChunkId id) const {
  const auto there = owners_.find({owner, device});
  if (there == owners_.end()) return nullptr;
  const auto entry = there->second.chunks.find(id);
  return entry != there->second.chunks.end() ? &entry->second : nullptr;
}

Bytes Chunks::inherited(ClientId owner, DeviceId device) const {
  const auto there = owners_.find({owner, device});
  return there != owners_.end() ? there->second.inherited : 0_B;
}

void Chunks::check_against_ledger() const {
  for (const auto& [key, there] : owners_) {
    Bytes sum = there.inherited;
    for (const auto& [id, chunk] : there.chunks) sum += chunk.is_on_ledger() ? chunk.size : 0_B;
    if (const Bytes held = ledger_.held(key.first, key.second); held != sum) {
      broken_invariant("the ledger differs from an owner's chunks", held.count(), sum.count());
    }
  }
}

}  // namespace vrampool
