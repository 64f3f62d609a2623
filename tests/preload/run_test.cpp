// What `vrampool run` does for programs that do not know of the pool.
#include "tests/preload/fixture.hpp"

namespace vrampool::test {
namespace {

using RunWithPreload = PoolTest;

std::string variable(const Daemon& daemon, const Words& flags, const std::string& name,
                     const Words& given = {}) {
  return daemon
      .cli(Words{"run"} + flags + Words{"--", "sh", "-c", "printf %s \"$" + name + '"'}, given)
      .out;
}

TEST_F(RunWithPreload, TheFlagOrTheConfigTurnsItOnAndTheUsersOwnStaysFirst) {
  Daemon& daemon = start();
  EXPECT_EQ(variable(daemon, {}, "LD_PRELOAD"), "");
  EXPECT_EQ(variable(daemon, {"--preload"}, "LD_PRELOAD"), PRELOAD);
  const Words own{"LD_PRELOAD=libm.so.6 libdl.so.2", "ASAN_OPTIONS=verify_asan_link_order=0"};
  EXPECT_EQ(variable(daemon, {"--preload"}, "LD_PRELOAD", own), "libm.so.6:libdl.so.2:" PRELOAD);

  const Words inner{"--preload", "--", program("vrampool"), "run"};
  EXPECT_EQ(variable(daemon, inner, "LD_PRELOAD"), PRELOAD);
  EXPECT_EQ(variable(daemon, inner + Words{"--no-preload"}, "LD_PRELOAD"), "");

  daemon.write_config("preload = true");
  daemon.process().signal(SIGHUP);
  ASSERT_EVENTUALLY(variable(daemon, {}, "LD_PRELOAD") == PRELOAD);
  EXPECT_EQ(variable(daemon, {"--no-preload"}, "LD_PRELOAD"), "");
  EXPECT_EQ(variable(daemon, {"--no-preload", "--", program("vrampool"), "run"}, "LD_PRELOAD"), "");
  EXPECT_TRUE(
      exits(daemon.cli({"run", "--preload", "--no-preload", "--", "true"}), 2, {"excludes"}));
}

TEST_F(RunWithPreload, OnTheHostBackendThereIsNothingToCount) {
  Daemon& daemon = start({.backend = BackendKind::host});
  EXPECT_EQ(variable(daemon, {"--preload"}, "LD_PRELOAD"), "");
}

TEST_F(RunWithPreload, ItSaysWhyItCannotStart) {
  Daemon& daemon = start();
  namespace fs = std::filesystem;
  const fs::path libraries = fs::path{PRELOAD}.parent_path();
  const fs::path prefix = daemon.folder() / "with space";
  for (const char* folder : {"bin", "lib"}) fs::create_directories(prefix / folder);
  fs::copy(program("vrampool"), prefix / "bin");
  fs::copy(libraries / "libvrampool.so.0", prefix / "lib");
  fs::create_directory_symlink(libraries.parent_path() / "share", prefix / "share");
  const auto run = [&] {
    return Process{{prefix / "bin/vrampool", "run", "--preload", "--", "true"},
                   daemon.environment()}
        .wait();
  };
  EXPECT_TRUE(exits(run(), 125, {"lacks libvrampool-preload.so", "--no-preload"}));
  for (const char* name : {"libvrampool-preload.so", "libvrampool-counter.so"})
    fs::copy(libraries / name, prefix / "lib");
  EXPECT_TRUE(exits(run(), 125, {"LD_PRELOAD cannot hold", "with space"}));
}

TEST_F(RunWithPreload, JaxAndTensorFlowGrowAsNeededUnlessTheUserSays) {
  Daemon& daemon = start();
  EXPECT_EQ(variable(daemon, {}, "XLA_PYTHON_CLIENT_PREALLOCATE"), "false");
  EXPECT_EQ(variable(daemon, {"--preload"}, "TF_FORCE_GPU_ALLOW_GROWTH"), "true");
  EXPECT_EQ(variable(daemon, {}, "TF_FORCE_GPU_ALLOW_GROWTH", {"TF_FORCE_GPU_ALLOW_GROWTH=false"}),
            "false");
}

TEST_F(RunWithPreload, WithoutItRunSaysOnceThatAProcessIsOutsideThePool) {
  Daemon& daemon = start();
  const Words under_a_shell{"--", "sh", "-c", program("cuda_program") + "; true"};
  TestClient stray{Words{program("vrampool"), "run", "--job", "stray"} + under_a_shell,
                   daemon.environment()};
  TestClient pooled{Words{program("vrampool"), "run", "--job", "pooled"} + under_a_shell,
                    daemon.environment()};
  for (TestClient* each : {&pooled, &stray}) {
    each->must("context 0");
    if (each == &pooled) each->must("connect");
    each->must(text("alloc linear {}", 64 << 20));
  }
  ASSERT_TRUE(stray.process().prints("Add --preload"));
  const std::string said = stray.process().err();
  EXPECT_TRUE(mentions(said, {stray.must("pid"), "cuda_program", "64.0 MiB", "outside the pool"}));

  daemon.restart();
  ASSERT_EVENTUALLY(daemon.status().uptime > 3s);
  EXPECT_EQ(stray.process().wait().err, said);
  EXPECT_EQ(pooled.process().wait().err, "");
}

TEST_F(RunWithPreload, AProcessThatTakesAnothersPlaceOutsideThePoolIsNamed) {
  Daemon& daemon = start();
  std::optional<TestClient> stray;
  for (int round = 0; round < 2; ++round) {
    // No measurement sees the GPU between the two.
    daemon.process().freeze();
    stray.emplace(Words{program("cuda_program")}, daemon.environment());
    stray->must("context 0");
    stray->must(text("alloc linear {}", 64 << 20));
    daemon.process().signal(SIGCONT);
    const auto is_named = [&] {
      const auto outsiders = daemon.device().outsiders;
      return outsiders.size() == 1 && outsiders[0].pid == stray->process().pid();
    };
    ASSERT_TRUE(wait_until(is_named, 20s)) << "Any list is renewed after 30 s.";
  }
}

TEST_F(RunWithPreload, AProgramThatOnlyCallsTheDriverIsAtWork) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  program.alloc(32_MiB);
  ASSERT_EVENTUALLY(daemon.job("a").inactive_for > 2s);
  program.must("sync");
  ASSERT_EVENTUALLY(daemon.job("a").inactive_for < 2s);
}

}  // namespace
}  // namespace vrampool::test
