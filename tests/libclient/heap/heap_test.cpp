#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "base/brief_lock.hpp"
#include "tests/libclient/heap/shadow_heap.hpp"

namespace vrampool {
namespace {

constexpr LaneKey side{Stream{8}};
constexpr LaneKey graph{Stream::legacy, GraphPoolId{1}};

// ---- Properties

class SeededHeap : public testing::TestWithParam<Bytes> {};

TEST_P(SeededHeap, KeepsItsPromisesAndEndsEmpty) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(testing::Message{} << "seed " << seed);
    std::mt19937_64 random{seed};
    ShadowHeap shadow{GetParam()};
    for (int step = 0; step < 4000; ++step) {
      ASSERT_NO_THROW(shadow.random_step(random); shadow.check()) << "step " << step;
    }
    EXPECT_GT(shadow.heap().stats().chunks_unmapped, 10);
    shadow.let_go_of_everything();
    shadow.trim();
    shadow.check();
    EXPECT_EQ(shadow.heap().usage(), Usage{});
    EXPECT_EQ(shadow.reserved(), 0_B);
  }
}

INSTANTIATE_TEST_SUITE_P(InPoolsOfMiB, SeededHeap, testing::Values(256_MiB, 2_GiB, 80_GiB),
                         [](const auto& pool) { return std::to_string(pool.param.count() >> 20); });

TEST(FreeRanges, GiveTheBestFitAndThenTheLowestAddress) {
  std::mt19937_64 random{1};
  RangeStore store;
  FreeRanges ranges;
  std::map<std::pair<uint64_t, Address>, Range*> model;
  const auto random_size = [&] { return ((1 + random() % 40) << (random() % 3 * 14)) * 512; };
  for (int step = 0; step < 50'000; ++step) {
    const uint64_t size = random_size();
    const auto best = model.lower_bound({size, 0});
    if (const uint64_t choice = random() % 20; choice < 11) {
      Range* range = store.take();
      *range = {.begin = random(), .size = size};
      ranges.insert(range);
      model[{size, range->begin}] = range;
    } else if (best == model.end()) {
      ASSERT_EQ(ranges.take(size), nullptr);
    } else {
      if (choice < 15) {
        ranges.erase(best->second);
      } else {
        ASSERT_EQ(ranges.take(size), best->second);
      }
      model.erase(best);
    }
    ASSERT_EQ(ranges.largest(), model.empty() ? 0 : model.rbegin()->first.first);
  }
}

TEST(FreeRanges, GiveTheRangeAtTheFrontierLast) {
  Range inner{.begin = 0, .size = 8192};
  Range outer{.begin = 16384, .size = 1024};
  FreeRanges ranges;
  ranges.move_frontier(outer.end());
  ranges.insert(&outer);
  ranges.insert(&inner);
  EXPECT_EQ(ranges.take(1024), &inner);
  EXPECT_EQ(ranges.take(2048), nullptr);
  EXPECT_EQ(ranges.take(1024), &outer);
}

TEST(BriefLock, LetsInOneThreadAtATime) {
  BriefLock lock;
  int count = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread{[&] {
      for (int i = 0; i < 20'000; ++i) {
        const Lock held{lock};
        const int before = count;
        if (i % 1000 == 0) std::this_thread::yield();
        count = before + 1;
      }
    }};
  }
  threads.clear();
  EXPECT_EQ(count, 80'000);
}

TEST(BlockTable, FindsWhatWasInsertedAndNotTaken) {
  const auto any = [](const Range&) { return true; };
  std::mt19937_64 random{2};
  std::vector<Range> blocks(3000);
  BlockTable table;
  for (int step = 0; step < 100'000; ++step) {
    const size_t index = random() % blocks.size();
    Range& block = blocks[index];
    const Address address = (2 * index + 1) << (index % 2 * 12 + 9);
    if (table.find(address) == nullptr) {
      ASSERT_EQ(block.begin, 0);
      block.begin = address;
      table.make_room();
      table.insert(&block);
    } else {
      ASSERT_EQ(table.take(address, any), &block);
      block.begin = 0;
    }
  }
  EXPECT_EQ(table.take(0, any), nullptr);
}

// ---- Blocks

TEST(Heap, RefusesAForeignOrInnerPointerAndChangesNothing) {
  ShadowHeap shadow{1_GiB};
  const Address block = shadow.allocate(4_KiB);
  for (const Address wrong : {Address{0}, block + 512, block - 512, ~Address{0}}) {
    EXPECT_EQ(shadow.heap().free(wrong), Heap::Freed::unknown);
    EXPECT_FALSE(shadow.heap().record_use(wrong, {0, side.stream}, true));
  }
  shadow.check();
}

TEST(Heap, ReusesABlockAtOnceOnItsOwnStreamAndOnNoOther) {
  ShadowHeap shadow{1_GiB};
  const Address block = shadow.allocate(8_MiB);
  shadow.record_use(block, Stream::legacy);
  shadow.free(block);
  EXPECT_NE(shadow.allocate(8_MiB, side), block);
  EXPECT_EQ(shadow.allocate(8_MiB), block);
}

