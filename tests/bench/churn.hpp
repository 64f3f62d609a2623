#pragma once

#include <random>

#include "tests/bench/script.hpp"

namespace vrampool {

// Frees a random one of its blocks, and allocates one of a random size in its place.
template <class Allocator>
class Churn {
 public:
  Churn(Allocator& allocator, int device, size_t blocks)
      : allocator_(allocator), device_(device), blocks_(blocks) {
    for (void*& block : blocks_) block = allocate();
  }
  Churn(const Churn&) = delete;
  ~Churn() {
    for (void* block : blocks_) allocator_.free(block);
  }

  // Among `count` blocks, spread evenly over all.
  void replace_one(size_t count = 1000) {
    void*& block = blocks_[random_() % count * (blocks_.size() / count)];
    allocator_.free(block);
    block = allocate();
  }

 private:
  void* allocate() {
    void* block = allocator_.allocate(1 + random_() % (16_KiB).count(), nullptr, device_);
    if (block == nullptr) throw std::runtime_error{"The GPU is full."};
    return block;
  }

  Allocator& allocator_;
  const int device_;
  std::minstd_rand random_;
  std::vector<void*> blocks_;
};

}  // namespace vrampool
