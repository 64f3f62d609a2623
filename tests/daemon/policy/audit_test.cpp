// The check of the arbiter's books. No event can spoil them, so these tests do it by hand.
#include "tests/daemon/policy/arbitration.hpp"

namespace vrampool::test {
namespace {

using testing::HasSubstr;

template <class T>
T& spoil(const T& part) {
  return const_cast<T&>(part);
}

// Job 1 has an eager guarantee, job 2 a turn, and job 3 nothing.
class Books : public Arbitration {
 protected:
  void SetUp() override {
    add(1, {.guarantee = 8, .user = 7, .eager = true});
    add(2);
    add(3);
    decide();
    hold(1, 2);
    hold(2, 4);
    arbiter.restore_turn(ClientId{2}, gpu0, 10_GiB, now);
    ASSERT_EQ(finding(), "");
  }

  std::string finding() const {
    const auto miscount = arbiter.audit();
    return miscount ? miscount->what : "";
  }

  const Ledger& ledger = arbiter.ledger();
};

TEST_F(Books, EachTotalOfEachDeviceIsCheckedAgainstItsJobs) {
  for (const DeviceId device : {gpu0, gpu2}) {
    for (const auto total : {&DeviceAccount::held, &DeviceAccount::named, &DeviceAccount::charged,
                             &DeviceAccount::committed, &DeviceAccount::unmade}) {
      Bytes& bytes = spoil(ledger.device(device)).*total;
      bytes += 1_B;
      const auto miscount = arbiter.audit();
      ASSERT_TRUE(miscount);
      EXPECT_EQ(miscount->found, bytes.count());
      EXPECT_EQ(miscount->expected, bytes.count() - 1);
      bytes -= 1_B;
    }
  }
}

TEST_F(Books, AJobIsCheckedAgainstItsClients) {
  spoil(ledger.client(ClientId{3})).held[number(gpu1)] = 1_B;
  EXPECT_THAT(finding(), HasSubstr("a job's held bytes"));
  spoil(ledger.job(JobId{3})).clients.clear();
  EXPECT_THAT(finding(), HasSubstr("a client has no job"));
  spoil(ledger.job(JobId{1})).clients.insert(ClientId{3});
  EXPECT_THAT(finding(), HasSubstr("not its own"));
}

TEST_F(Books, TheHoldersMustBeTheJobsWithACharge) {
  std::set<JobId>& holders = spoil(ledger.device(gpu0)).holders;
  holders.insert(JobId{3});
  EXPECT_THAT(finding(), HasSubstr("a holder has no charge"));
  holders.erase(JobId{1});
  EXPECT_THAT(finding(), HasSubstr("not among the holders"));
}

TEST_F(Books, AUserIsCheckedAgainstTheirJobs) {
  spoil(ledger.job_on(JobId{2}, gpu0)).guarantee = 1_GiB;
  EXPECT_THAT(finding(), HasSubstr("a user's guarantees"));
  spoil(ledger.job(JobId{2})).user = 8;
  EXPECT_THAT(finding(), HasSubstr("a user's charges"));
}

TEST_F(Books, AClaimNeedsATurnOnItsDevice) {
  spoil(ledger).set_claim(JobId{2}, gpu1, 1_GiB);
  EXPECT_THAT(finding(), HasSubstr("a claim and no turn"));
}

TEST_F(Books, TheHoldersOfTurnsMustBeTheClientsWithOne) {
  std::set<ClientId>& holders = spoil(arbiter.turn_holders(gpu0));
  holders.insert(ClientId{3});
  EXPECT_THAT(finding(), HasSubstr("a holder has no turn"));
  holders.erase(ClientId{2});
  EXPECT_THAT(finding(), HasSubstr("not listed"));
}

TEST_F(Books, AMiscountEndsABuildWithChecksAtTheNextEventOrDecision) {
  if (!checks_invariants) GTEST_SKIP() << "needs VRAMPOOL_CHECKS";
  spoil(ledger.device(gpu0)).charged += 1_B;
  EXPECT_DEATH(ask(3, 1), "a device's charges are not its jobs'");
  EXPECT_DEATH(decide(), "a device's charges are not its jobs'");
}

}  // namespace
}  // namespace vrampool::test
