// The live blocks of the private pools. The heap knows only the segments that they lie in, and
// PyTorch's allocator tells a block's size only in a snapshot.
#pragma once

#include <atomic>
#include <unordered_map>

#include "block.hpp"
#include "locks.hpp"

namespace vrampool::adapter {

// Thread-safe.
class PrivateBlocks {
 public:
  void add(const Block& block) {
    const Lock lock{mutex_};
    blocks_.insert_or_assign(block.address, block);
    any_.store(true, std::memory_order_relaxed);
  }

  std::optional<Block> find(const void* address) {
    if (!any_.load(std::memory_order_relaxed)) return std::nullopt;
    const Lock lock{mutex_};
    const auto entry = blocks_.find(address);
    return entry != blocks_.end() ? std::optional{entry->second} : std::nullopt;
  }

  std::optional<Block> remove(const void* address) {
    const Lock lock{mutex_};
    const auto entry = blocks_.extract(address);
    any_.store(!blocks_.empty(), std::memory_order_relaxed);
    return entry ? std::optional{entry.mapped()} : std::nullopt;
  }

 private:
  // So that record_stream takes no lock here in a program with no private pool.
  std::atomic<bool> any_ = false;
  Mutex mutex_;
  std::unordered_map<const void*, Block> blocks_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::adapter
