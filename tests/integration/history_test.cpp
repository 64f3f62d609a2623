// `vrampool history`.
#include <sched.h>
#include <sys/mount.h>

#include <fstream>

#include "base/scope_exit.hpp"
#include "ipc/stats_page.hpp"
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

const DaemonOptions on_host{
    .backend = BackendKind::host, .capacity = "64m", .config = "wait = '0s'"};

std::vector<JobRecord> history_of(const Daemon& daemon, const Words& words = {}) {
  return value_of(cli::parse_history(daemon.cli(Words{"history", "--json"} + words).out)).jobs;
}

Outcome run(const Daemon& daemon, const std::string& job, const std::string& script) {
  return daemon.cli({"run", "--job", job, "--", "sh", "-c", script});
}

using History = PoolTest;

TEST_F(History, SaysHowEachJobEndedAsSoonAsItsRunHas) {
  Daemon& daemon = start(on_host);
  EXPECT_TRUE(mentions(daemon.cli({"history"}).out, {"No job has ended"}));
  run(daemon, "fine", "true");
  run(daemon, "failing", "exit 3");
  run(daemon, "shot", "kill -KILL $$");
  const std::string trace = daemon.folder().write("trace", "a 0 90000000 0\n");
  run(daemon, "greedy", text("{} replay {}", program("vrampool"), trace));
  const std::vector<JobRecord> jobs = history_of(daemon);
  ASSERT_EQ(jobs.size(), 4);
  const auto ending = [](const JobRecord& job) {
    return text("{} {} {} {}", job.name, job.ending, job.exit_status.value_or(-1),
                job.signal.value_or(0));
  };
  EXPECT_EQ(ending(jobs[0]), "fine succeeded 0 0");
  EXPECT_EQ(ending(jobs[1]), "failing failed 3 0");
  EXPECT_EQ(ending(jobs[2]), "shot killed 137 9");
  EXPECT_EQ(ending(jobs[3]), "greedy out_of_memory 1 0");
  EXPECT_TRUE(mentions(daemon.cli({"history"}).out,
                       {"failed (status 3)", "sh -c exit 3", "All 4 that have ended"}));
  EXPECT_TRUE(daemon.process().prints("has ended: killed (SIGKILL)."));

  const auto whole =
      daemon.start_cli({"run", "--job", "whole", "--", "sh", "-c", "echo up; read _"});
  ASSERT_TRUE(whole->prints("up"));
  whole->kill();
  ASSERT_EVENTUALLY(history_of(daemon, {"whole"}).size() == 1);
  EXPECT_EQ(ending(history_of(daemon).back()), "whole killed 137 9");
  EXPECT_EQ(history_of(daemon, {"--last", "2", "--since", "1 week"}).size(), 2);
}

TEST_F(History, HasTheCommandWithNoWordOfRunsOwn) {
  Daemon& daemon = start(on_host);
  daemon.cli({"run", "--job", "bare", "true", "first", "--", "second"});
  daemon.cli({"run", "--gpus", "1", "--", "true", "--", "vrampool"});
  const std::vector<JobRecord> jobs = history_of(daemon);
  ASSERT_EQ(jobs.size(), 2);
  EXPECT_EQ(jobs[0].command, "true first -- second");
  EXPECT_EQ(jobs[1].command, "true -- vrampool");
  EXPECT_TRUE(mentions(daemon.cli({"history"}).out, {"  true first -- second\n"}));
}

TEST_F(History, HasAJobsPeaksAndFloorAndAdviceThatLetsItRun) {
  Daemon& daemon = start({.config = "wait = '0s'"});
  const std::string step = "a 1 300000000 0\nf 1\ns\n";
  const std::string trace = daemon.folder().write("fit.trace", "a 0 50000000 0\n" + step + step);
  const Words replay{"--", program("vrampool"), "replay", trace, "--step-time", "1s"};
  ASSERT_TRUE(exits(daemon.cli(Words{"run", "--job", "fit-1"} + replay), 0));
  const JobRecord job = history_of(daemon).at(0);
  EXPECT_EQ(job.uuids, Words{daemon.device().uuid});
  EXPECT_EQ(job.peak_live, 350'000'000_B);
  EXPECT_TRUE(job.peak_held >= job.peak_live && job.peak_held < 450_MiB) << to_text(job.peak_held);
  EXPECT_TRUE(job.floor >= 50'000'000_B && job.floor < 100_MiB) << to_text(job.floor);
  EXPECT_GE(job.ended - job.started, 2);
  EXPECT_GT(job.consumption.held_gib_hours, 0);

  const NextTime next =
      *value_of(cli::parse_history(daemon.cli({"history", "fit", "--json"}).out)).next_time;
  const std::string size = text("{}m", next.guarantee.value().count() >> 20);
  EXPECT_TRUE(
      mentions(daemon.cli({"history", "fit"}).out, {"--guarantee " + size, "--peak " + size}));
  EXPECT_TRUE(exits(daemon.cli(Words{"run", "--limit", size} + replay), 0));
}

