// The roster, and the leases that say how long its clients stay.
#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

using RosterOfJobs = Rig;

TEST_F(RosterOfJobs, AJobIsOneUsersClientsUnderOneNameAndEndsWithTheLast) {
  FakeSession& first = add_client("train");
  FakeSession& second = add_client("train");
  EXPECT_EQ(client(first).job, client(second).job);
  EXPECT_NE(client(first).job, client(add_client("train", other_user)).job);
  end(first);
  EXPECT_NE(roster_.find_job(some_user, "train"), nullptr);
  end(second);
  EXPECT_EQ(roster_.find_job(some_user, "train"), nullptr);
  EXPECT_NE(roster_.find_job(other_user, "train"), nullptr);
}

TEST_F(RosterOfJobs, AClientWithNoConnectionKeepsItsBytesUntilItsLockIsGone) {
  FakeSession& session = add_client("train");
  arbiter_.restore_held(client(session).id, device_a, 8_MiB);
  session.close();
  EXPECT_EQ(held(), 8_MiB);
  EXPECT_LT(leases_.due(scheduler_.now()), TimePoint::max());
  end(session);
  EXPECT_EQ(held(), 0_B);
  EXPECT_EQ(leases_.due(scheduler_.now()), TimePoint::max());
  EXPECT_TRUE(std::filesystem::is_empty(folder_ / "leases"));
}

TEST_F(RosterOfJobs, AConnectionThatOutlastsItsLockIsClosed) {
  FakeSession& session = add_client("train");
  leases_.close_orphaned_sessions();
  EXPECT_TRUE(session.is_open());
  session.lock = {};
  leases_.close_orphaned_sessions();
  EXPECT_FALSE(session.is_open());
  EXPECT_TRUE(roster_.jobs().empty());
}

TEST_F(RosterOfJobs, TheNextDaemonTakesOverBytesAndOptionsFromTheLeases) {
  FakeSession& session = add_client("train");
  set_option(session, "guarantee", "16m");
  arbiter_.restore_held(client(session).id, device_b, 8_MiB);
  ASSERT_TRUE(leases_.write(client(session)));

  Dispatcher dispatcher;
  Arbiter arbiter{{64_MiB, 64_MiB}};
  Roster roster{scheduler_, arbiter, devices_.list(), policy_, accounts_};
  ASSERT_TRUE(Leases(scheduler_, dispatcher, arbiter, roster, state_).restore());
  const Job* next = roster.find_job(some_user, "train");
  ASSERT_NE(next, nullptr);
  EXPECT_EQ(arbiter.ledger().job_on(next->id, device_b).held, 8_MiB);
  EXPECT_EQ(arbiter.ledger().job_on(next->id, device_b).guarantee, 16_MiB);
}

TEST_F(RosterOfJobs, ADeletedLeaseIsRenewedAndSentToItsClient) {
  FakeSession& session = add_client("train");
  std::filesystem::remove_all(folder_);
  state_.mend();
  EXPECT_EQ(session.all<wire::RenewLeaseT>().size(), 1);
  EXPECT_TRUE(client(session).lease->is_in_place());
}

TEST_F(RosterOfJobs, TurnsAreRefusedOnceASecondProcessOrDeviceIsUsed) {
  const Client& first = client(add_client("train"));
  const Client& second = client(add_client("train"));
  arbiter_.restore_held(first.id, device_a, 2_MiB);
  EXPECT_TRUE(roster_.check_turns(first.job, &first, device_a));
  EXPECT_FALSE(roster_.check_turns(first.job, &first, device_b));
  EXPECT_FALSE(roster_.check_turns(first.job, &second, device_a));
}

}  // namespace
}  // namespace vrampool::test
