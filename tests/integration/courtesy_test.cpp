// Jobs that give no option, and take turns when their GPU is tight.
#include <climits>
#include <deque>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

// Trains one call at a time, with a floor of 4 MiB and a peak of 46.
class Trainer {
 public:
  Trainer(const Daemon& daemon, std::string name, TestClient::Options options,
          bool marks_steps = true)
      : daemon_(daemon), name_(std::move(name)), marks_steps_(marks_steps) {
    options["job"] = name_;
    client_.emplace(daemon, options);
    client_->start_malloc(4_MiB);
  }

  bool has_ended() const { return !client_; }
  bool has_failed() const { return failed_; }
  int steps() const { return steps_; }

  // Goes on to its next block, unless it has to wait for the last. It ends after step `last`.
  void advance(int last) {
    if (has_ended()) return;
    ASSERT_EVENTUALLY(client_->has_answer() || daemon_.job(name_).state != JobState::running);
    if (!client_->has_answer()) return;
    const Answer answer = client_->receive();
    failed_ = answer.status != Status::ok;
    if (!failed_) blocks_.push_back(std::stoull(answer.text));
    if (blocks_.size() == 4) {
      for (; blocks_.size() > 1; blocks_.pop_back()) client_->free(blocks_.back());
      if (marks_steps_) client_->step();
      ++steps_;
    }
    if (!failed_ && steps_ < last) return client_->start_malloc(14_MiB);
    client_->quit();
    client_.reset();
  }

 private:
  const Daemon& daemon_;
  const std::string name_;
  const bool marks_steps_;
  std::optional<TestClient> client_;
  std::vector<Address> blocks_;
  int steps_ = 0;
  bool failed_ = false;
};

class Courtesy : public PoolTest {
 protected:
  // They go in step with each other, so that with no turns all are half way up at once.
  long failures_of_four(const TestClient::Options& options, const std::string& config = {}) {
    const Daemon& daemon = start({.capacity = "64m", .config = config});
    std::deque<Trainer> trainers;
    for (int job = 0; job < 4; ++job) trainers.emplace_back(daemon, text("job-{}", job), options);
    EXPECT_TRUE(wait_until([&] {
      for (Trainer& trainer : trainers) trainer.advance(/*last=*/4);
      return std::ranges::all_of(trainers, &Trainer::has_ended);
    }));
    return std::ranges::count_if(trainers, &Trainer::has_failed);
  }
};

using FourJobs = Courtesy;

TEST_F(FourJobs, FinishInRoomForOnePeakWithNoOption) { EXPECT_EQ(failures_of_four({}), 0); }
TEST_F(FourJobs, FinishWithTheirPeaksGiven) { EXPECT_EQ(failures_of_four({{"peak", "48m"}}), 0); }
TEST_F(FourJobs, FinishWithTheirPeaksLearned) {
  EXPECT_EQ(failures_of_four({{"peak", "auto"}}), 0);
}
TEST_F(FourJobs, FinishWithAPeakFromTheConfig) {
  EXPECT_EQ(failures_of_four({}, "peak = '48m'"), 0);
}
TEST_F(FourJobs, FailWithTurnsOffByOption) { EXPECT_GT(failures_of_four({{"peak", "none"}}), 0); }
TEST_F(FourJobs, FailWithTurnsOffInTheConfig) {
  EXPECT_GT(failures_of_four({}, "peak = 'None'"), 0);
}

TEST_F(Courtesy, AJobThatMarksNoStepsHandsItsTurnOnAtItsFloor) {
  const Daemon& daemon = start({.capacity = "64m"});
  for (const TestClient::Options& options : {TestClient::Options{}, {{"peak", "48m"}}}) {
    Trainer first{daemon, "first", options, /*marks_steps=*/false};
    while (first.steps() < 4) first.advance(INT_MAX);
    TestClient second{daemon, {{"peak", "48m"}}};
    second.start_malloc(48_MiB);
    ASSERT_TRUE(wait_until([&] {
      first.advance(INT_MAX);
      return daemon.job("first").state != JobState::running;
    }));
    EXPECT_EQ(daemon.job("first").usage().held, 4_MiB);
    EXPECT_EQ(daemon.job("first").steps, 0);
    EXPECT_TRUE(answers(second.receive(), Status::ok));
  }
}

TEST_F(Courtesy, AJobThatGainsASecondProcessOrGpuLeavesTheQueueInSilence) {
  const Daemon& daemon = start({.capacity = "64m", .config = "wait = '1h'"});
  NEEDS_GPUS(daemon, 2);
  // It makes one small block after another, and so is at work and never gets to a step's end.
  TestClient learner{daemon, {{"job", "learner"}, {"CUDA_VISIBLE_DEVICES", "1"}}};
  learner.malloc(40_MiB);
  TestClient first{daemon, {{"job", "ranks"}}};
  first.start_malloc(8_MiB, 1);
  ASSERT_TRUE(wait_until([&] {
    learner.malloc(512_B);
    return daemon.job("ranks").state == JobState::queued;
  }));
  EXPECT_TRUE(mentions(daemon.job("ranks").blocker, {"'learner'", "not known yet"}));
  EXPECT_GE(daemon.job("learner").devices.at(0).claim, 40_MiB);
  EXPECT_EQ(daemon.device(1).reserved, 0_B);

  TestClient second{daemon, {{"job", "ranks"}}};
  second.malloc(8_MiB, 1);
  EXPECT_TRUE(answers(first.receive(), Status::ok));
  first.malloc(8_MiB, 0);
  EXPECT_TRUE(daemon.failures().empty());
}

TEST_F(Courtesy, AJobWhoseWaitRunsOutInTheQueueTakesFreeMemory) {
  const Daemon& daemon = start({.capacity = "64m"});
  TestClient learner{daemon};
  learner.malloc(40_MiB);
  TestClient hasty{daemon, {{"job", "hasty"}, {"wait", "200ms"}}};
  hasty.start_malloc(8_MiB);
  ASSERT_TRUE(wait_until([&] {
    learner.malloc(512_B);
    return hasty.has_answer();
  }));
  EXPECT_TRUE(answers(hasty.receive(), Status::ok));
  EXPECT_EQ(daemon.job("hasty").devices.at(0).activity.turns, 1);
}

}  // namespace
}  // namespace vrampool::test
