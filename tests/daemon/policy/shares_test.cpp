// Guarantees that are shares of the pool.
#include "tests/daemon/policy/arbitration.hpp"

namespace vrampool::test {
namespace {

class Shares : public Arbitration {
 protected:
  static constexpr Options quarter{.guarantee = 8, .is_share = true};

  void set_outside(uint64_t outside) { arbiter.set_capacity(gpu0, 32_GiB, 1_GiB * (32 - outside)); }
  void add_quarters(uint64_t count) {
    for (uint64_t job = 1; job <= count; ++job) add(job, quarter);
  }
  std::vector<uint64_t> guarantees(uint64_t jobs) const {
    std::vector<uint64_t> all;
    for (uint64_t job = 1; job <= jobs; ++job) {
      all.push_back(arbiter.ledger().job_on(JobId{job}, gpu0).guarantee.count() >> 30);
    }
    return all;
  }
};

TEST_F(Shares, AreWholeWhileTheyFit) {
  set_outside(4);
  add_quarters(3);
  decide();
  EXPECT_THAT(guarantees(3), ElementsAre(8, 8, 8));
}

TEST_F(Shares, EachBearTheirPartOfWhatIsOutsideAndComeBack) {
  set_outside(4);
  add_quarters(4);
  EXPECT_THAT(decide(), ElementsAre("admit 1", "admit 2", "admit 3", "admit 4"));
  EXPECT_THAT(guarantees(4), ElementsAre(7, 7, 7, 7));
  set_outside(8);
  decide();
  EXPECT_THAT(guarantees(4), ElementsAre(6, 6, 6, 6));
  set_outside(0);
  decide();
  EXPECT_THAT(guarantees(4), ElementsAre(8, 8, 8, 8));
}

TEST_F(Shares, ComeBackWholeIfThereIsRoomThoughSomethingIsOutside) {
  set_outside(4);
  add_quarters(4);
  decide();
  end(4);
  decide();
  EXPECT_THAT(guarantees(3), ElementsAre(8, 8, 8));
}

TEST_F(Shares, ThatAreEagerKeepWhatHasBeenMadeForThem) {
  add(1, {.guarantee = 16, .eager = true, .is_share = true});
  add(2, {.guarantee = 16, .is_share = true});
  decide();
  set_outside(8);
  decide();
  EXPECT_THAT(guarantees(2), ElementsAre(16, 12));
}

TEST_F(Shares, PastTheWholeStillQueue) {
  set_outside(4);
  add_quarters(5);
  EXPECT_THAT(decide(), testing::Not(testing::Contains("admit 5")));
  end(2);
  EXPECT_THAT(decide(), ElementsAre("admit 5"));
}

TEST_F(Shares, TakeNothingFromAGuaranteeInBytes) {
  set_outside(4);
  add(1, {.guarantee = 24});
  add(2, quarter);
  EXPECT_THAT(decide(), ElementsAre("admit 1"));
  EXPECT_THAT(guarantees(1), ElementsAre(24));
}

TEST_F(Shares, QueueRatherThanLoseOverHalf) {
  set_outside(24);
  add(1, {.guarantee = 24, .is_share = true});
  EXPECT_THAT(decide(), IsEmpty());
  set_outside(16);
  EXPECT_THAT(decide(), ElementsAre("admit 1"));
  EXPECT_THAT(guarantees(1), ElementsAre(12));
}

TEST_F(Shares, WaitForMemoryThatAJobHoldsPastItsDue) {
  set_outside(4);
  add_quarters(3);
  decide();
  hold(1, 10);
  add(4, quarter);
  EXPECT_THAT(decide(), IsEmpty());
  EXPECT_THAT(guarantees(3), ElementsAre(8, 8, 8));
}

}  // namespace
}  // namespace vrampool::test
