// One device's segments and chunks: asked of the daemon, mapped, unmapped and given back.
#pragma once

#include <map>
#include <set>

#include "base/mutex.hpp"
#include "libclient/heap/heap.hpp"
#include "libclient/link/connection.hpp"
#include "libclient/residency/gate.hpp"

namespace vrampool {

// Thread-safe.
class ChunkSource {
 public:
  // Either all chunks are mapped, or the pool has only `available` bytes to spare.
  struct Outcome {
    bool mapped;
    Bytes available;
  };

  ChunkSource(Connection& connection, Gate& gate, int device);

  Result<std::pair<SegmentId, Address>> open_segment(Bytes size);
  void close_segment(SegmentId id);

  // With `wait`, the daemon reclaims and queues, and a full pool is an error. `refused` is then
  // set, and is owed a verdict. A failure leaves nothing mapped or held. It wakes a paused process.
  Result<Outcome> map(const Growth& growth, bool wait, std::optional<RequestId>& refused);
  // The daemon counts a refusal as a failure only if the process has not recovered from it.
  void give_verdict(RequestId refused, bool recovered);
  // Fails, with the daemon's account of why, if a block this large is more than the whole pool.
  Result<> check_size(Bytes size);

  // For a chunk that a pause has given back, once the daemon has said to wake.
  Result<> regain(const ChunkPlace& chunk);

  // No pause moves the chunks under these bytes, for as long as they are mapped. The caller has
  // passed the gate. Other addresses are ignored.
  void pin(Address address, Bytes size);
  bool is_pinned(const ChunkPlace& chunk);
  Bytes pinned_bytes();

  Result<> unmap(const ChunkPlace& chunk);
  void give_back(std::span<const ChunkPlace> unmapped);
  // What has been unmapped since the last growth went with a turn.
  void note_handover();
  // Returns once the driver has what has been given back, unless the daemon is stuck or gone.
  void confirm_trim();

  // Maps another client's chunks side by side, at addresses of their own.
  Result<Address> borrow(const wire::FetchT& ticket);
  // Waits for the devices' work, and unmaps them.
  Result<> end_borrow(Address base);

  Result<> share_with(int peer);
  // The devices whose work could be using the chunks.
  std::vector<int> users();

 private:
  // False if the daemon went away in the middle. `reply` has the first fds, unless there is a
  // ticket.
  Result<bool> map_granted(std::span<const ChunkPlace> chunks, Received reply,
                           const wire::FetchT* ticket = nullptr);
  // With a ticket, any daemon will do. Without, it is empty if the daemon went away.
  Result<std::optional<Received>> fetch(std::span<const ChunkPlace> chunks,
                                        const wire::FetchT* ticket);
  Result<> allow(const RawMapping& range, std::span<const int> devices);

  Connection& connection_;
  Gate& gate_;
  Channel& channel_;
  Backend& backend_;
  const int device_;
  const std::string& uuid_;
  StatsSlot& slot_;
  std::atomic<uint64_t> returns_ = 0;
  std::atomic<uint64_t> confirmed_ = 0;
  std::atomic<int64_t> unmapping_ns_ = 0;

  Mutex mutex_;
  std::vector<int> accessors_ GUARDED_BY(mutex_);
  uint64_t segments_opened_ GUARDED_BY(mutex_) = 0;
  // In this order, so that mappings go before their reservations.
  std::map<SegmentId, Reservation> reservations_ GUARDED_BY(mutex_);
  std::map<Address, Reservation> borrowed_ GUARDED_BY(mutex_);
  std::map<Address, Mapping> mappings_ GUARDED_BY(mutex_);
  std::set<Address> pinned_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
