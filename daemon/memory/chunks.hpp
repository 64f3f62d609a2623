// Every chunk that the daemon knows, in whatever state, and what that means for the ledger and the
// driver. An owner is an account on the ledger: a client's, or a named segment's.
#pragma once

#include "daemon/memory/devices.hpp"

namespace vrampool {

class Chunks {
 public:
  Chunks(Scheduler& scheduler, Backend& backend, Arbiter& arbiter, Devices& devices);

  // ---- From asked to held

  // Fails if an id is in use.
  Result<> ask(ClientId owner, const Batch& batch);
  // For chunks whose bytes the arbiter has just granted.
  void note_charged(ClientId owner, const Batch& batch);
  void create(ClientId owner, const Batch& batch, PoolDevice::OnFds then);
  // Keeps the fds that chunks are kept as, and gives back those that are for a client.
  std::vector<UniqueFd> note_made(ClientId owner, const Batch& batch, std::vector<UniqueFd> fds);
  // The driver has refused them. Their bytes come off the ledger.
  void note_not_made(ClientId owner, const Batch& batch);
  void note_held(ClientId owner, const Batch& batch);
  // Takes over an earlier daemon's named chunks, with no fds if they are lost.
  void adopt(ClientId owner, const Batch& batch, std::vector<UniqueFd> fds);

  // ---- Their end

  // Nobody maps them, and the driver is not making them.
  void release(ClientId owner, const Batch& batch);
  // What a client says that it has unmapped. Gives how many bytes came off the ledger.
  Bytes take_back(ClientId owner, DeviceId device, const std::vector<wire::Chunk>& returned);
  // The client may map its chunks still, so all that the ledger has of it stays there, as inherited
  // bytes: those on which this daemon has no handle. Gives how many it had inherited before.
  Bytes disown(ClientId owner, DeviceId device);
  // For a borrowed chunk that passes from one owner to another, and for credit that is spent
  // already.
  void inherit(ClientId owner, DeviceId device, Bytes bytes);
  void disinherit(ClientId owner, DeviceId device, Bytes bytes);
  // For an owner that is about to leave the ledger.
  void remove_owner(ClientId owner);

  // ---- Questions

  // Null if there is no such chunk.
  const Chunk* find(ClientId owner, DeviceId device, ChunkId id) const;
  Bytes inherited(ClientId owner, DeviceId device) const;
  // That the ledger holds for each owner just its chunks and what it has inherited.
  void check_against_ledger() const;

 private:
  struct OnDevice {
    std::unordered_map<ChunkId, Chunk> chunks;
    Bytes inherited;
  };

  OnDevice& on(ClientId owner, DeviceId device) { return owners_[{owner, device}]; }
  void advance(ClientId owner, const Batch& batch, ChunkState from, ChunkState to);
  void set_inherited(ClientId owner, DeviceId device, Bytes bytes);
  void destroy(ClientId owner, const Batch& batch);

  Backend& backend_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Devices& devices_;
  std::map<std::pair<ClientId, DeviceId>, OnDevice> owners_;
  // Pinning host memory is slow, and must not hold up a GPU's worker.
  Worker pinner_;
};

}  // namespace vrampool
