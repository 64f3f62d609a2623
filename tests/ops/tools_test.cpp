// `vrampool top`, `vrampool doctor` and the NVTX timeline.
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

size_t occurrences(const std::string& whole, std::string_view part) {
  size_t count = 0;
  for (size_t at = whole.find(part); at != std::string::npos; at = whole.find(part, at + 1))
    ++count;
  return count;
}

// `vrampool top` in a tmux server of its own.
class TopWindow {
 public:
  TopWindow(const Daemon& daemon, int columns, int rows)
      : server_(tmux() + Words{"-D"}, daemon.environment()) {
    const Words command{"-N",
                        "new-session",
                        "-d",
                        "-x",
                        std::to_string(columns),
                        "-y",
                        std::to_string(rows),
                        "sh",
                        "-c",
                        R"(trap : INT; "$0" top; echo "status $?"; read _)",
                        program("vrampool")};
    if (!wait_until([&] { return control(command).exit_code == 0; })) {
      throw std::runtime_error("tmux did not start: " + server_.err());
    }
  }

  Outcome control(const Words& command) const { return Process{tmux() + command}.wait(); }
  std::string screen() const { return control({"capture-pane", "-p"}).out; }

  testing::AssertionResult shows(const Words& parts) const {
    (void)wait_until([&] { return static_cast<bool>(mentions(screen(), parts)); });
    return mentions(screen(), parts);
  }

 private:
  Words tmux() const { return {"tmux", "-u", "-f", "/dev/null", "-S", folder_ / "tmux"}; }

  TempFolder folder_;
  Process server_;
};

using Top = PoolTest;

TEST_F(Top, FollowsTheJobsAndOutlivesTheDaemon) {
  Daemon& daemon = start({.machine = {.gpus = 1}});
  TestClient client{daemon, {{"job", "訓練 %s"}}};
  client.malloc(256_MiB);
  const TopWindow top{daemon, 102, 12};
  EXPECT_TRUE(top.shows({"訓練 %s", "256.0 MiB", "768.0 MiB free of 1.00 GiB"}));
  // A quarter of each of two bars of 28 cells, and the legend.
  EXPECT_EQ(occurrences(top.screen(), "█"), 7 + 7 + 1) << top.screen();

  daemon.kill();
  EXPECT_TRUE(top.shows({"Waiting for the daemon"}));
  daemon.start();
  client.malloc(256_MiB);
  EXPECT_TRUE(top.shows({"訓練 %s", "512.0 MiB free"}));

  top.control({"send-keys", "q"});
  EXPECT_TRUE(top.shows({"status 0"}));
}

TEST_F(Top, CtrlCQuitsItAsQDoes) {
  const TopWindow top{start(), 80, 12};
  ASSERT_TRUE(top.shows({"GPU 0"}));
  top.control({"send-keys", "C-c"});
  ASSERT_TRUE(top.shows({"status "}));
  EXPECT_TRUE(mentions(top.screen(), {"status 0"}));
  EXPECT_FALSE(mentions(top.screen(), {"GPU 0"}));
}

TEST_F(Top, ShowsANamedSegmentUnderItsGpu) {
  Daemon& daemon = start({.machine = {.gpus = 2}});
  const std::string file = daemon.folder().write("file", "bytes");
  ASSERT_TRUE(exits(daemon.cli({"segment", "put", "table", file, "--devices", "1"}), 0));
  const TopWindow top{daemon, 80, 12};
  ASSERT_TRUE(top.shows({"/table", "2.0 MiB", "segment, 0 open"}));
  const std::string screen = top.screen();
  EXPECT_GT(screen.find("/table"), screen.find(daemon.device(1).uuid.substr(0, 12))) << screen;
  EXPECT_TRUE(exits(daemon.cli({"segment", "rm", "table"}), 0));
}

TEST_F(Top, ShowsTheQueueInOrder) {
  Daemon& daemon = start({.machine = {.gpus = 1}});
  TestClient holder{daemon, {{"guarantee", "1g"}}};
  const auto early = daemon.start_cli({"run", "--gpus", "1", "--job", "early", "true"});
  ASSERT_TRUE(early->prints("Queued"));
  const auto urgent =
      daemon.start_cli({"run", "--gpus=1", "--job=urgent", "--priority=1", "--peak=8m", "true"});
  const TopWindow top{daemon, 100, 14};
  ASSERT_TRUE(top.shows({"GPU 0  GPU-", "Queued for GPUs: 2", "1 x 8.0 MiB", "1 whole GPU"}));
  EXPECT_LT(top.screen().find("/urgent"), top.screen().find("/early"));
}

TEST_F(Top, ScrollsAndResizes) {
  Daemon& daemon = start({.machine = {.gpus = 8}});
  const std::string last = daemon.device(7).uuid.substr(0, 12);
  const TopWindow top{daemon, 80, 10};
  ASSERT_TRUE(top.shows({"HELD"}));
  EXPECT_FALSE(mentions(top.screen(), {last}));
  top.control({"send-keys", "PageDown", "PageDown", "PageDown", "PageDown"});
  EXPECT_TRUE(top.shows({last}));
  top.control({"resize-window", "-x", "3", "-y", "1"});
  top.control({"send-keys", "Down"});
  top.control({"resize-window", "-x", "120", "-y", "40"});
  EXPECT_TRUE(top.shows({"HELD", last}));
}

