// The daemon starts on a state folder that is damaged or gone.
#include <fstream>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

namespace fs = std::filesystem;

using DamagedState = PoolTest;

fs::path state_of(const Daemon& daemon) { return daemon.socket() + ".state"; }

// In place, so that the lock stays on it.
void overwrite(const fs::path& file, const std::string& content) {
  std::ofstream{file, std::ios::binary} << content;
}

TEST_F(DamagedState, ADamagedLeaseIsNamedAndItsMemoryIsStillNotGrantedTwice) {
  NEEDS_SIMULATION("make a small GPU");
  Daemon& daemon = start({.capacity = "",
                          .config = "headroom = '0'",
                          .machine = {.gpus = 1, .memory_per_gpu = 64 * sim::mib}});
  TestClient a{daemon, {{"job", "a"}, {"guarantee", "48m"}}};
  a.malloc(48_MiB);
  const std::vector<std::function<std::string(std::string)>> damages{
      [](const std::string&) { return ""; },
      [](const std::string& record) { return record.substr(0, record.size() / 2); },
      [](const std::string& record) { return std::string(record.size(), '\0'); },
      [](const std::string&) { return std::string(1 << 20, '\xff'); },
      [](std::string record) { return record.replace(record.find("GPU-"), 4, "CPU-"); }};
  for (const auto& damage : damages) {
    a.process().freeze();
    daemon.kill();
    const fs::path lease = *fs::directory_iterator{state_of(daemon) / "leases"};
    overwrite(lease, damage(read_file(lease)));
    daemon.start();
    EXPECT_TRUE(mentions(daemon.process().err(), {lease, "damaged", "outside the pool"}));
    EXPECT_EQ(daemon.device().outside, 48_MiB);
    TestClient other{daemon, {{"wait", "0"}}};
    other.malloc(16_MiB);
    EXPECT_TRUE(answers(other.try_malloc(2_MiB), Status::out_of_memory));

    a.process().signal(SIGCONT);
    a.must("room 0");
    EXPECT_EQ(daemon.job("a").usage().held, 48_MiB);
    EXPECT_EQ(daemon.job("a").devices.at(0).guarantee, 48_MiB);
    ASSERT_EVENTUALLY(!daemon.device().outside);
    other.quit();
    ASSERT_EVENTUALLY(daemon.status().jobs.size() == 1);
  }
  a.quit();
}

TEST_F(DamagedState, NoChangedByteOfALeaseKeepsTheDaemonFromStartingOrTheClientFromComingBack) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "64m"});
  TestClient a{daemon, {{"job", "a"}, {"peak", "32m"}, {"priority", "2"}}};
  a.malloc(16_MiB);
  for (size_t offset = 0;; offset += 13) {
    SCOPED_TRACE(text("offset {}", offset));
    daemon.kill();
    const fs::path lease = *fs::directory_iterator{state_of(daemon) / "leases"};
    std::string record = read_file(lease);
    if (offset >= record.size()) break;
    record[offset] ^= 1;
    overwrite(lease, record);
    daemon.start();
    a.must("room 0");
    ASSERT_EVENTUALLY(daemon.status().jobs.size() == 1);
    ASSERT_EQ(daemon.job("a").usage().held, 16_MiB);
    ASSERT_EQ(daemon.job("a").priority, 2);
  }
  daemon.start();
  a.quit();
}

TEST_F(DamagedState, WithTheStateFolderGoneClientsBringTheirJobsAndTheirBytes) {
  Daemon& daemon = start({.capacity = "64m"});
  TestClient a{daemon, {{"job", "a"}, {"limit", "32m"}}};
  a.malloc(24_MiB);
  daemon.kill();
  fs::remove_all(state_of(daemon));
  daemon.start();
  a.malloc(8_MiB);
  EXPECT_TRUE(answers(a.try_malloc(2_MiB), Status::out_of_memory, {"limit"}));

  // Its new lease is as good as the first.
  a.process().freeze();
  daemon.kill();
  daemon.start();
  EXPECT_EQ(daemon.job("a").usage().held, 32_MiB);
}

TEST_F(DamagedState, TheOtherFilesLoseOnlyWhatIsDamaged) {
  Daemon& daemon = start({.capacity = "64m"});
  TestClient a{daemon, {{"job", "a"}}};
  EXPECT_TRUE(answers(a.try_malloc(1_GiB), Status::out_of_memory));
  daemon.kill();
  const fs::path file = state_of(daemon) / "failures.jsonl";
  const std::string line = read_file(file);
  overwrite(file, "\xff\xfe\n[]\n" + line + line.substr(0, line.size() / 2));
  overwrite(state_of(daemon) / "job-number", "many");
  fs::create_directory(state_of(daemon) / "leases/stray");
  daemon.start();
  EXPECT_TRUE(mentions(daemon.process().err(), {file, "3 damaged lines", "job-number"}));
  ASSERT_EQ(daemon.failures().size(), 1);
  EXPECT_EQ(daemon.failures()[0].job, "a");
}

}  // namespace
}  // namespace vrampool::test
