#include <gmock/gmock.h>

#include "daemon/report/queries.hpp"
#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Reports : public Rig {
 protected:
  Reports() {
    arbiter_.restore_held(client(holder_).id, device_a, 60_MiB);
    client(holder_).command = "train --token=secret";
  }

  Refusal refusal() { return {client(asking_).id, device_a, Cause::timeout, 8_MiB}; }
  uint64_t counted() { return ledger_.device(device_a).activity.failures[number(Cause::timeout)]; }
  std::string status_for(uid_t uid) {
    FakeSession& session = connect(uid);
    const UniqueFd& file = session.answer(ask(session, wire::GetStatusT{}))->fds.at(0);
    std::string json(1 << 16, ' ');
    json.resize(pread(file.get(), json.data(), json.size(), 0));
    return json;
  }

  Catalog catalog_{arbiter_, roster_, policy_, state_};
  Waits waits_{scheduler_, dispatcher_, roster_, catalog_};
  Blockers blockers_{scheduler_, arbiter_, roster_, devices_, catalog_, waits_};
  Reporter reporter_{scheduler_, arbiter_,  roster_, devices_,         catalog_,
                     waits_,     blockers_, state_,  BackendKind::host};
  Failures failures_{scheduler_, dispatcher_, arbiter_, roster_, reporter_, blockers_, state_};
  Chronicle chronicle_{scheduler_, dispatcher_, arbiter_, roster_, folder_ / "history.db"};
  Placements placements_{scheduler_, dispatcher_, arbiter_, roster_,
                         devices_,   chronicle_,  policy_,  state_};
  Queries queries_{dispatcher_, roster_, catalog_, reporter_, failures_, placements_, chronicle_};
  FakeSession& holder_ = add_client("big");
  FakeSession& asking_ = add_client("small", other_user);
};

TEST_F(Reports, AWaitIsShownAndItsClientIsToldNowAndThenWhoHasTheMost) {
  ASSERT_TRUE(
      grants_.place({.reply = Reply{asking_, RequestId{1}},
                     .owner = client(asking_).id,
                     .batches = {{device_a, ChunkKind::of_client, {{ChunkId{1}, 8_MiB}}}}}));
  for (int i = 0; i < 4; ++i) {
    advance(500ms);
    blockers_.remind(tickets_, scheduler_.now());
  }
  const auto reminders = asking_.all<wire::QueuedT>();
  ASSERT_EQ(reminders.size(), 2);
  EXPECT_THAT(reminders[0]->reason, HasSubstr("job 'big'"));
  const Snapshot snapshot = reporter_.snapshot();
  EXPECT_EQ(snapshot.jobs.at(1).blocker, reminders[1]->reason);
  EXPECT_EQ(snapshot.jobs.at(1).blocked_for, 2s);
  EXPECT_EQ(snapshot.devices.at(0).free, 4_MiB);
}

TEST_F(Reports, TheErrorTheRecordAndTheCountAgree) {
  const Error error = failures_.refuse(refusal());
  EXPECT_THAT(error.message, HasSubstr("'big'"));
  EXPECT_EQ(failures_.records().at(0).message, error.message);
  EXPECT_EQ(counted(), 1);
}

TEST_F(Reports, ARefusalIsAFailureUnlessItsClientSaysThatItHasRecovered) {
  for (const uint64_t request : {1, 2, 3}) failures_.refuse_block(refusal(), RequestId{request});
  asking_.say(wire::VerdictT{.request = 1, .recovered = true});
  EXPECT_EQ(failures_.records().size(), 0);
  asking_.say(wire::VerdictT{.request = 2, .recovered = false});
  EXPECT_EQ(failures_.records().size(), 1);
  end(asking_);
  EXPECT_EQ(failures_.records().at(0).refusals, 2);
  EXPECT_EQ(counted(), 1);
}

class RefusedBlocks : public Reports {
 protected:
  RefusedBlocks() { client(asking_).stats = *StatsPage::map(*StatsPage::create()); }

  void refuse() { failures_.refuse_block(refusal(), std::nullopt); }
  void allocate() { client(asking_).stats->slot(0).publish({}, {}, ++allocations_); }
  void exit_with(Exit exit) {
    client(asking_).stats->slot(0).publish(exit);
    end(asking_);
  }
  void pass(Duration time) {
    advance(time);
    failures_.review();
  }
  std::deque<FailureRecord> stored() { return FailureLog{state_.failures_file()}.records(); }

