#include "libclient/heap/floor_watch.hpp"

#include <gtest/gtest.h>

#include <random>

namespace vrampool {
namespace {

constexpr uint64_t mib = 1 << 20;

class Floor : public testing::Test {
 protected:
  void allocate(uint64_t size) {
    if (watch_.is_back(live_)) returns_.push_back(live_);
    watch_.note(live_ += size);
  }

  // Each layer keeps an activation, and makes a temporary on the way up and on the way down.
  void step(int layers, uint64_t activation, uint64_t temporary) {
    for (int layer = 0; layer < layers; ++layer) {
      allocate(activation);
      allocate(temporary);
      live_ -= temporary;
    }
    for (int layer = 0; layer < layers; ++layer) {
      allocate(temporary);
      live_ -= temporary + activation;
    }
  }

  FloorWatch watch_;
  uint64_t live_ = 0;
  std::vector<uint64_t> returns_;
};

TEST_F(Floor, IsFoundInEachStepOfAnySizeAndNeverHalfWayUp) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937_64 random{seed};
    const auto from = [&](uint64_t least, uint64_t most) {
      return least + random() % (most - least + 1);
    };
    watch_ = {};
    live_ = 0;
    // Weights that are converted as they are loaded
    for (uint64_t weight = from(1, 200); weight > 0; --weight) {
      allocate(10 * mib);
      live_ -= 5 * mib * from(0, 1);
    }
    const uint64_t floor = live_;
    const int layers = static_cast<int>(from(1, 60));
    const uint64_t activation = from(8, 100) * mib;
    const uint64_t temporary = activation * layers * from(0, 8) / 100;
    const auto train = [&](int steps) {
      returns_.clear();
      for (int i = 0; i < steps; ++i) step(layers, activation * from(60, 100) / 100, temporary);
    };
    train(300 / layers + 10);
    train(50);
    EXPECT_GE(returns_.size(), 45);
    EXPECT_LE(returns_.size(), 51);  // a return shows at the next allocation
    for (const uint64_t live : returns_)
      ASSERT_LE(live, floor + (activation * layers + temporary) / 16);
  }
}

TEST_F(Floor, RisesWithWhatAProgramKeeps) {
  allocate(100 * mib);
  for (int i = 0; i < 100; ++i) step(10, 100 * mib, 10 * mib);
  allocate(500 * mib);
  returns_.clear();
  for (int i = 0; i < 20; ++i) step(10, 10 * mib, 1 * mib);
  ASSERT_GE(returns_.size(), 10);
  EXPECT_EQ(returns_.back(), 600 * mib);
}

TEST_F(Floor, IsNeverReachedByAHeapThatOnlyGrowsOrRipples) {
  for (int i = 0; i < 1000; ++i) allocate(10 * mib);
  for (int i = 0; i < 1000; ++i) step(2, 100'000, 1000);
  EXPECT_TRUE(returns_.empty());
}

}  // namespace
}  // namespace vrampool
