// The process's contexts: where an allocation will lie, and what it will end with.
#pragma once

#include <atomic>
#include <map>
#include <optional>

#include "base/mutex.hpp"
#include "ipc/stats_page.hpp"
#include "libclient/counter/queries.hpp"

namespace vrampool::counter {

// Thread-safe. A context that it has not seen made is a primary one, or a part of one.
class Contexts {
 public:
  struct Place {
    int device = 0;
    // Null for the primary one.
    CUcontext context = nullptr;
  };

  explicit Contexts(const Queries& driver) : cu_(driver) {}

  void add(CUcontext context, int device);
  // Gives its device, if it was one that the program had made.
  std::optional<int> remove(CUcontext context);

  // Unset if the thread has none.
  std::optional<Place> current() const {
    Place place;
    if (cu_.cuCtxGetDevice(&place.device) != CUDA_SUCCESS) return std::nullopt;
    if (any_made_.load(std::memory_order_relaxed)) [[unlikely]] {
      place.context = current_if_made();
    }
    return place;
  }
  std::optional<int> device_of(CUstream stream);
  bool has_primary(int device) const;
  bool has_any(int device) const;

 private:
  CUcontext current_if_made() const;

  const Queries& cu_;
  std::atomic<bool> any_made_ = false;
  // For each device, that of the last stream which was asked about.
  std::array<std::atomic<CUcontext>, max_devices> of_streams_{};
  mutable Mutex mutex_;
  std::map<CUcontext, int> made_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::counter
