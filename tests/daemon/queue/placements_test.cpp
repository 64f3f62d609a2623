#include "daemon/queue/placements.hpp"

#include <gmock/gmock.h>

#include "daemon/system/limits.hpp"
#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

using testing::HasSubstr;

class Queueing : public Rig {
 protected:
  Queueing() {
    placements_.emplace(scheduler_, dispatcher_, arbiter_, roster_, devices_, chronicle_, policy_,
                        state_);
  }

  // For both devices.
  FakeSession& enqueue(const std::string& guarantee, Duration earlier = {},
                       const std::string& outer = {}) {
    wire::PlaceT place;
    place.gpus = 2;
    place.since = (scheduler_.now() - earlier).time_since_epoch().count();
    place.join = std::make_unique<wire::JoinT>();
    append(place.join->options) = {.key = "guarantee", .value = guarantee};
    place.join->outer_job = outer;
    FakeSession& session = connect();
    ask(session, std::move(place));
    return session;
  }
  static bool is_placed(const FakeSession& session) {
    return !session.all<wire::PlacedT>().empty();
  }
  Snapshot shown() {
    Snapshot snapshot;
    placements_->describe(snapshot);
    return snapshot;
  }
  void before_decision() override { placements_->advance(scheduler_.now()); }

  Chronicle chronicle_{scheduler_, dispatcher_, arbiter_, roster_, folder_ / "history.db"};
  std::optional<Placements> placements_;
};

TEST_F(Queueing, ARunIsToldOnceAndItsWaitCountsWhileItLasts) {
  EXPECT_TRUE(is_placed(enqueue("40m")));
  const FakeSession& second = enqueue("40m");
  for (int i = 0; i < 30; ++i) advance(1s);
  ASSERT_EQ(second.all<wire::QueuedT>().size(), 1);
  EXPECT_THAT(second.all<wire::QueuedT>()[0]->reason,
              HasSubstr("room for 24.0 MiB beside CUDA contexts: job 'job' of"));
  EXPECT_EQ(shown().queue_activity.queued, 30s);
  EXPECT_TRUE(roster_.jobs().empty());
}

TEST_F(Queueing, ARunThatIsPlacedAndStoppedLosesItsSeatsAfterAMinute) {
  const FakeSession& stopped = enqueue("40m");
  const FakeSession& next = enqueue("40m");
  advance(59s);
  EXPECT_FALSE(is_placed(next));
  EXPECT_THAT(shown().queue.at(0).blocker, HasSubstr("may be stopped"));
  advance(1s);
  EXPECT_FALSE(stopped.is_open());
  EXPECT_TRUE(is_placed(next));
}

TEST_F(Queueing, ANewDaemonPlacesNobodyUntilTheQueueHasComeBackInWhateverOrder) {
  placements_->await_returns(/*in_any_case=*/true);
  std::vector<FakeSession*> back;
  for (const Duration age : {1min, 2min, 3min}) {
    back.push_back(&enqueue("40m", age));
    advance(900ms);
  }
  EXPECT_EQ(shown().queue.size(), 3);
  const FakeSession& newcomer = enqueue("2m");
  EXPECT_FALSE(is_placed(newcomer));
  advance(100ms);
  EXPECT_TRUE(is_placed(*back[2]));
  EXPECT_FALSE(is_placed(*back[0]) || is_placed(*back[1]));
}

TEST_F(Queueing, AJobAtWorkKeepsTheRoomOfItsPeakAndOneAtRestOnlyThatOfItsLiveBytes) {
  FakeSession& other = add_client("other", other_user);
  arbiter_.restore_held(client(other).id, device_a, 60_MiB);
  arbiter_.on_return(client(other).id, device_a, 20_MiB);
  client(other).devices.at(device_a).sample.usage.idle = 30_MiB;
  const FakeSession& waiting = enqueue("50m");
  advance(9s);
  EXPECT_FALSE(is_placed(waiting));
  advance(1s);
  EXPECT_TRUE(is_placed(waiting));
}

TEST_F(Queueing, AForgottenJobsSmallGuaranteeLeavesEveryGpuWhole) {
  FakeSession& notebook = add_client("notebook", other_user);
  set_option(notebook, "guarantee", "2m");
  for (const DeviceId device : {device_a, device_b})
    arbiter_.restore_guarantee(job(notebook).id, device, 2_MiB);
  arbiter_.restore_held(client(notebook).id, device_a, 2_MiB);
  const FakeSession& waiting = enqueue("none");
  EXPECT_FALSE(is_placed(waiting));
  advance(long_inactive);
  EXPECT_TRUE(is_placed(waiting));
}

TEST_F(Queueing, AnInnerRunThatComesBackBeforeItsOuterJobStillGetsThatJobsSeats) {
  placements_->await_returns(/*in_any_case=*/true);
  const FakeSession& inner = enqueue("40m", 1min, "outer");
  job(add_client("outer")).seats = {{device_a, whole_gpu}, {device_b, whole_gpu}};
  advance(1s);
  EXPECT_TRUE(is_placed(inner));
}

TEST_F(Queueing, AUserWithAllThePlacedJobsThatTheyMayHaveCanStillStartInnerOnes) {
  for (size_t i = 0; i < max_placed_per_user; ++i)
    job(add_client(text("j{}", i))).seats = {{device_a, 1_B}};
  EXPECT_FALSE(is_placed(enqueue("2m")));
  EXPECT_THAT(shown().queue.at(0).blocker, HasSubstr("No more than 128 jobs"));
  EXPECT_TRUE(is_placed(enqueue("2m", 0s, "j0")));
}

TEST_F(Queueing, ACapOnPriorityBindsAJobThatGivesNone) {
  enqueue("40m");
  policy_.each_user.priority = -5;
  enqueue("40m");
  EXPECT_EQ(shown().queue.at(0).priority, -5);
}

TEST_F(Queueing, AReloadRefusesWhatCanNoLongerBeMet) {
  enqueue("40m");
  const FakeSession& waiting = enqueue("40m");
  policy_.each_user.guarantee = Amount{32_MiB};
  placements_->review_needs();
  settle();
  EXPECT_THAT(waiting.all<wire::FailureT>().at(0)->message, HasSubstr("cap of 32.0 MiB"));
  EXPECT_TRUE(shown().queue.empty());
}

}  // namespace
}  // namespace vrampool::test
