// The state folder is wiped or unusable, under a running daemon or between two.
#include <sys/mount.h>

#include <fstream>

#include "base/scope_exit.hpp"
#include "ipc/lease.hpp"
#include "tests/failure/raw_client.hpp"

namespace vrampool::test {
namespace {

namespace fs = std::filesystem;

using LostState = PoolTest;

const DaemonOptions on_host{.backend = BackendKind::host, .capacity = "64m"};

fs::path state_of(const Daemon& daemon) { return daemon.socket() + ".state"; }

// At once, so that the daemon never mends a part of it.
void wipe(Daemon& daemon) {
  daemon.process().freeze();
  fs::remove_all(state_of(daemon));
  daemon.process().signal(SIGCONT);
}

size_t locked_leases_of(const Daemon& daemon) {
  std::error_code missing;
  return std::count_if(
      fs::directory_iterator{state_of(daemon) / "leases", missing}, {},
      [](const fs::path& path) { return value_of(LeaseFile::open(path)).is_locked(); });
}

void expect_room_for(Daemon& daemon, Bytes size) {
  TestClient other{daemon, {{"wait", "0"}}};
  EXPECT_TRUE(answers(other.try_malloc(size + 2_MiB), Status::out_of_memory));
  other.malloc(size);
}

TEST_F(LostState, AStoppedClientStaysChargedThoughItsLeaseIsDeleted) {
  Daemon& daemon = start(on_host);
  TestClient a{daemon, {{"job", "a"}}};
  a.malloc(48_MiB);
  a.process().freeze();
  for (int round = 0; round < 2; ++round) {
    daemon.kill();
    fs::remove_all(state_of(daemon));
    daemon.start();
    expect_room_for(daemon, 16_MiB);
  }
  a.process().signal(SIGCONT);
  ASSERT_EVENTUALLY(locked_leases_of(daemon) == 1);
  a.quit();
}

TEST_F(LostState, ARunningDaemonWritesItAllAgain) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "64m", .fd_store = true});
  const std::string file = daemon.folder().write("data", "bytes");
  ASSERT_TRUE(exits(daemon.cli({"segment", "put", "kept", file}), 0));
  TestClient a{daemon, {{"job", "a"}}};
  a.malloc(32_MiB);
  EXPECT_TRUE(answers(a.try_malloc(1_GiB), Status::out_of_memory));
  const auto run =
      daemon.start_cli({"run", "--job", "b", "--guarantee", "8m", "sh", "-c", "echo up; cat"});
  ASSERT_TRUE(run->prints("up"));
  ASSERT_EVENTUALLY(locked_leases_of(daemon) == 2 && daemon.failures().size() == 1);

  wipe(daemon);
  TestClient{daemon}.quit();
  ASSERT_EVENTUALLY(locked_leases_of(daemon) == 2 && daemon.status().jobs.size() == 2);
  a.must("room 0");
  EXPECT_EQ(daemon.device().health.name, "ok");

  daemon.restart();
  EXPECT_EQ(daemon.job("a").usage().held, 32_MiB);
  EXPECT_EQ(daemon.device().reserved, 8_MiB);
  EXPECT_EQ(daemon.failures().size(), 1);
  EXPECT_EQ(daemon.cli({"segment", "get", "kept", "-"}).out, "bytes");
  EXPECT_TRUE(exits(daemon.cli({"segment", "rm", "kept"}), 0));
  a.quit();
}

TEST_F(LostState, AStoppedClientThatCannotLockItsNewLeaseStaysChargedWhileItLives) {
  Daemon& daemon = start(on_host);
  TestClient a{daemon, {{"job", "a"}}};
  TestClient b{daemon, {{"job", "b"}}};
  a.malloc(32_MiB);
  b.malloc(16_MiB);
  a.process().freeze();
  b.process().freeze();
  // Moved, since this daemon could read deleted leases, as the service cannot.
  fs::rename(state_of(daemon), daemon.folder() / "lost");
  ASSERT_TRUE(daemon.process().prints("written again"));
  daemon.restart();
  expect_room_for(daemon, 16_MiB);

  b.process().kill();
  ASSERT_EVENTUALLY(daemon.held() == 32_MiB);
  a.process().signal(SIGCONT);
  ASSERT_EVENTUALLY(locked_leases_of(daemon) == 1);
  a.quit();
}

