// The handles of one device's chunks, and the daemon's driver calls on that device.
#pragma once

#include <map>
#include <vector>

#include "base/mutex.hpp"
#include "daemon/memory/chunk.hpp"
#include "device/backend.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

// What a grant does to the ballast. Both count, since there may be less of it than is wanted.
struct BallastUse {
  Bytes taken;
  Bytes left;
};

// For the device's worker alone, but for the two questions at the end. No call waits for memory,
// since all the device's other work would wait with it.
class ChunkStore {
 public:
  ChunkStore(Backend& backend, int ordinal) : backend_(backend), ordinal_(ordinal) {}

  // All the chunks or none. Gives the fds of a client's first chunks, or of all that are named.
  Result<std::vector<UniqueFd>> create(ClientId owner, const Batch& batch, BallastUse ballast);
  Result<std::vector<UniqueFd>> export_fds(ClientId owner, std::span<const SizedChunk> chunks);
  // `fds` are those that the chunks were kept as.
  void release(ClientId owner, const Batch& batch, std::vector<UniqueFd> fds);
  // Named chunks of an earlier daemon's count as the store's too.
  void adopt(Bytes size) { size_ += size; }

  // Ballast is memory that is held only so that no program outside the pool can take it.
  Result<> keep_ballast(Bytes size);

  // What is in use on the device beyond the store's handles.
  Result<std::optional<Bytes>> used_by_others();

  // How long the driver call that is under way has taken.
  Duration busy_for(TimePoint now) const;
  std::map<std::string, Latencies> latencies() const;

 private:
  template <class Call>
  auto timed(const char* name, Call call);
  Result<Handle> make(Bytes size, Sharing sharing = Sharing::one_tenant);
  Result<std::vector<UniqueFd>> make_named(const Batch& batch);
  void drop(Handle handle);
  void shed_ballast(Bytes down_to);

  Backend& backend_;
  const int ordinal_;
  std::map<std::pair<ClientId, ChunkId>, Handle> chunks_;
  std::vector<Handle> ballast_;
  Bytes ballast_size_;
  Bytes size_;

  mutable Mutex mutex_;
  std::optional<TimePoint> call_began_ GUARDED_BY(mutex_);
  std::map<std::string, Latencies> latencies_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
