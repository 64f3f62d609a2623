// The handles of one device's chunks, and the daemon's driver calls on that device.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "device/backend.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

// What a grant does to the ballast. Both count, since there may be less of it than is wanted.
struct BallastUse {
  Bytes taken;
  Bytes left;
};

struct ChunkOrder {
  ChunkId id;
  Bytes size;
};

// For the device's worker alone, but for the two questions at the end. No call waits for memory,
// since all the device's other work would wait with it.
class ChunkStore {
 public:
  ChunkStore(Backend& backend, int ordinal) : backend_(backend), ordinal_(ordinal) {}

  // All the chunks or none. Gives the first chunks' fds.
  Result<std::vector<UniqueFd>> create(ClientId client, const std::vector<ChunkOrder>& chunks,
                                       BallastUse ballast);
  Result<std::vector<UniqueFd>> export_fds(ClientId client, std::span<const ChunkOrder> chunks);
  void release(ClientId client, const std::vector<ChunkOrder>& chunks);
  void release_all(ClientId client);

  // Chunks of a named segment, all or none. Each is kept as its fd alone, which is all that the
  // next daemon would have of it, and still counts as the store's.
  Result<std::vector<UniqueFd>> create_named(const std::vector<Bytes>& sizes);
  void adopt_named(Bytes size) { size_ += size; }
  void release_named(std::vector<UniqueFd> fds, Bytes size);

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
  void drop(Handle handle);
  void shed_ballast(Bytes down_to);

  Backend& backend_;
  const int ordinal_;
  std::map<std::pair<ClientId, ChunkId>, Handle> chunks_;
  std::vector<Handle> ballast_;
  Bytes ballast_size_;
  Bytes size_;

  mutable std::mutex mutex_;
  std::optional<TimePoint> call_began_;
  std::map<std::string, Latencies> latencies_;
};

}  // namespace vrampool
