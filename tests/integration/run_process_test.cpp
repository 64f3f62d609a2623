// Under `vrampool run`, a command is the process that it would have been without it.
#include <fcntl.h>
#include <sys/wait.h>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

const std::string spin = "echo ready; while :; do sleep 0.01; done";

class CommandsProcess : public PoolTest {
 protected:
  Words run(const std::string& script) const {
    return {program("vrampool"), "run", "--job", "a", "--", "sh", "-c", script};
  }
  Words pool() const { return {"VRAMPOOL_SOCKET=" + daemon_.socket()}; }
  bool has_job() const { return !daemon_.job("a").name.empty(); }

  Daemon& daemon_ = start({.backend = BackendKind::host, .capacity = "64m"});
};

TEST_F(CommandsProcess, HasItsCallersPidAndParentAndNoChild) {
  Process command{
      run("read -r children < /proc/$$/task/$$/children; echo $$ $PPID [$children]; read line"),
      pool()};
  ASSERT_TRUE(command.prints("]"));
  EXPECT_EQ(command.out(), text("{} {} []\n", command.pid(), getpid()));
  EXPECT_EQ(daemon_.job("a").clients.at(0).pid, command.pid());
}

TEST_F(CommandsProcess, HasTheFilesAndTheSignalsOfItsCallerAndNoOthers) {
  const Words caller{"env", "--ignore-signal=HUP,CHLD", "--block-signal=USR1"};
  for (const Words& look : {Words{"grep", "-E", "^(Sig[BIP]|ShdPnd)", "/proc/self/status"},
                            Words{"ls", "/proc/self/fd"}}) {
    const Outcome without = Process{caller + look}.wait();
    ASSERT_NE(without.out, "");
    EXPECT_EQ(Process(caller + Words{program("vrampool"), "run", "--"} + look, pool()).wait().out,
              without.out);
  }
}

TEST_F(CommandsProcess, GetsEverySignal) {
  for (const int signal :
       {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGTSTP, SIGWINCH, SIGXCPU, SIGRTMIN + 1}) {
    Process command{run(text("trap 'exit {0}' {0}; {1}", signal, spin)), pool()};
    ASSERT_TRUE(command.prints("ready"));
    command.signal(signal);
    EXPECT_TRUE(exits(command.wait(), signal));
  }
}

// As Jupyter interrupts a kernel. Nothing else is in the group that could repeat it.
TEST_F(CommandsProcess, GetsASignalToItsGroupOnceAndKeepsItsJob) {
  const Words command{"env", "--ignore-signal=INT"};
  Process waiting{command + run("echo ready; exec cat"), pool()};
  ASSERT_TRUE(waiting.prints("ready"));
  const auto members = Process{{"pgrep", "--pgroup", std::to_string(waiting.pid())}}.wait();
  EXPECT_EQ(members.out, text("{}\n", waiting.pid()));
  kill(-waiting.pid(), SIGINT);
  waiting.send("still here\n");
  ASSERT_TRUE(waiting.prints("still here"));
  EXPECT_TRUE(has_job());
}

TEST_F(CommandsProcess, GetsTheTerminalsCtrlCOnce) {
  Process command{run("trap 'echo INT' INT; trap 'exit 0' TERM; " + spin), pool(),
                  Process::Input::terminal};
  ASSERT_TRUE(command.prints("ready"));
  command.send("\x03");
  ASSERT_TRUE(command.prints("INT"));
  command.signal(SIGTERM);
  EXPECT_EQ(command.wait().out, "ready\nINT\n");
}

TEST_F(CommandsProcess, SeesItsParentDieAndKeepsItsJob) {
  const std::string watch =
      R"(echo ready; while grep -qx "PPid:.$PPID" /proc/$$/status; do sleep 0.01; done; echo orphaned; read line)";
  Process parent{Words{"bash", "-c", R"("$@" <&0 & wait)", "-"} + run(watch), pool()};
  ASSERT_TRUE(parent.prints("ready"));
  parent.kill();
  ASSERT_EVENTUALLY(parent.out() == "ready\norphaned\n");
  EXPECT_TRUE(has_job());
  parent.send("\n");
  ASSERT_EVENTUALLY(!has_job());
}

