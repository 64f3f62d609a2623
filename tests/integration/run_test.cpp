// `vrampool run`.
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

const DaemonOptions on_host{.backend = BackendKind::host, .capacity = "64m"};

Words shell(const std::string& script) { return {"--", "sh", "-c", script}; }

// A command that says "ready PID", and then lasts until its input closes.
const Words idler = shell("echo ready $$; read line; exit 0");

pid_t ready_pid(Process& run) {
  if (!run.prints("ready")) throw std::runtime_error("The command did not start: " + run.err());
  return std::stoi(run.out().substr(run.out().find("ready") + 5));
}

using Running = PoolTest;

TEST_F(Running, PassesOnTheExitStatusOrTheSignalThatEndedTheCommand) {
  Daemon& daemon = start(on_host);
  EXPECT_TRUE(exits(daemon.cli({"run", "true"}), 0));
  EXPECT_TRUE(exits(daemon.cli(Words{"run"} + shell("exit 42")), 42));
  EXPECT_EQ(daemon.cli(Words{"run"} + shell("kill -KILL $$")).signal, SIGKILL);
  EXPECT_EQ(daemon.cli(Words{"run"} + shell("kill -TERM $$")).signal, SIGTERM);
  EXPECT_TRUE(exits(daemon.cli({"run", "--", "no-such-program"}), 127, {"no-such-program"}));
  EXPECT_TRUE(exits(daemon.cli({"run", "--", daemon.folder().write("data", "")}), 126));
}

TEST_F(Running, GivesTheCommandItsWordsUntouched) {
  Daemon& daemon = start(on_host);
  const Words command{"printf", "<%s>", "[a,b]", "", "--limit", "status", "--", "$HOME *", "-h"};
  for (const Words& run : {Words{"run", "--"}, Words{"run", "--limit", "8m"}}) {
    EXPECT_EQ(daemon.cli(run + command).out, "<[a,b]><><--limit><status><--><$HOME *><-h>");
  }
}

TEST_F(Running, NeverStartsTheCommandOutsideThePool) {
  const TempFolder folder;
  const auto run = [&](const Words& options) {
    const Words touch{"--", "touch", folder / "started"};
    return Process{Words{program("vrampool"), "run"} + options + touch}.wait();
  };
  EXPECT_TRUE(exits(run({}), 125, {"Cannot reach", "--standalone"}));
  EXPECT_TRUE(exits(run({"--limt", "8g"}), 2, {"--limt"}));
  EXPECT_TRUE(exits(run({"--wait", "-1"}), 2));
  EXPECT_FALSE(std::filesystem::exists(folder / "started"));
  EXPECT_TRUE(exits(Process{{program("vrampool"), "run"}}.wait(), 2, {"no command"}));
}

TEST_F(Running, MakesAJobOfItsOwnUnlessOneIsNamed) {
  Daemon& daemon = start(on_host);
  std::vector<std::unique_ptr<Process>> runs;
  for (const Words& options : {Words{}, Words{}, Words{"--job", "both"}, Words{"--job", "both"}}) {
    runs.push_back(daemon.start_cli(Words{"run"} + options + idler + Words{"src/train.py"}));
    ready_pid(*runs.back());
  }
  EXPECT_EQ(daemon.status().jobs.size(), 3);
  EXPECT_EQ(daemon.job("train-1").clients.size(), 1);
  EXPECT_EQ(daemon.job("both").clients.size(), 2);
}

TEST_F(Running, PutsEveryChildInTheJobAndLetsNoneUndoASet) {
  Daemon& daemon = start();
  const std::string trace = daemon.folder().write("t", "a 0 10000000 0\n");
  const auto run = daemon.start_cli(Words{"run", "--job", "a"} +
                                        shell(R"("$0" replay "$1"; echo first $?; read line;
                                            cd /; "$0" replay "$1")") +
                                        Words{program("vrampool"), trace},
                                    {"VRAMPOOL_LIMIT=8m"});
  ASSERT_TRUE(run->prints("first 1"));
  EXPECT_TRUE(exits(daemon.cli({"set", "a", "--limit", "16m"}), 0));
  const Outcome outcome = run->wait();
  EXPECT_TRUE(exits(outcome, 0, {"limit"}));
  EXPECT_TRUE(mentions(outcome.out, {"a: 1 events"}));
}