TEST(Heap, KeepsABlockThatAnotherStreamUsesUntilItsEvent) {
  ShadowHeap shadow{1_GiB};
  const Address block = shadow.allocate(8_MiB);
  shadow.record_use(block, side.stream);
  shadow.free(block);
  EXPECT_EQ(shadow.trim(), 0_B);
  EXPECT_NE(shadow.allocate(8_MiB), block);
  shadow.pass_events();
  EXPECT_EQ(shadow.allocate(8_MiB), block);
}

TEST(Heap, TakesTheSameHandleOnAnotherDeviceForAnotherStream) {
  ShadowHeap shadow{1_GiB};
  const Address block = shadow.allocate(8_MiB);
  shadow.heap().record_use(block, {1, Stream::legacy}, /*own_device=*/false);
  EXPECT_EQ(shadow.heap().free(block), Heap::Freed::pending);
}

TEST(Heap, KeepsAGraphPoolsMemoryUntilItIsReleased) {
  ShadowHeap shadow{1_GiB};
  const Address block = shadow.allocate(8_MiB, graph);
  shadow.free(block);
  EXPECT_EQ(shadow.trim(), 0_B);
  EXPECT_NE(shadow.allocate(8_MiB), block);
  shadow.release_graph_pool(graph.graph_pool);
  EXPECT_GE(shadow.trim(), 8_MiB);
}

// ---- Growing and shrinking

TEST(Heap, GrowsAFreeRangeInPlace) {
  ShadowHeap shadow{80_GiB};
  const Address block = shadow.allocate(64_MiB);
  shadow.free(block);
  EXPECT_EQ(shadow.allocate(96_MiB), block);
  EXPECT_EQ(shadow.heap().usage().held, 96_MiB);
}

TEST(Heap, SmallBlocksDoNotPinAFreedHugeOne) {
  for (const Bytes small : {4_KiB, 1_MiB, 16_MiB}) {
    ShadowHeap shadow{12_GiB + 256_MiB};
    shadow.free(shadow.allocate(11_GiB));
    for (Bytes live; live < std::min(1_GiB, small * 1000); live += small) shadow.allocate(small);
    EXPECT_NE(shadow.allocate(11_GiB), 0) << to_text(small);
    shadow.check();
  }
}

TEST(Heap, GivesOneStreamsIdleChunksUpForAnotherWhenThePoolIsFull) {
  ShadowHeap shadow{1_GiB};
  shadow.free(shadow.allocate(900_MiB));
  EXPECT_NE(shadow.allocate(900_MiB, side), 0);
  EXPECT_EQ(shadow.allocate(900_MiB), 0);
  shadow.check();
}

TEST(Heap, MapsNothingAfterTheFirstOfEqualSteps) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    ShadowHeap shadow{80_GiB};
    const auto step = [&] {
      std::mt19937_64 random{seed};
      std::vector<Address> live;
      for (int i = 0; i < 600; ++i) {
        const Bytes size{1 + random() % (uint64_t{1} << (10 + random() % 17))};
        live.push_back(shadow.allocate(size, random() % 4 == 0 ? side : LaneKey{}));
        std::swap(live[random() % live.size()], live.back());
        if (random() % 2 == 0) continue;
        shadow.free(live.back());
        live.pop_back();
      }
      for (const Address block : live) shadow.free(block);
    };
    step();
    const uint64_t mapped = shadow.heap().stats().chunks_mapped;
    for (int i = 0; i < 5; ++i) step();
    EXPECT_EQ(shadow.heap().stats().chunks_mapped, mapped) << "seed " << seed;
  }
}

TEST(Heap, SweepsAwayOnlyChunksThatStayedIdle) {
  ShadowHeap shadow{80_GiB};
  const Address used = shadow.allocate(600_MiB);
  shadow.free(shadow.allocate(64_MiB));
  shadow.free(used);
  Bytes returned;
  for (int sweep = 0; sweep < 5; ++sweep) {
    EXPECT_EQ(returned, 0_B);
    returned += shadow.sweep(4);
    shadow.free(shadow.allocate(600_MiB));
  }
  EXPECT_EQ(returned, 64_MiB);
  EXPECT_EQ(shadow.heap().usage().held, 600_MiB);
}

TEST(Heap, ThousandsOfStreamsKeepReservationsBounded) {
  ShadowHeap shadow{256_MiB};
  Bytes most;
  for (uintptr_t handle = 8; handle <= 8 * 4000; handle += 8) {
    for (const Bytes size : {1_KiB, 2_MiB}) shadow.free(shadow.allocate(size, {Stream{handle}}));
    most = std::max(most, shadow.reserved());
  }
  EXPECT_LE(most, 256_GiB);
}

TEST(Heap, ReservesTheWholePoolForOnlyAFewStreams) {
  ShadowHeap shadow{80_GiB};
  for (uintptr_t handle = 8; handle <= 8 * 1000; handle += 8) {
    for (const Bytes size : {1_KiB, 2_MiB}) shadow.allocate(size, {Stream{handle}});
  }
  EXPECT_LE(shadow.reserved(), 4_TiB);
  EXPECT_NE(shadow.allocate(50_GiB, {Stream{8 * 1000}}), 0);
}

TEST(Heap, AsksForTheLargestBlockInOneMessage) {
  Heap heap{2_MiB};
  heap.add_segment(SegmentId{1}, Address{1} << 45, max_size, max_size, {});
  EXPECT_LE(heap.begin_growth(max_size, {}, Heap::Fit::roomy, 1_GiB)->chunks.size(), 2048);
}

}  // namespace
}  // namespace vrampool