 private:
  uint64_t allocations_ = 0;
};

TEST_F(RefusedBlocks, AProcessThatGoesOnHasOneRecordAndNoFailure) {
  for (int search = 0; search < 3; ++search) {
    for (int i = 0; i < 100; ++i) refuse();
    allocate();
    pass(1min);
  }
  end(asking_);
  EXPECT_EQ(counted(), 0);
  ASSERT_EQ(stored().size(), 1);
  EXPECT_EQ(stored()[0].refusals, 300);
  EXPECT_TRUE(stored()[0].recovered);
}

TEST_F(RefusedBlocks, OneThatDoesNotIsAFailureInTimeHoweverOftenItTriesAgain) {
  for (int second = 0; second < 90; ++second) {
    EXPECT_EQ(counted(), second / 30);
    refuse();
    pass(1s);
  }
  ASSERT_EQ(stored().size(), 1);
  EXPECT_FALSE(stored()[0].recovered);
}

TEST_F(RefusedBlocks, AFailureStaysOnRecordBesideLaterProbes) {
  refuse();
  pass(1min);
  refuse();
  allocate();
  pass(1min);
  ASSERT_EQ(stored().size(), 2);
  EXPECT_FALSE(stored()[0].recovered);
}

TEST_F(RefusedBlocks, AProcessThatAllocatesAsItDiesHasFailed) {
  refuse();
  allocate();
  pass(1s);
  exit_with(Exit::failure);
  EXPECT_EQ(counted(), 1);
  EXPECT_FALSE(stored().at(0).recovered);
}

TEST_F(RefusedBlocks, SoHasOneThatIsKilledSoonAfterItsOnlyRefusal) {
  refuse();
  allocate();
  exit_with(Exit::untold);
  EXPECT_EQ(counted(), 1);
}

TEST_F(RefusedBlocks, ASearchMayEndOnARefusal) {
  refuse();
  exit_with(Exit::success);
  EXPECT_EQ(counted(), 0);
}

TEST_F(RefusedBlocks, TheirRecordsMakeWayBeforeAnyFailures) {
  FailureLog log{folder_ / "other"};
  log.add({.job = "failed"});
  for (size_t i = 0; i < 2 * max_failures; ++i) log.add({.job = "probed", .recovered = true});
  EXPECT_EQ(log.records().size(), max_failures_per_user);
  EXPECT_EQ(log.records().front().job, "failed");
}

TEST_F(Reports, ACommandLineIsForItsUserAndTheAdministrators) {
  EXPECT_THAT(status_for(some_user), HasSubstr("secret"));
  EXPECT_THAT(status_for(0), HasSubstr("secret"));
  EXPECT_THAT(status_for(other_user), Not(HasSubstr("secret")));
}

TEST_F(Reports, ALoopOfFailingProcessesKeepsItsFirstAndLastAndPushesOutNoOtherFailure) {
  FailureLog log{folder_ / "other"};
  log.add({.time = 1000, .job = "notebook"});
  log.add({.time = 2000, .job = "train-1"});
  log.add({.time = 9000, .job = "train-2"});
  for (int i = 3; i < 1000; ++i) log.add({.time = 20000 + 5 * i, .job = text("train-{}", i)});
  std::vector<std::string> jobs;
  for (const FailureRecord& record : log.records()) jobs.push_back(record.job);
  EXPECT_THAT(jobs,
              testing::IsSupersetOf({"notebook", "train-1", "train-2", "train-3", "train-999"}));
}

TEST_F(Reports, AFullRecordTakesFromTheUserWhoHasMostAndWhatIsAWeekOldFirst) {
  FailureLog log{folder_ / "other"};
  log.add({.job = "rare", .uid = 9});
  for (size_t i = 0; i < 4 * max_failures; ++i) log.add({.job = "many", .uid = uid_t(i % 8)});
  EXPECT_EQ(log.records().size(), max_failures);
  EXPECT_EQ(log.records().front().job, "rare");

  for (size_t i = 0; i < max_failures; ++i) log.add({.time = 8 * 86400, .job = "new", .uid = 9});
  EXPECT_EQ(std::ranges::count(log.records(), "rare", &FailureRecord::job), 0);
}

}  // namespace
}  // namespace vrampool::test