TEST_F(Top, PointsAPipeToStatus) {
  EXPECT_TRUE(exits(start().cli({"top"}), 1, {"vrampool status"}));
}

// With no Python on the PATH, so that the result does not depend on what is installed.
const Words no_python{"PATH=/nonexistent"};

using Doctor = PoolTest;

TEST_F(Doctor, PassesAHealthyMachineAndNamesMissingLinks) {
  Daemon& daemon = start({.machine = {.gpus = 3, .peer_links = {{{0, 1}, {1, 2}}}}});
  const Outcome outcome = daemon.cli({"doctor"}, no_python);
  EXPECT_TRUE(exits(outcome, 0));
  EXPECT_TRUE(mentions(outcome.out, {"ok     socket", "ok     driver", daemon.device(2).uuid,
                                     "GPUs: 0-2.", "ok     grant", "no python3"}));
}

TEST_F(Doctor, GivesEachFailureItsRemedy) {
  Daemon& daemon = start();
  const auto fails_with = [&](const std::string& setup, const Words& parts) {
    const Outcome outcome =
        Process{{"/bin/sh", "-c", setup + R"(; exec "$0" doctor)", program("vrampool")},
                daemon.environment() + no_python}
            .wait();
    EXPECT_TRUE(exits(outcome, 1, {"failed"})) << setup;
    EXPECT_TRUE(mentions(outcome.out, parts));
  };
  fails_with("VRAMPOOL_SOCKET=$VRAMPOOL_SOCKET.absent",
             {"FAILED socket", "systemctl start", "ok     driver"});
  fails_with("export CUDA_VISIBLE_DEVICES=", {"FAILED driver", "CUDA_VISIBLE_DEVICES"});
  fails_with("ulimit -n 100", {"FAILED limits", "100", "ulimit -n"});

  const std::string python =
      daemon.folder().write("python3", "#!/bin/sh\necho Install g++. >&2; exit 1\n");
  std::filesystem::permissions(python, std::filesystem::perms::owner_all);
  fails_with("PATH=" + daemon.folder() / "", {"FAILED torch        Install g++."});

  daemon.machine().fail(sim::Call::import_handle, CUDA_ERROR_INVALID_DEVICE);
  fails_with("true", {"FAILED grant", "cuMemImportFromShareableHandle"});
}

const std::string recorder = "NVTX_INJECTION64_PATH";

using Timeline = PoolTest;

TEST_F(Timeline, ShowsWhyAnAllocationStalledAndLeavesTheFastPathAlone) {
  Daemon& daemon = start({.environment = {recorder + "=" NVTX_RECORDER}});
  TestClient holder{daemon, {{recorder, NVTX_RECORDER}, {"job", "holder"}}};
  TestClient stalled{daemon, {{recorder, NVTX_RECORDER}}};
  const Address block = holder.malloc(800_MiB);
  EXPECT_TRUE(mentions(holder.process().err(),
                       {"nvtx thread vrampool-socket", "nvtx thread vrampool-shrink",
                        "nvtx vrampool start grow 838860800", "start map", "end map", "end grow"}));

  stalled.start_malloc(800_MiB);
  ASSERT_TRUE(stalled.process().prints("nvtx vrampool mark"));
  EXPECT_TRUE(mentions(stalled.process().err(), {"start wait", "holder"}));
  EXPECT_FALSE(mentions(stalled.process().err(), {"end wait"}));
  holder.free(block);
  const Answer answer = stalled.receive();
  ASSERT_TRUE(answers(answer, Status::ok));
  EXPECT_TRUE(holder.process().prints("end reclaim"));
  EXPECT_TRUE(mentions(holder.process().err(), {"start unmap"}));
  EXPECT_TRUE(mentions(daemon.process().err(), {"nvtx thread", "start create", "end create"}));

  stalled.must("free " + answer.text);
  const std::string before = stalled.process().err();
  EXPECT_EQ(occurrences(before, " start "), occurrences(before, " end "));
  for (int i = 0; i < 20; ++i) stalled.churn(100_MiB);
  EXPECT_EQ(stalled.process().err(), before);
}

TEST_F(Timeline, ShowsATurnAndTheQueueForIt) {
  Daemon& daemon = start({.machine = {.gpus = 1}, .environment = {recorder + "=" NVTX_RECORDER}});
  TestClient first{daemon, {{"peak", "800m"}}};
  TestClient second{daemon, {{recorder, NVTX_RECORDER}, {"peak", "800m"}}};
  first.malloc(700_MiB);
  EXPECT_TRUE(daemon.process().prints("start turn"));
  second.start_malloc(700_MiB);
  EXPECT_TRUE(second.process().prints("start queue for turn"));
  first.quit();
  ASSERT_TRUE(answers(second.receive(), Status::ok));
  EXPECT_TRUE(mentions(second.process().err(), {"end queue for turn"}));
  EXPECT_TRUE(daemon.process().prints("end turn"));
}

}  // namespace
}  // namespace vrampool::test