TEST_F(Running, QueuesForItsGuaranteeBeforeTheCommandStartsAndSaysWhy) {
  Daemon& daemon = start({.capacity = "64m"});
  TestClient holder{daemon, {{"job", "holder"}}};
  const Address block = holder.malloc(48_MiB);
  const auto run =
      daemon.start_cli(Words{"run", "--job", "a", "--guarantee", "32m", "--wait", "0"} + idler);
  ASSERT_TRUE(run->prints("Queued"));
  EXPECT_TRUE(mentions(run->err(), {"32.0 MiB", "holder"}));
  EXPECT_EQ(daemon.job("a").state.name, "admitting");
  EXPECT_EQ(run->out(), "");

  holder.free(block);
  ready_pid(*run);
  EXPECT_EQ(daemon.device().reserved, 32_MiB);
  EXPECT_TRUE(exits(run->wait(), 0));
  ASSERT_EVENTUALLY(!daemon.device().reserved);
}

TEST_F(Running, GuaranteesOnlyTheGpusThatTheCommandSees) {
  NEEDS_SIMULATION("promise the order of four GPUs");
  Daemon& daemon = start();
  const auto run =
      daemon.start_cli(Words{"run", "--guarantee", "50%"} + idler, {"CUDA_VISIBLE_DEVICES=1,2"});
  ready_pid(*run);
  for (size_t gpu = 0; gpu < 4; ++gpu) {
    EXPECT_EQ(daemon.device(gpu).reserved, gpu == 1 || gpu == 2 ? 512_MiB : 0_B);
  }
  EXPECT_FALSE(daemon.machine().made_context(run->pid()));
}

TEST_F(Running, RefusesAGuaranteeThatCanNeverBeMet) {
  Daemon& daemon = start(on_host);
  const Outcome outcome = daemon.cli({"run", "--guarantee", "65m", "--", "echo", "started"});
  EXPECT_TRUE(exits(outcome, 125, {"guarantee", "64.0 MiB"}));
  EXPECT_EQ(outcome.out, "");
  EXPECT_TRUE(exits(daemon.cli({"run", "--guarantee", "32m", "--limit", "16m", "true"}), 125,
                    {"guarantee", "limit"}));
}

TEST_F(Running, CtrlCEndsTheQueueAndTheWaitForAStoppedDaemon) {
  Daemon& daemon = start(on_host);
  const TestClient holder{daemon, {{"guarantee", "64m"}}};
  const Words command = Words{"run", "--job", "a", "--guarantee", "2m"} + idler;
  const auto queued = daemon.start_cli(command, {}, Process::Input::terminal);
  ASSERT_TRUE(queued->prints("Queued"));
  queued->send("\x03");
  EXPECT_EQ(queued->wait().signal, SIGINT);
  EXPECT_EQ(queued->out(), "");
  ASSERT_EVENTUALLY(daemon.job("a").name.empty());

  daemon.process().freeze();
  const auto unanswered = daemon.start_cli(command);
  ASSERT_EVENTUALLY(open_fds(unanswered->pid()) >= 5);
  unanswered->signal(SIGINT);
  EXPECT_EQ(unanswered->wait().signal, SIGINT);
  daemon.process().signal(SIGCONT);
}

TEST_F(Running, OutlastsADaemonThatEndsBeforeItsWelcome) {
  Daemon& daemon = start(on_host);
  daemon.stop();
  Socket listener{value_of(Socket::listen(daemon.socket()))};
  const auto run = daemon.start_cli({"run", "true"});
  ASSERT_TRUE(listener.wait_readable(patience));
  listener.close();
  daemon.start();
  EXPECT_TRUE(exits(run->wait(), 0));
}

TEST_F(Running, NamesAJobAfterItsScriptOrModuleAndNoOtherArgument) {
  Daemon& daemon = start(on_host);
  const std::string python = daemon.folder().write("python3", "#!/bin/sh\necho $VRAMPOOL_JOB");
  std::filesystem::permissions(python, std::filesystem::perms::owner_all);
  const auto name = [&](const Words& command) {
    return daemon.cli(Words{"run", "--"} + command).out;
  };
  EXPECT_EQ(name({python, "-m", "pkg.train", "--config", "private.py"}), "pkg.train-1\n");
  EXPECT_EQ(name({python, "-c", "pass", "private.py"}), "python3-2\n");
  EXPECT_EQ(name({"env", "KEY=private.py", python}), "env-3\n");
  EXPECT_EQ(name({python, "-m", "torch.distributed.run", "train.py"}), "train-4\n");
}

