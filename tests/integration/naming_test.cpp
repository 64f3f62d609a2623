// The command speaks of GPUs, processes and jobs as people do.
#include <gmock/gmock.h>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

using testing::ContainsRegex;
using Naming = PoolTest;

// This one is for a real driver too.
TEST_F(Naming, AJobThatWasPlacedIsInTheHistoryWithTheIndexOfItsGpu) {
  Daemon& daemon = start();
  const std::string trace = daemon.folder().write("trace", "a 0 1000 0\n");
  ASSERT_TRUE(exits(daemon.cli({"run", "--gpus", "1", "--guarantee", "8m", "--",
                                program("vrampool"), "replay", trace}),
                    0));
  const std::string history = daemon.cli({"history", "--json"}).out;
  const std::vector<DeviceSnapshot> gpus = daemon.status().devices;
  const auto used =
      std::ranges::find(gpus, json_text(history, "/jobs/0/uuids/0"), &DeviceSnapshot::uuid);
  ASSERT_NE(used, gpus.end());
  if (!used->index && real_driver())
    GTEST_SKIP() << "NVML has no index for it, as for a MIG instance";
  EXPECT_EQ(json_number(history, "/jobs/0/indices/0"), used->index.value());
}

TEST_F(Naming, AGpuHasNvidiaSmisIndexWhateverItsOrdinalAndItsPlaceInThePool) {
  NEEDS_SIMULATION("have these GPUs");
  Daemon& daemon = start({.environment = {"CUDA_VISIBLE_DEVICES=3,1"}});
  const std::string uuid = daemon.machine().uuid(3);
  EXPECT_EQ(daemon.device(0).index, 3);
  EXPECT_THAT(daemon.cli({"status"}).out, ContainsRegex("\n *3  " + uuid.substr(0, 12)));
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_device_info", uuid + R"(",gpu="3")"), 1);
  TestClient client{daemon, {{"CUDA_VISIBLE_DEVICES", "3"}, {"limit", "8m"}}};
  EXPECT_TRUE(
      answers(client.try_malloc(16_MiB), Status::out_of_memory, {text("GPU 3 ({})", uuid)}));
}

TEST_F(Naming, StatusAndErrorsNameWhoHasMemoryOutsideThePoolAndWhoHasASegment) {
  NEEDS_SIMULATION("fill a GPU");
  Daemon& daemon = start(
      {.capacity = "",
       .config = "wait = '0s'",
       .machine = {.gpus = 1, .memory_per_gpu = 2 * sim::gib, .context_bytes = 300 * sim::mib}});
  TestClient outsider{daemon.environment()};
  outsider.must("context 0");
  ASSERT_TRUE(
      exits(daemon.cli({"segment", "put", "table", daemon.folder().write("file", "x")}), 0));
  TestClient reader{daemon, {{"job", "reader"}}};
  reader.must("segment open table");
  ASSERT_EVENTUALLY(daemon.device().outsiders.size() == 1 && daemon.device().outside == 600_MiB);

  const pid_t pid = outsider.process().pid();
  const std::string status = daemon.cli({"status"}).out;
  EXPECT_THAT(status, ContainsRegex(text("\ntest_client .* {} .* 300.0 MiB", pid)));
  EXPECT_THAT(status, ContainsRegex(text("\ntable .* {} ", reader.process().pid())));
  EXPECT_TRUE(answers(reader.try_malloc(1900_MiB), Status::out_of_memory,
                      {text("process {} 'test_client'", pid),
                       text("process {} (job 'reader'", reader.process().pid())}));
  outsider.process().kill();
  ASSERT_EVENTUALLY(daemon.device().outsiders.empty());
  EXPECT_TRUE(exits(daemon.cli({"segment", "rm", "table"}), 0));
  EXPECT_TRUE(mentions(daemon.cli({"status"}).out, {"'table' is removed, and kept by process"}));
}

TEST_F(Naming, AJobIsFoundWithoutItsNumberAndShownWithAllItsProcesses) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "64m"});
  TestClient first{daemon, {{"job", "hold-2"}, {"limit", "16m"}}};
  TestClient second{daemon, {{"job", "hold-2"}}};
  TestClient other{daemon, {{"job", "holder"}}};
  second.malloc(8_MiB);
  const std::string shown = daemon.cli({"status", "hold"}).out;
  EXPECT_THAT(shown, ContainsRegex(text("{}  hold-2 +0 B .*test_client", first.process().pid())));
  EXPECT_THAT(shown, ContainsRegex(text("{}  hold-2 +8.0 MiB", second.process().pid())));
  EXPECT_TRUE(mentions(shown, {"--limit 16m"}));
  EXPECT_FALSE(mentions(shown, {"holder"}));
  EXPECT_EQ(json_length(daemon.cli({"status", "hold", "--json"}).out, "/jobs"), 1);
  EXPECT_TRUE(exits(daemon.cli({"status", "hodler"}), 1, {"Did you mean 'holder'?"}));

  EXPECT_TRUE(answers(first.try_malloc(32_MiB), Status::out_of_memory));
  ASSERT_EVENTUALLY(mentions(daemon.cli({"why", "hold"}).out, {"job 'hold-2'"}));
  EXPECT_TRUE(mentions(daemon.cli({"why", "hol"}).out, {"No failure"}));
}

TEST(Mistyping, GetsASuggestionOnlyWhereAWordIsNear) {
  const auto typed = [](const Words& words) {
    return Process{Words{program("vrampool")} + words}.wait();
  };
  EXPECT_TRUE(exits(typed({"stauts"}), 2, {"no command 'stauts'", "'status'?"}));
  EXPECT_TRUE(exits(typed({"HIST", "train"}), 2, {"'history'?"}));
  EXPECT_TRUE(exits(typed({"rnu", "--gpus", "1", "--", "true"}), 2, {"'run'?"}));
  EXPECT_TRUE(
      exits(typed({"segment", "putt", "a", "b"}), 2, {"'put'?", "vrampool segment --help"}));
  EXPECT_TRUE(exits(typed({"status", "--jsno"}), 2, {"no option '--jsno'", "'--json'?"}));
  EXPECT_TRUE(exits(typed({"run", "--gpu=1", "--", "true"}), 2, {"'--gpus'?"}));
  EXPECT_TRUE(exits(typed({"queue"}), 2, {"'status'?"}));
  EXPECT_FALSE(mentions(typed({"frobnicate"}).err, {"Did you mean"}));
}

TEST_F(Naming, BashCompletesCommandsOptionsAndJobsAndRunsNoName) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "64m"});
  const TestClient client{daemon, {{"job", "a $(echo b)"}}};
  const auto completions = [&](const Words& words) {
    const char* script =
        R"sh(. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _vrampool; echo "${COMPREPLY[*]}")sh";
    const std::string file = program("../share/bash-completion/completions/vrampool");
    return Process{Words{"bash", "-c", script, file, program("vrampool")} + words,
                   daemon.environment()}
        .wait()
        .out;
  };
  EXPECT_EQ(completions({"s"}), "status set segment\n");
  EXPECT_EQ(completions({"run", "--g"}), "--gpus --guarantee\n");
  EXPECT_EQ(completions({"run", "--peak", ""}), "auto none\n");
  EXPECT_EQ(completions({"segment", "p"}), "put\n");
  EXPECT_EQ(completions({"why", ""}), R"(a\ \$\(echo\ b\))"
                                      "\n");
  EXPECT_EQ(completions({"run", "--", "s"}), "\n");
}

}  // namespace
}  // namespace vrampool::test
