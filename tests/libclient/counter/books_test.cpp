#include "libclient/counter/books.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace vrampool::counter {
namespace {

class CountersBooks : public testing::Test {
 protected:
  StatsSample page() const { return *page_.slot(0).read(); }

  const StatsPage page_ = *StatsPage::map(*StatsPage::create());
  Books books_{{{&page_.slot(0), 2_MiB}}};
};

TEST_F(CountersBooks, WhatIsReservedOrBeingFreedCannotBeTakenBack) {
  books_.add_credit(0, 8_MiB);
  EXPECT_EQ(books_.reserve(0, 10_MiB), 2_MiB);
  EXPECT_EQ(books_.take_idle(0, max_size), 0_B);
  books_.begin(0, 10_MiB, 2_MiB, 2_MiB);
  books_.end(10_MiB, 1, {0, 9_MiB, 10_MiB});
  const std::optional<Block> block = books_.begin_free(1);
  EXPECT_EQ(books_.take_idle(0, max_size), 0_B);
  books_.end_free(1, *block, /*freed=*/true);
  EXPECT_EQ(books_.take_idle(0, max_size), 10_MiB);
}

TEST_F(CountersBooks, AnAddressThatComesAgainReplacesTheBlockThatHadIt) {
  books_.add_credit(0, 8_MiB);
  for (const Bytes size : {4_MiB, 2_MiB}) {
    ASSERT_TRUE(books_.try_begin(0, size));
    books_.end(size, 1, {0, size, size});
  }
  EXPECT_EQ(page().usage, (Usage{.held = 8_MiB, .live = 2_MiB, .idle = 6_MiB}));
}

TEST_F(CountersBooks, OnlyWhatWasIdleThroughoutExpires) {
  books_.add_credit(0, 8_MiB);
  EXPECT_EQ(books_.always_idle(0), 0_B);
  ASSERT_TRUE(books_.try_begin(0, 5_MiB));
  books_.end(0, 5_MiB);
  EXPECT_EQ(books_.always_idle(0), 2_MiB);
  EXPECT_EQ(books_.always_idle(0), 8_MiB);
}

TEST_F(CountersBooks, AnyHistoryAddsUpAndSpendsNoMoreThanItsCredit) {
  std::mt19937_64 random{18};
  std::map<Address, Bytes> live;
  std::vector<Bytes> under_way;
  Bytes credit;
  for (Address step = 1; step < 20'000; ++step) {
    const Bytes size = 512_B * (1 + random() % 16384);
    const uint64_t choice = random() % 8;
    if (choice < 2 && books_.try_begin(0, size)) {
      under_way.push_back(size);
    } else if (choice < 2) {
      const Bytes missing = books_.reserve(0, size);
      if (choice == 0) {
        books_.unreserve(0, size - missing);
        continue;
      }
      credit += missing.round_up(2_MiB);
      books_.begin(0, size, missing, missing.round_up(2_MiB));
      under_way.push_back(size);
    } else if (choice < 5 && !under_way.empty()) {
      const Bytes begun = under_way.back();
      under_way.pop_back();
      choice == 2 ? books_.end(0, begun) : books_.end(begun, step, {0, begun, live[step] = begun});
    } else if (const auto block = live.lower_bound(random() % step);
               choice < 7 && block != live.end()) {
      books_.end_free(block->first, *books_.begin_free(block->first), /*freed=*/choice == 5);
      if (choice == 5) live.erase(block);
    } else {
      credit -= books_.take_idle(0, size);
    }

    Bytes used;
    Bytes reserved;
    for (const auto& [address, bytes] : live) used += bytes;
    for (const Bytes bytes : under_way) reserved += bytes;
    ASSERT_GE(credit, used + reserved) << step;
    ASSERT_EQ(
        page().usage,
        (Usage{.held = credit, .live = used, .idle = (credit - used - reserved).round_down(2_MiB)}))
        << step;
    ASSERT_EQ(page().counting.begun - page().counting.ended, reserved.count()) << step;
  }
}

}  // namespace
}  // namespace vrampool::counter
