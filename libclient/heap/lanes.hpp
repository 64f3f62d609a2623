#pragma once

#include <map>

#include "libclient/heap/arena.hpp"

namespace vrampool {

// A heap's lanes. Each is made at its first use.
class Lanes {
 public:
  // The lane's stream is in use from now on, even if it was forgotten.
  Lane& use(LaneKey key) {
    if (recent_ != nullptr && recent_->key == key) [[likely]] {
      return *recent_;
    }
    return look_up(key);
  }

  // The stream has no work left, so the chunks of its lane need no fence.
  void forget(Stream stream);
  // Drops the lanes that have no segment.
  void remove_empty();

  // In the order of the lanes' keys, and the arena of small blocks first.
  template <class Visit>
  void for_each_arena(Visit visit) {
    for (auto& [key, lane] : lanes_) {
      for (Arena& arena : lane.arenas) visit(arena);
    }
  }
  template <class Visit>
  void for_each_arena(Visit visit) const {
    for (const auto& [key, lane] : lanes_) {
      for (const Arena& arena : lane.arenas) visit(arena);
    }
  }

 private:
  Lane& look_up(LaneKey key);

  Lane* recent_ = nullptr;
  std::map<LaneKey, Lane> lanes_;
};

}  // namespace vrampool
