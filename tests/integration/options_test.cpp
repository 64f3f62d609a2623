// Whose options a job has, when processes and launchers come and go.
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

class Options : public PoolTest {
 protected:
  void SetUp() override { daemon_ = &start({.backend = BackendKind::host, .capacity = "64m"}); }
  Daemon& daemon() const { return *daemon_; }

  // In the script, $0 is `vrampool` and $1 a trace that allocates 10 MB.
  std::unique_ptr<Process> run(const Words& options, const std::string& script) const {
    const std::string trace = daemon().folder().write("t", "a 0 10000000 0\n");
    return daemon().start_cli(Words{"run"} + options +
                              Words{"--", "sh", "-c", script, program("vrampool"), trace});
  }

  // The variables that `run` has given to a command which is `env; cat`.
  static Words variables_of(Process& launcher) {
    EXPECT_TRUE(launcher.prints("ready"));
    Words variables;
    std::istringstream lines{launcher.out()};
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("VRAMPOOL_")) variables.push_back(line);
    }
    return variables;
  }
  static constexpr const char* show_and_idle = "env; echo ready; cat";

 private:
  Daemon* daemon_ = nullptr;
};

TEST_F(Options, HoldForAProcessThatStartsAfterItsLauncherHasEnded) {
  const auto launcher = run({"--limit", "8m", "--guarantee", "4m"}, show_and_idle);
  TestClient late{variables_of(*launcher)};
  EXPECT_TRUE(exits(launcher->wait(), 0));
  ASSERT_EVENTUALLY(daemon().status().jobs.empty());
  late.must("connect");
  EXPECT_TRUE(answers(late.try_malloc(10_MiB), Status::out_of_memory, {"limit"}));
  EXPECT_EQ(daemon().device().reserved, 4_MiB);
  EXPECT_EQ(late.process().err(), "");
}

TEST_F(Options, ThatWereSetHoldForSuchAProcessToo) {
  const auto launcher = run({"--job", "a", "--limit", "32m"}, show_and_idle);
  TestClient late{variables_of(*launcher)};
  EXPECT_TRUE(exits(daemon().cli({"set", "a", "--limit", "8m"}), 0));
  launcher->wait();
  ASSERT_EVENTUALLY(daemon().status().jobs.empty());
  late.must("connect");
  EXPECT_EQ(daemon().job("a").options["limit"], "8m");
}

TEST_F(Options, OfALaterJobOfTheSameNameAreNoSecretToSuchAProcess) {
  const auto launcher = run({"--job", "a", "--limit", "8m"}, show_and_idle);
  TestClient late{variables_of(*launcher)};
  launcher->wait();
  ASSERT_EVENTUALLY(daemon().status().jobs.empty());
  const TestClient namesake{daemon(), {{"job", "a"}}};
  late.must("connect");
  EXPECT_TRUE(mentions(late.process().err(), {"limit, not 8m"}));
}

TEST_F(Options, ThatACommandGaveEndWithItsProcesses) {
  const auto launcher = run({"--job", "a", "--priority", "1"}, show_and_idle);
  for (const std::string limit : {"8m", "32m"}) {
    TestClient trial{variables_of(*launcher) + Words{"VRAMPOOL_LIMIT=" + limit}};
    trial.must("connect");
    trial.malloc(2_MiB);
    EXPECT_EQ(daemon().job("a").options["limit"], limit);
    trial.quit();
    ASSERT_EVENTUALLY(daemon().job("a").clients.size() == 1);
  }
  const std::map<std::string, std::string> expected{{"priority", "1"}};
  EXPECT_EQ(daemon().job("a").options, expected);
}

TEST_F(Options, AreTheJobsEvenIfTheLauncherOnlyJoinedIt) {
  std::optional<TestClient> first{std::in_place, daemon(),
                                  TestClient::Options{{"job", "a"}, {"limit", "8m"}}};
  const auto launcher = run({"--job", "a"}, show_and_idle);
  TestClient late{variables_of(*launcher)};
  launcher->wait();
  first.reset();
  ASSERT_EVENTUALLY(daemon().status().jobs.empty());
  late.must("connect");
  EXPECT_EQ(daemon().job("a").options["limit"], "8m");
}

TEST_F(Options, OfARunningJobAreNotChangedByASecondRun) {
  const auto first = run({"--job", "train", "--guarantee", "32m"}, show_and_idle);
  ASSERT_TRUE(first->prints("ready"));
  const auto second = [&](const Words& options) {
    return run(Words{"--job", "train"} + options, "echo started")->wait();
  };
  for (const Words& other : {Words{"--guarantee", "2m"}, Words{"--guarantee", "48m"},
                             Words{"--guarantee", "none"}, Words{"--limit", "40m"}}) {
    const Outcome outcome = second(other);
    EXPECT_TRUE(exits(outcome, 125, {"train", other[1], "vrampool set"}));
    EXPECT_EQ(outcome.out, "");
  }
  EXPECT_TRUE(exits(second({"--guarantee", "32 MiB", "--limit", "none"}), 0));
  EXPECT_TRUE(exits(second({}), 0));
  EXPECT_EQ(daemon().device().reserved, 32_MiB);
  EXPECT_EQ(daemon().job("train").options.size(), 1);
}