TEST_F(History, AdvisesNoGuaranteeThatWouldBeRefused) {
  Daemon& daemon = start(on_host);
  const std::string trace = daemon.folder().write("trace", "a 0 64000000 0\n");
  ASSERT_TRUE(exits(run(daemon, "full", text("{} replay {}", program("vrampool"), trace)), 0));
  const std::string shown = daemon.cli({"history", "full"}).out;
  EXPECT_TRUE(mentions(shown, {"no more than 64.0 MiB"}));
  EXPECT_FALSE(mentions(shown, {"--guarantee"}));
  EXPECT_TRUE(exits(daemon.cli({"history", "--since", "1M"}), 2, {"30d"}));
}

TEST_F(History, CountsTheTimeInTheQueue) {
  Daemon& daemon = start(on_host);
  const auto holder = daemon.start_cli({"run", "--gpus", "1", "--", "sh", "-c", "echo up; read _"});
  ASSERT_TRUE(holder->prints("up"));
  const auto waiter = daemon.start_cli({"run", "--gpus", "1", "--job", "waiter", "true"});
  ASSERT_TRUE(waiter->prints("Queued"));
  ASSERT_EVENTUALLY(daemon.status().queue.at(0).queued_for > 300ms);
  holder->wait();
  waiter->wait();
  EXPECT_GT(history_of(daemon, {"waiter"}).at(0).consumption.waited, 300ms);
}

TEST_F(History, OutlivesADaemonThatIsKilledWithTheJobsThatRanOrEndedMeanwhile) {
  Daemon& daemon = start(on_host);
  TestClient lasting{daemon, {{"job", "lasting"}}};
  lasting.churn(40_MiB);
  lasting.must("trim 0");
  daemon.restart();
  const auto kept =
      daemon.start_cli({"run", "--job", "kept", "--", "sh", "-c", "echo up; read _; exit 7"});
  ASSERT_TRUE(kept->prints("up"));
  TestClient lost{daemon, {{"job", "lost"}}};
  run(daemon, "before", "exit 5");
  ASSERT_EQ(history_of(daemon).size(), 1);
  daemon.kill();
  lost.process().kill();
  daemon.start();
  kept->wait();
  lasting.quit();

  ASSERT_EVENTUALLY(history_of(daemon).size() == 4);
  EXPECT_EQ(history_of(daemon, {"before"}).at(0).exit_status, 5);
  EXPECT_EQ(history_of(daemon, {"kept"}).at(0).exit_status, 7);
  EXPECT_EQ(history_of(daemon, {"lost"}).at(0).ending.name, "unknown");
  EXPECT_GE(history_of(daemon, {"lasting"}).at(0).peak_held, 40_MiB);
}

TEST_F(History, TheEndOfAnEarlierProcessIsNotTakenForThatOfAJobThatIsLost) {
  Daemon& daemon = start(on_host);
  const auto job = daemon.start_cli({"run", "--job", "two", "--", "sh", "-c", "echo up; read _"});
  ASSERT_TRUE(job->prints("up"));
  {
    const Socket first = daemon.connect();
    wire::JoinT join;
    join.job = "two";
    append(join.devices, daemon.device().uuid, 0_B);
    const Message joined = value_of(first.call(std::move(join)));
    value_of(StatsPage::map(joined.fds.at(1))).slot(0).publish(Exit::success);
  }
  ASSERT_EVENTUALLY(daemon.job("two").clients.size() == 1);
  daemon.stop();
  job->kill();
  daemon.start();
  EXPECT_EQ(history_of(daemon).at(0).ending.name, "unknown");
}

TEST_F(History, OnAFullDiskJobsGoOnAndAreWrittenOnceThereIsRoom) {
  const TempFolder disk;
  const std::string root = disk / "";
  // In a mount namespace of this process's own.
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("small", root.c_str(), "tmpfs", 0, "size=256k") != 0) {
    GTEST_SKIP() << "It needs the right to mount a small file system";
  }
  const ScopeExit unmount{[&] { umount2(root.c_str(), MNT_DETACH); }};
  DaemonOptions options = on_host;
  options.arguments = {"--history-file", disk / "history.db"};
  Daemon& daemon = start(options);
  run(daemon, "early", "true");
  std::ofstream{disk / "filling"} << std::string((256_KiB).count(), 'x');
  EXPECT_TRUE(exits(run(daemon, "meanwhile", "exit 4"), 4));
  const Outcome shown = daemon.cli({"history"});
  EXPECT_TRUE(exits(shown, 0, {"not on record yet", "full"}));
  EXPECT_TRUE(mentions(shown.out, {"early"}));

  std::filesystem::remove(disk / "filling");
  ASSERT_EVENTUALLY(history_of(daemon).size() == 2);
  EXPECT_EQ(history_of(daemon).back().exit_status, 4);
}

TEST_F(History, AFileThatCannotBeOpenedLosesNoJob) {
  const TempFolder folder;
  DaemonOptions options = on_host;
  options.arguments = {"--history-file", folder / "missing/history.db"};
  Daemon& daemon = start(options);
  EXPECT_TRUE(exits(daemon.cli({"run", "--gpus", "1", "--job", "meanwhile", "true"}), 0));
  EXPECT_TRUE(exits(daemon.cli({"history"}), 1, {"missing/history.db", "No such file"}));
  std::filesystem::create_directory(folder / "missing");
  ASSERT_EVENTUALLY(history_of(daemon).size() == 1);
}

}  // namespace
}  // namespace vrampool::test
