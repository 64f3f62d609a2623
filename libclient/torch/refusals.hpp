// Running out of memory, in the words and with the calls that PyTorch's own allocator has.
#pragma once

#include <sstream>

#include "device.hpp"
#include "history.hpp"

namespace vrampool::adapter {

// Thread-safe.
class Refusals {
 public:
  struct Request {
    DeviceIndex device;
    size_t bytes;
    cudaStream_t stream;
  };

  explicit Refusals(History& history) : history_(history) {}
  void connect(vrampool_client* client) { client_ = client; }

  void attach(caching::OutOfMemoryObserver observer) {
    const Lock lock{mutex_};
    observers_.push_back(std::move(observer));
  }

  // `reason` is the pool's, or empty if it is the fraction that refuses.
  [[noreturn]] void raise(Device& device, const Request& request, const std::string& reason) {
    const auto [index, bytes, stream] = request;
    const size_t free = free_or_zero(device.card);
    const vrampool_stats heap = stats_of(client_, index);
    history_.note(History::Action::OOM, index, free, bytes, stream);
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(bytes), heap.live_bytes, heap.held_bytes,
                                     c10::Device{c10::kCUDA, index});
    ++device.statistics.failures;
    ++device.statistics.retries;
    tell_observers(device.card, request, free);

    const size_t allowed = device.card.allowed();
    const size_t reserved = heap.held_bytes + device.outside;
    const size_t allocated = device.statistics.tally(client_, index).rounded[all_sizes].current;
    // Batch-size finders match the first words, and some programs read the figures.
    std::ostringstream message;
    message << "CUDA out of memory. Tried to allocate "
            << (bytes >> 60 != 0 ? "more than 1EB memory" : format_size(bytes)) << ". GPU "
            << int{index} << " has a total capacity of " << format_size(device.card.total())
            << " of which " << format_size(free) << " is free. ";
    if (allowed != Card::unbounded) message << format_size(allowed) << " allowed; ";
    message << "Of the allocated memory " << format_size(allocated)
            << " is allocated by PyTorch, and "
            << format_size(reserved - std::min(reserved, allocated))
            << " is reserved by PyTorch but unallocated. "
            << (reason.empty() ? "Use less, or raise torch.cuda.set_per_process_memory_fraction()."
                               : reason);
    C10_THROW_ERROR(OutOfMemoryError, message.str());
  }

  void tell_observers(const Card& card, const Request& request) {
    tell_observers(card, request, free_or_zero(card));
  }

 private:
  void tell_observers(const Card& card, const Request& request, size_t free) {
    for (const auto& observer : observers()) {
      observer(request.device, request.bytes, std::min(card.total(), card.allowed()), free);
    }
  }

  // The daemon may have gone since it refused.
  static size_t free_or_zero(const Card& card) try {
    return card.free();
  } catch (const c10::Error&) {
    return 0;
  }

  // A copy, so that they run with no lock held.
  std::vector<caching::OutOfMemoryObserver> observers() {
    const Lock lock{mutex_};
    return observers_;
  }

  History& history_;
  vrampool_client* client_ = nullptr;
  Mutex mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::adapter
