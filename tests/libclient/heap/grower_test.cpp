// The sizes of chunks: small where a job may need all of its GPU, and large after a handover.
#include <gtest/gtest.h>

#include "tests/libclient/heap/shadow_heap.hpp"

namespace vrampool {
namespace {

TEST(Growth, TrapsLittleInTheGapsOfAFullHeap) {
  for (const Bytes card : {4_GiB, 12_GiB, 40_GiB}) {
    ShadowHeap shadow{card};
    shadow.free(shadow.allocate(card));
    constexpr int gaps = 16;
    std::vector<Address> gone;
    for (int i = 0; i < gaps; ++i) {
      gone.push_back(shadow.allocate(card / (2 * gaps) - 3_MiB));
      shadow.allocate(card / (2 * gaps));
    }
    for (const Address block : gone) shadow.free(block);
    EXPECT_LE(shadow.heap().usage().trapped(), 20_MiB * gaps + card / 32) << to_text(card);
  }
}

// Its steps climb by 8 GiB in blocks of 8 MiB.
class Trainer {
 public:
  Trainer() { shadow_.allocate(16_MiB); }

  // Gives the chunks that it mapped. Each `keep`th block lasts until the next turn's peak.
  uint64_t take_turn(Bytes spare, size_t keep = 0, size_t blocks = 1024) {
    const uint64_t before = shadow_.heap().stats().chunks_mapped;
    std::vector<Address> activations(blocks);
    for (Address& block : activations) block = shadow_.allocate(8_MiB);
    for (const Address block : std::exchange(kept_, {})) shadow_.free(block);
    for (size_t i = 0; i < blocks; ++i) {
      keep != 0 && i % keep == keep / 2 ? kept_.push_back(activations[i])
                                        : shadow_.free(activations[i]);
    }
    shadow_.trim();
    shadow_.heap().note_handover({spare, jobs});
    shadow_.check();
    return shadow_.heap().stats().chunks_mapped - before;
  }

  uint32_t jobs = 1;
  HeapStats stats() { return shadow_.heap().stats(); }

 private:
  ShadowHeap shadow_{24_GiB};
  std::vector<Address> kept_;
};

TEST(Regrowth, TakesAFewLargeChunksWhereTheGpuHasRoomToSpare) {
  Trainer trainer;
  EXPECT_GT(trainer.take_turn(4_GiB), 256);
  const Bytes first_peak = trainer.stats().peak_held;
  trainer.take_turn(4_GiB);
  EXPECT_LE(trainer.take_turn(0_B), 10);
  const uint64_t with_none_to_spare = trainer.take_turn(0_B);
  EXPECT_GE(with_none_to_spare, 8_GiB .count() / (24_GiB / 128).count());
  EXPECT_LE(with_none_to_spare, 48);
  EXPECT_LE(trainer.stats().peak_held, first_peak + first_peak / 128);
}

// Whether such blocks are there at every handover, or come as a surprise.
TEST(Regrowth, LetsBlocksThatOutliveStepsTrapNoMoreThanTheJobsShareOfWhatCanBeSpared) {
  for (const auto& [keep, period] : {std::pair{1024, 1}, {1024, 3}, {300, 1}, {100, 1}}) {
    Trainer trainer;
    trainer.jobs = 4;
    for (int turn = 0; turn < 9; ++turn) {
      trainer.take_turn(6_GiB, turn % period == 0 ? keep : 0);
      EXPECT_LE(trainer.stats().usage.trapped(), 6_GiB / 2 / 4 * 5 / 4) << keep << ", " << period;
    }
  }
}

// The GPU may have much to spare, and the job be at its own limit.
TEST(Regrowth, NeverFailsAStepThatFitsOnlyWithoutItsGaps) {
  for (const Bytes card : {12_GiB, 13_GiB, 14_GiB, 16_GiB}) {
    for (const bool is_limit : {false, true}) {
      ShadowHeap shadow{card};
      shadow.allocate(16_MiB);
      for (int turn = 0; turn < 5; ++turn) {
        std::vector<Address> blocks(32);
        for (Address& block : blocks) block = shadow.allocate(256_MiB);
        for (size_t i = 0; i < blocks.size(); i += 2) shadow.free(blocks[i]);
        const Address large = shadow.allocate(6_GiB);
        ASSERT_NE(large, 0) << "turn " << turn << " in " << to_text(card);
        shadow.free(large);
        for (size_t i = 1; i < blocks.size(); i += 2) shadow.free(blocks[i]);
        shadow.trim();
        shadow.heap().note_handover({is_limit ? 40_GiB : card - shadow.heap().highest_busy(), 1});
      }
    }
  }
}

TEST(Regrowth, TakesLittleForATurnThatNeedsLittle) {
  Trainer trainer;
  for (int turn = 0; turn < 2; ++turn) trainer.take_turn(16_GiB);
  trainer.take_turn(16_GiB, /*keep=*/1, /*blocks=*/20);
  EXPECT_LE(trainer.stats().usage.held, 8_MiB * 20 * 2 + 16_MiB);
}

}  // namespace
}  // namespace vrampool