TEST_F(Options, OfARunningJobAreNotChangedByAProcessThatJoinsWhichIsTold) {
  const auto launcher = run({"--job", "a", "--guarantee", "32m"}, show_and_idle);
  ASSERT_TRUE(launcher->prints("ready"));
  TestClient other{daemon(), {{"job", "a"}, {"guarantee", "2m"}, {"limit", "4m"}}};
  EXPECT_TRUE(mentions(other.process().err(), {"guarantee 32m, not 2m", "limit, not 4m"}));
  EXPECT_EQ(daemon().device().reserved, 32_MiB);
  other.malloc(40_MiB);
}

TEST_F(Options, OfAJobThatIsStillQueuedHoldToo) {
  TestClient holder{daemon(), {{"guarantee", "48m"}}};
  const auto first = run({"--job", "a", "--guarantee", "32m", "--limit", "40m"}, show_and_idle);
  ASSERT_TRUE(first->prints("Queued"));
  EXPECT_TRUE(exits(run({"--job", "a", "--guarantee", "2m"}, "true")->wait(), 125, {"32m"}));
  holder.quit();
  ASSERT_TRUE(first->prints("ready"));
  EXPECT_EQ(daemon().device().reserved, 32_MiB);
}

TEST_F(Options, OfAJobThatIsStillQueuedCanBeSet) {
  const TestClient holder{daemon(), {{"guarantee", "40m"}}};
  const auto queued = run({"--job", "b", "--guarantee", "40m"}, show_and_idle);
  ASSERT_TRUE(queued->prints("Queued"));
  EXPECT_TRUE(exits(daemon().cli({"set", "b", "--limit", "8m"}), 1, {"above the job's limit"}));
  EXPECT_TRUE(exits(daemon().cli({"set", "b", "--guarantee", "8m"}), 0));
  ASSERT_TRUE(queued->prints("VRAMPOOL_OUTER_GUARANTEE=8m"));
  EXPECT_EQ(daemon().device().reserved, 48_MiB);
}

TEST_F(Options, ThatTheFlagsLeftOpenAreTheCommandsToGiveUntilItAllocates) {
  const auto launcher = run({"--job", "a", "--limit", "16m"}, show_and_idle);
  const Words variables = variables_of(*launcher);
  TestClient script{variables + Words{"VRAMPOOL_LIMIT=32m", "VRAMPOOL_PRIORITY=2"}};
  script.must("connect");
  script.malloc(2_MiB);
  TestClient later{variables + Words{"VRAMPOOL_WAIT=1s"}};
  later.must("connect");
  const std::map<std::string, std::string> expected{{"limit", "16m"}, {"priority", "2"}};
  EXPECT_EQ(daemon().job("a").options, expected);
  EXPECT_TRUE(mentions(script.process().err(), {"limit 16m, not 32m"}));
}

TEST_F(Options, MakeARunInsideARunAJobOfItsOwn) {
  const auto sweep = run({"--job", "sweep", "--limit", "8m"}, R"(
      "$0" run --limit 16m -- "$0" replay "$1"; echo flag $?
      VRAMPOOL_PRIORITY=1 "$0" run -- "$0" replay "$1"; echo variable $?
      "$0" replay --limit 16m "$1"; echo replay $?
      "$0" run -- "$0" replay "$1"; echo none $?
      cat)");
  ASSERT_TRUE(sweep->prints("none"));
  EXPECT_TRUE(mentions(sweep->out(), {"flag 0", "variable 0", "replay 0", "none 1"}));
  const std::map<std::string, std::string> expected{{"limit", "8m"}};
  EXPECT_EQ(daemon().job("sweep").options, expected);
}

TEST_F(Options, OfAnInnerRunAreRefusedIfTheyWouldWaitForTheOuterToEnd) {
  const auto sweep = run({"--job", "sweep", "--guarantee", "40m"}, R"(
      "$0" run --guarantee 24m true; echo fits $?; "$0" run --guarantee 26m true)");
  const Outcome outcome = sweep->wait();
  EXPECT_TRUE(exits(outcome, 125, {"26.0 MiB", "sweep", "40.0 MiB"}));
  EXPECT_TRUE(mentions(outcome.out, {"fits 0"}));
}

}  // namespace
}  // namespace vrampool::test