TEST_F(CommandsProcess, ClosesItsPipesForGood) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), 0);
  const UniqueFd from{ends[0]};
  Process command{
      run("exec >&- 3>&-; echo ready >&2; read line"), pool(), Process::Input::pipe, {ends[1]}};
  close(ends[1]);
  ASSERT_TRUE(command.prints("ready"));
  char any = 0;
  EXPECT_EQ(read(from.get(), &any, 1), 0);
}

// Python's communicate() reads to the end of the output before it waits.
TEST_F(CommandsProcess, EndsItsJobWithItsStatusBeforeItIsReaped) {
  const Process command{run("exit 7"), pool()};
  ASSERT_EVENTUALLY(daemon_.cli({"history"}).out.find("failed (status 7)") != std::string::npos);
}

TEST_F(CommandsProcess, IsQueuedAndRunWithItsStandardFilesClosed) {
  const auto holder =
      daemon_.start_cli({"run", "--guarantee", "64m", "sh", "-c", "echo ready; read line"});
  ASSERT_TRUE(holder->prints("ready"));
  const Words look{"sh", "-c", "! test -e /proc/$$/fd/0 -o -e /proc/$$/fd/2"};
  Process command{Words{"sh", "-c", R"(exec "$@" <&- 2>&-)", "-", program("vrampool"), "run",
                        "--job", "a", "--guarantee", "2m", "--"} +
                      look,
                  pool()};
  ASSERT_TRUE(daemon_.job_becomes("a", "admitting"));
  holder->wait();
  EXPECT_TRUE(exits(command.wait(), 0));
}

TEST_F(CommandsProcess, HasLeftItsJobForTheNextCommandThoughItsKeeperIsSlow) {
  const Words run{"run", "--job", daemon_.socket(), "--limit"};
  const auto first =
      daemon_.start_cli(run + Words{"8m", "--", "sh", "-c", "echo ready; read line; exit 4"});
  ASSERT_TRUE(first->prints("ready"));
  const pid_t keeper =
      std::stoi(Process{{"pgrep", "-f", "run --job " + daemon_.socket()}}.wait().out);
  kill(keeper, SIGSTOP);
  first->wait();
  const auto history = daemon_.start_cli({"history"});
  const auto second = daemon_.start_cli(run + Words{"16m", "true"});
  const bool both_ask =
      wait_until([&] { return !second->running() || open_fds(second->pid()) >= 5; });
  daemon_.status();
  kill(keeper, SIGCONT);
  ASSERT_TRUE(both_ask);
  EXPECT_TRUE(exits(second->wait(), 0));
  EXPECT_TRUE(mentions(history->wait().out, {"read line"}));
}

TEST_F(CommandsProcess, GoesOnIfItsKeeperIsKilled) {
  Process command{{program("vrampool"), "run", "--job", daemon_.socket(), "--", "sh", "-c",
                   "echo ready; read line; exit 5"},
                  pool()};
  ASSERT_TRUE(command.prints("ready"));
  const pid_t keeper =
      std::stoi(Process{{"pgrep", "-f", "run --job " + daemon_.socket()}}.wait().out);
  kill(keeper, SIGKILL);
  ASSERT_EVENTUALLY(daemon_.status().jobs.empty());
  EXPECT_TRUE(exits(command.wait(), 5));
}

TEST_F(CommandsProcess, IsAContainersFirstWithNoChildToWaitFor) {
  const Words contained{"unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"};
  if (Process{contained + Words{"true"}}.wait().exit_code != 0) {
    GTEST_SKIP() << "this user may make no namespaces here";
  }
  const std::string script = R"(exec perl -e 'print "$$ ", wait()')";
  EXPECT_EQ(Process(contained + run(script), pool()).wait().out, "1 -1");
}

}  // namespace
}  // namespace vrampool::test
