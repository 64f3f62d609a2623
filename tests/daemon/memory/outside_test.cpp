// What is inferred from NVML's one figure.
#include "daemon/memory/outside.hpp"

#include <gtest/gtest.h>

namespace vrampool {
namespace {

class OutsideMemory : public testing::Test {
 protected:
  void see(Bytes bytes) { outside.note_measurement(bytes, outside.mark(), now); }
  Card card() const { return outside.card(16_GiB, now); }

  Outside outside;
  TimePoint now = TimePoint{} + 1h;
};

TEST_F(OutsideMemory, ADeadClientsChunksAndContextAreExpectedBackForAsLongAsTheyShow) {
  outside.note_context();
  see(1_GiB + assumed_context);
  outside.note_departure(4_GiB, /*had_context=*/true, now);
  EXPECT_EQ(card().left, 11_GiB - assumed_context);
  now += 1h;
  see(5_GiB + assumed_context);
  EXPECT_EQ(card().returning, 4_GiB + assumed_context);
  EXPECT_TRUE(card().overdue);
  see(1_GiB);
  EXPECT_EQ(card().returning, 0_B);
  EXPECT_EQ(card().left, 15_GiB);
}

TEST_F(OutsideMemory, AMeasurementThatWasUnderWaySaysNothingOfALaterDeparture) {
  const Outside::Mark earlier = outside.mark();
  outside.note_departure(4_GiB, /*had_context=*/false, now);
  outside.note_measurement(0_B, earlier, now);
  EXPECT_EQ(card().returning, 4_GiB);
}

TEST_F(OutsideMemory, WhatAppearsAfterAReleaseIsExpectedBackForAWhileOnly) {
  outside.note_release(1_GiB, now);
  EXPECT_EQ(card().releasing, 1_GiB);
  see(3_GiB);
  EXPECT_EQ(card().releasing, 0_B);
  EXPECT_EQ(card().returning, 1_GiB);
  now += release_lag;
  EXPECT_EQ(card().returning, 0_B);
}

TEST_F(OutsideMemory, AContextIsNoLargerThanWhatIsOutsideForEachClient) {
  EXPECT_EQ(card().context, assumed_context);
  outside.note_context();
  outside.note_context();
  see(600_MiB);
  EXPECT_EQ(card().context, 300_MiB);
  see(300_MiB);
  EXPECT_EQ(card().context, 300_MiB);
  see(8_GiB);
  EXPECT_EQ(card().context, assumed_context);
}

TEST_F(OutsideMemory, AllButTheClientsContextsIsForeignAndSoIsWhatHasJustCome) {
  see(500_MiB);
  outside.expect_context(true);
  see(800_MiB);
  outside.note_context();
  see(800_MiB);
  EXPECT_EQ(card().foreign, 800_MiB);
  now += 1min;
  EXPECT_EQ(card().foreign, 500_MiB);
  see(1_GiB);
  now += 1min;
  EXPECT_EQ(card().foreign, 1_GiB - 300_MiB);
}

}  // namespace
}  // namespace vrampool