TEST_F(LostState, AJobGoesOnThoughTheSocketWentWithTheFolder) {
  Daemon& daemon = start(on_host);
  TestClient a{daemon, {{"wait", "0"}}};
  fs::rename(daemon.socket(), daemon.folder() / "aside");
  wipe(daemon);
  ASSERT_EVENTUALLY(locked_leases_of(daemon) == 1);
  a.malloc(8_MiB);
  a.quit();
  fs::rename(daemon.folder() / "aside", daemon.socket());
}

TEST_F(LostState, AFileThatGoesAloneComesBack) {
  Daemon& daemon = start(on_host);
  fs::remove(state_of(daemon) / "segments");
  ASSERT_EVENTUALLY(fs::exists(state_of(daemon) / "segments"));
}

TEST_F(LostState, AClientThatNoRecordSpeaksOfIsChargedAllThatItHolds) {
  Daemon& daemon = start(on_host);
  TestClient newcomer{daemon, {{"wait", "0"}}};
  const Address block = newcomer.malloc(48_MiB);
  const RawClient client{daemon};
  wire::JoinT resume = client.joining("old");
  resume.lease = "unknown";
  resume.devices[0]->bytes = (48_MiB).count();
  append(resume.options) = {.key = "priority", .value = "1"};
  append(resume.known_options) = {.key = "priority", .value = "2"};
  ASSERT_TRUE(answers(client.ask(std::move(resume)), Status::ok));
  EXPECT_EQ(daemon.job("old").usage().held, 48_MiB);
  EXPECT_EQ(daemon.job("old").priority, 2);
  newcomer.free(block);
  newcomer.quit();
  expect_room_for(daemon, 16_MiB);
}

TEST_F(LostState, HealthSaysSoWhileTheFolderCannotBeMade) {
  Daemon& daemon = start(on_host);
  TestClient a{daemon};
  daemon.process().freeze();
  fs::remove_all(state_of(daemon));
  daemon.folder().write(state_of(daemon).filename(), "in the way");
  daemon.process().signal(SIGCONT);
  ASSERT_EVENTUALLY(daemon.device().health.name == "degraded");
  EXPECT_TRUE(mentions(daemon.device().trouble, {state_of(daemon)}));
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_device_health", "\"ok\""), 0);
  EXPECT_TRUE(mentions(daemon.cli({"doctor"}).out, {state_of(daemon)}));
  a.malloc(8_MiB);

  fs::remove(state_of(daemon));
  ASSERT_EVENTUALLY(daemon.device().health.name == "ok" && locked_leases_of(daemon) == 1);
  a.quit();
}

TEST_F(LostState, HealthSaysSoWhileTheFolderIsFull) {
  // Not in the folder, where a write of the history that fails would give room back.
  const TempFolder elsewhere;
  DaemonOptions options = on_host;
  options.arguments = {"--history-file", elsewhere / "history.db"};
  Daemon& daemon = start(options);
  const std::string state = state_of(daemon);
  daemon.stop();
  // In a mount namespace of this process's own.
  const bool mounted = unshare(CLONE_NEWNS) == 0 &&
                       mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                       mount("small", state.c_str(), "tmpfs", 0, "size=64k") == 0;
  const ScopeExit unmount{[&] { umount2(state.c_str(), MNT_DETACH); }};
  daemon.start();
  if (!mounted) GTEST_SKIP() << "It needs the right to mount a small file system";
  TestClient a{daemon};
  std::ofstream{state + "/filling"} << std::string((64_KiB).count(), 'x');
  ASSERT_EVENTUALLY(daemon.device().health.name == "degraded");
  EXPECT_TRUE(mentions(daemon.device().trouble, {state, "No space"}));
  EXPECT_TRUE(mentions(TestClient{daemon.environment()}.ask("connect").text, {"No space"}));
  a.malloc(8_MiB);

  fs::remove(state + "/filling");
  ASSERT_EVENTUALLY(daemon.device().health.name == "ok");
  TestClient{daemon}.quit();
  a.quit();
}

}  // namespace
}  // namespace vrampool::test
