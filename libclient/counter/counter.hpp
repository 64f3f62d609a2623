// A process's counter: a client of its job that holds credit for what the program allocates.
#pragma once

#include "libclient/counter/contexts.hpp"
#include "libclient/counter/creditor.hpp"
#include "libclient/counter/handles.hpp"
#include "libclient/counter/stream_pools.hpp"

namespace vrampool::counter {

// Thread-safe. Once it has started it lasts as long as the process.
class Counter {
 public:
  static Result<std::unique_ptr<Counter>> join();
  // `stirred` is the preload's. `on_own_thread` is the first that the counter's thread calls.
  void start(std::atomic<bool>& stirred, void (*on_own_thread)());
  // From exit(): the driver is about to be shut down.
  void on_exit(int status);

  int device_count() const { return static_cast<int>(totals_.size()); }
  // Whether it is one of the pool's.
  bool counts(int device) const {
    return static_cast<size_t>(device) < totals_.size() && totals_[device];
  }
  // The job's limit when the process joined, or the GPU's own.
  Bytes total(int device) const { return totals_[device]; }
  Bytes granule(int device) const { return granules_[device]; }

  // Makes `call` with credit for it. If that succeeds, `made` is given the size that it began with,
  // and must end it on the books. Any pool but the one that it is `from` may be trimmed for it.
  template <class Call, class Made>
  CUresult with_credit(Creditor::Need need, Call call, Made made, CUmemoryPool from = nullptr) {
    if (!books.try_begin(need.device, need.size) && !obtain(need, from)) [[unlikely]] {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    for (uint32_t refusals = 1;; ++refusals) {
      const CUresult result = call();
      if (result == CUDA_SUCCESS) [[likely]] {
        made(need.size);
        return result;
      }
      books.end(need.device, need.size);
      need.size = std::max(need.size, need.block);
      if (result != CUDA_ERROR_OUT_OF_MEMORY || !creditor.obtain_again(need, refusals))
        return result;
    }
  }

 private:
  Counter(const Queries& queries, std::unique_ptr<Connection> connection);

  bool obtain(const Creditor::Need& need, CUmemoryPool from);
  void on_reclaim(const std::string& uuid, Bytes bytes);
  void watch(std::atomic<bool>& stirred);
  // These two ask the driver. The first is true if a pool has memory.
  bool read_pools();
  std::vector<int> read_devices();

  const std::unique_ptr<Connection> connection_;
  // 0 for one that is not in the pool.
  std::vector<Bytes> totals_;
  std::vector<Bytes> granules_;
  // Held while the watching thread is in the driver.
  Mutex exit_mutex_;
  bool is_exiting_ GUARDED_BY(exit_mutex_) = false;

 public:
  const Queries driver;
  Books books;
  Creditor creditor{*connection_, books};
  Contexts contexts{driver};
  Handles handles{books};
  StreamPools pools{driver, books};
};

}  // namespace vrampool::counter