TEST_F(Running, KeepsItsJobAndItsPlaceAcrossARestart) {
  Daemon& daemon = start(on_host);
  const auto first = daemon.start_cli(Words{"run", "--job", "a", "--guarantee", "48m"} + idler);
  ready_pid(*first);
  EXPECT_TRUE(exits(daemon.cli({"set", "a", "--guarantee", "40m"}), 0));
  const auto second = daemon.start_cli(Words{"run", "--job", "b", "--guarantee", "48m"} + idler);
  ASSERT_TRUE(second->prints("Queued"));

  daemon.kill();
  daemon.start();
  ASSERT_EVENTUALLY(daemon.job("a").clients.at(0).connected);
  ASSERT_TRUE(daemon.job_becomes("b", "admitting"));
  EXPECT_EQ(daemon.device().reserved, 40_MiB);
  EXPECT_TRUE(exits(first->wait(), 0));
  ready_pid(*second);
}

class Standalone : public testing::Test {
 protected:
  // The command prints the private daemon's socket, and the daemon's status.
  Process& start(const Words& environment) {
    const std::string script =
        R"(echo "$VRAMPOOL_SOCKET"; "$0" status; echo ready $$; read line; exit 3)";
    run_.emplace(Words{program("vrampool"), "run", "--standalone"} + shell(script) +
                     Words{program("vrampool")},
                 environment);
    ready_pid(*run_);
    const std::string socket = run_->out().substr(0, run_->out().find('\n'));
    daemon_ = value_of(value_of(Socket::connect(socket)).peer()).pid;
    folder_ = std::filesystem::path{socket}.parent_path();
    return *run_;
  }

  const sim::Machine no_gpus_{{.gpus = 0}};
  std::optional<Process> run_;
  pid_t daemon_ = 0;
  std::filesystem::path folder_;
};

TEST_F(Standalone, UsesTheGpusIfThereAreAnyAndLeavesNothingBehind) {
  const sim::Machine machine;
  const Outcome outcome = start(real_driver() ? Words{} : machine.environment()).wait();
  EXPECT_TRUE(exits(outcome, 3, {"cuda backend"}));
  EXPECT_TRUE(mentions(outcome.out, {"cuda backend", "GPU-"}));
  ASSERT_EVENTUALLY(!is_alive(daemon_) && !std::filesystem::exists(folder_));
  EXPECT_EQ(machine.violations(), Words{});
}

TEST_F(Standalone, UsesHostMemoryWithNoGpuAndSaysSo) {
  const Outcome outcome = start(no_gpus_.environment()).wait();
  EXPECT_TRUE(exits(outcome, 3, {"host backend", "No GPU"}));
  EXPECT_TRUE(mentions(outcome.out, {"host backend"}));
}

TEST_F(Standalone, HasADaemonThatNeverOutlivesIt) {
  start(no_gpus_.environment()).kill();
  ASSERT_EVENTUALLY(!is_alive(daemon_) && !std::filesystem::exists(folder_));
}

TEST_F(Standalone, KeepsItsDaemonThroughSignalsToTheCommandsGroup) {
  const std::string script =
      R"(trap '' INT HUP TERM; kill -INT 0; kill -HUP 0; kill -TERM 0; "$0" status)";
  Process run{Words{program("vrampool"), "run", "--standalone"} + shell(script) +
                  Words{program("vrampool")},
              no_gpus_.environment()};
  EXPECT_TRUE(exits(run.wait(), 0));
}

TEST_F(Standalone, SaysWhyItsDaemonDidNotStartAndStartsNoCommand) {
  const TempFolder folder;
  std::filesystem::copy(program("vrampool"), folder / "vrampool");
  const Words library{"LD_LIBRARY_PATH=" + program("../lib")};
  Process run{{folder / "vrampool", "run", "--standalone", "echo", "started"},
              no_gpus_.environment() + library};
  const Outcome outcome = run.wait();
  EXPECT_TRUE(exits(outcome, 125, {"Cannot run", "vrampoold", "was not started"}));
  EXPECT_EQ(outcome.out, "");
}

TEST_F(Standalone, LetsTheCommandGoOnIfTheDaemonDies) {
  Process& run = start(no_gpus_.environment());
  kill(daemon_, SIGKILL);
  EXPECT_TRUE(run.prints("private daemon has ended"));
  EXPECT_TRUE(exits(run.wait(), 3));
}

}  // namespace
}  // namespace vrampool::test
