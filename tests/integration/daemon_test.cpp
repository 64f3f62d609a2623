// vrampoold: starting, stopping, its ledger and its metrics.
#include <sys/socket.h>
#include <sys/un.h>

#include <array>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

class Starting : public testing::Test {
 protected:
  Outcome start(const Words& arguments, const Words& environment = {}) const {
    const Words command{program("vrampoold"), "--socket", folder_ / "pool.sock", "--metrics-listen",
                        "off"};
    return Process{command + arguments, environment}.wait();
  }

  TempFolder folder_;
};

testing::AssertionResult fails(const Outcome& outcome, const Words& parts) {
  if (outcome.exit_code > 0) return mentions(outcome.out + outcome.err, parts);
  return exits(outcome, 1);
}

TEST_F(Starting, WithNoGpuTheCudaBackendFailsAndNeverFallsBack) {
  const sim::Machine no_gpus{{.gpus = 0}};
  EXPECT_TRUE(fails(start({"--backend", "cuda"}, no_gpus.environment()), {"--backend host"}));
}

TEST_F(Starting, ADriverThatCannotBeLoadedIsNamed) {
  folder_.write("libcuda.so.1", "not a library");
  EXPECT_TRUE(fails(start({}, {"LD_LIBRARY_PATH=" + folder_ / ""}), {"libcuda.so.1"}));
}

TEST_F(Starting, ABadConfigLineIsNamedWithItsNumber) {
  const std::vector<std::pair<std::string, std::string>> lines{{"capacity = 'lots'", "lots"},
                                                               {"capacty = '1g'", "capacty"},
                                                               {"wait = true", "wait"},
                                                               {"commit = 'soon'", "soon"},
                                                               {"capacity = = 1", "bad.toml"}};
  for (const auto& [line, culprit] : lines) {
    const std::string config = folder_.write("bad.toml", "backend = 'host'\n\n" + line + '\n');
    const Outcome outcome = start({"--config", config});
    EXPECT_TRUE(fails(outcome, {"bad.toml", culprit}));
    EXPECT_TRUE(mentions(outcome.err, {":3"}) || mentions(outcome.err, {"line 3"})) << outcome.err;
  }
  EXPECT_TRUE(fails(start({"--config", folder_ / "absent.toml"}), {"absent.toml"}));
}

TEST_F(Starting, BadFlagsAreRefused) {
  EXPECT_TRUE(fails(start({"--backend", "rocm"}), {"rocm", "cuda", "host"}));
  EXPECT_TRUE(fails(start({"--backend", "host", "--capacity", "-1"}), {"-1"}));
}

TEST_F(Starting, AFileAtTheSocketsPathIsLeftAlone) {
  const std::string path = folder_.write("pool.sock", "precious");
  EXPECT_TRUE(fails(start({"--backend", "host"}), {"pool.sock"}));
  EXPECT_EQ(read_file(path), "precious");
}

using TheDaemon = PoolTest;

TEST_F(TheDaemon, FindsEveryGpuReservesItsWindowAndMakesNoContext) {
  NEEDS_SIMULATION("see what the daemon has in the driver");
  Daemon& daemon = start();
  TestClient client{daemon};
  ASSERT_EQ(daemon.status().devices.size(), 4);
  for (int gpu = 0; gpu < 4; ++gpu) {
    client.malloc(8_MiB * (gpu + 1), gpu);
    EXPECT_EQ(daemon.device(gpu).uuid, daemon.machine().uuid(gpu));
    EXPECT_EQ(daemon.device(gpu).usage.held, 8_MiB * (gpu + 1));
    EXPECT_EQ(Bytes{daemon.machine().bytes_in_use(gpu)}, 8_MiB * (gpu + 1));
  }
  const pid_t pid = daemon.process().pid();
  EXPECT_GT(daemon.machine().resources(pid).reservations, 0);
  EXPECT_FALSE(daemon.machine().made_context(pid));
  EXPECT_EQ(daemon.machine().calls(sim::Call::create, client.process().pid()), 0);
  client.quit();
  daemon.machine().check_for_leaks(client.process().pid());
}

TEST_F(TheDaemon, KnowsAGpuByItsUuidWhateverTheClientCallsIt) {
  NEEDS_SIMULATION("promise the order of four GPUs");
  Daemon& daemon = start();
  TestClient client{daemon, {{"CUDA_VISIBLE_DEVICES", "3,1"}}};
  client.malloc(16_MiB, 0);
  client.malloc(24_MiB, 1);
  EXPECT_EQ(daemon.device(3).usage.held, 16_MiB);
  EXPECT_EQ(daemon.device(1).usage.held, 24_MiB);
}

TEST_F(TheDaemon, TakesFlagsOverItsConfigHoweverThatWasSaved) {
  const std::string config = "\xef\xbb\xbf# pool\r\n\r\ncapacity = '3 GiB'\r\nbackend = 'CUDA'\r";
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "2g", .config = config});
  EXPECT_EQ(daemon.status().backend, "host");
  EXPECT_EQ(daemon.device().capacity, 2_GiB);

  const Daemon plain{{.backend = BackendKind::host, .capacity = "", .config = config}};
  EXPECT_EQ(plain.device().capacity, 3_GiB);
}

TEST_F(TheDaemon, TellsSystemdWhenItIsReadyAndWhenItStops) {
  const TempFolder folder;
  sockaddr_un address{.sun_family = AF_UNIX};
  (folder / "notify").copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd systemd{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  ASSERT_EQ(bind(systemd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  std::string heard;
  const auto hears = [&](const char* state) {
    std::array<char, 4096> datagram{};
    if (read(systemd.get(), datagram.data(), datagram.size() - 1) > 0) heard += datagram.data();
    return heard.find(state) != std::string::npos;
  };

  Daemon& daemon = start({.environment = {"NOTIFY_SOCKET=" + folder / "notify"}});
  ASSERT_EVENTUALLY(hears("READY=1"));
  daemon.process().signal(SIGTERM);
  ASSERT_EVENTUALLY(hears("STOPPING=1"));
  EXPECT_TRUE(exits(daemon.process().wait(), 0));
  EXPECT_FALSE(std::filesystem::exists(daemon.socket()));
}

TEST_F(TheDaemon, IsNotDisturbedByASecondOnItsSocket) {
  Daemon& daemon = start();
  TestClient client{daemon};
  client.malloc(4_MiB);
  const Words again{program("vrampoold"), "--socket", daemon.socket(), "--metrics-listen", "off"};
  EXPECT_TRUE(fails(Process{again, daemon.environment()}.wait(), {"pool.sock"}));
  client.malloc(4_MiB);
  EXPECT_EQ(daemon.held(), 8_MiB);
}

TEST_F(TheDaemon, KeepsNoFdForAChunkOrForAClientThatHasGone) {
  NEEDS_SIMULATION("promise that the driver opens no fd of its own");
  Daemon& daemon = start();
  const size_t at_rest = open_fds(daemon.process().pid());
  {
    TestClient client{daemon};
    client.malloc(800_MiB);  // about a hundred chunks
    ASSERT_EVENTUALLY(open_fds(daemon.process().pid()) < at_rest + 8);
  }
  ASSERT_EVENTUALLY(open_fds(daemon.process().pid()) <= at_rest);
}

TEST_F(TheDaemon, ExportsWhereEachHeldByteIsByDeviceAndByJob) {
  Daemon& daemon = start();
  TestClient a{daemon, {{"job", "a"}}};
  TestClient b{daemon, {{"job", "b"}}};
  a.malloc(1000_B);  // rounded to 1024, in a chunk of 2 MiB
  a.churn(16_MiB);
  b.malloc(16_MiB);

  const auto bytes = [metrics = daemon.metrics()](const std::string& name, const char* label) {
    return Bytes{static_cast<uint64_t>(metric(metrics, "vrampool_" + name + "_bytes", label))};
  };
  const char* of_a = "job_name=\"a\"";
  EXPECT_EQ(bytes("job_held", of_a), 18_MiB);
  EXPECT_EQ(bytes("job_live", of_a), 1000_B);
  EXPECT_EQ(bytes("job_rounding", of_a), 24_B);
  EXPECT_EQ(bytes("job_trapped", of_a), 2_MiB - 1024_B);
  EXPECT_EQ(bytes("job_idle", of_a), 16_MiB);
  const std::string of_gpu = text("UUID=\"{}\"", daemon.job("a").devices.at(0).uuid);
  EXPECT_EQ(bytes("device_capacity", of_gpu.c_str()), 1_GiB);
  EXPECT_EQ(bytes("device_held", of_gpu.c_str()), 34_MiB);
  EXPECT_EQ(bytes("device_live", of_gpu.c_str()), 16_MiB + 1000_B);

  const double lost = 2 * 1024 * 1024 - 1000;
  const std::string metrics = daemon.metrics();
  EXPECT_NEAR(metric(metrics, "vrampool_job_fragmentation_ratio", of_a), lost / (18 << 20), 1e-6);
  EXPECT_NEAR(metric(metrics, "vrampool_device_fragmentation_ratio", of_gpu), lost / (34 << 20),
              1e-6);
}

TEST_F(TheDaemon, HasAStatusWithTheDocumentedFields) {
  Daemon& daemon = start();
  EXPECT_TRUE(mentions(daemon.cli({"status"}).out, {"cuda backend", "1.00 GiB", "No jobs"}));
  TestClient client{daemon, {{"job", "bert"}, {"limit", "25%"}}};
  client.malloc(5_MiB);

  const std::string json = daemon.cli({"status", "--json"}).out;
  EXPECT_TRUE(json_text(json, "/devices/0/uuid").starts_with("GPU-"));
  EXPECT_EQ(json_number(json, "/devices/0/capacity_bytes"), 1 << 30);
  EXPECT_EQ(json_number(json, "/devices/0/held_bytes"), 6 << 20);
  EXPECT_EQ(json_text(json, "/jobs/0/name"), "bert");
  EXPECT_EQ(json_number(json, "/jobs/0/held_bytes"), 6 << 20);
  EXPECT_EQ(json_number(json, "/jobs/0/live_bytes"), 5 << 20);
  EXPECT_TRUE(mentions(daemon.cli({"status"}).out, {"bert", std::to_string(client.process().pid()),
                                                    "6.0 MiB", "5.0 MiB", "16.7%", "256.0 MiB"}));
}

TEST_F(TheDaemon, KeepsUsersTextAsText) {
  Daemon& daemon = start();
  const std::string name = "a\"b\\c {0} %s $(id) \xe8\xa8\x93\xe7\xb7\xb4";
  TestClient client{daemon, {{"job", name}, {"limit", "4m"}, {"SLURM_JOB_ID", "7\x1b[2J\xff"}}};
  client.malloc(2_MiB);
  ASSERT_TRUE(answers(client.try_malloc(8_MiB), Status::out_of_memory));

  EXPECT_EQ(json_text(daemon.status_json(), "/jobs/0/name"), name);
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_job_held_bytes", R"(job_name="a\"b\\c {0})"),
            2 << 20);
  for (const char* command : {"status", "why"}) {
    const std::string shown = daemon.cli({command}).out;
    EXPECT_TRUE(mentions(shown, {name}));
    EXPECT_EQ(shown.find('\x1b'), std::string::npos);
  }
  EXPECT_TRUE(exits(daemon.cli({"set", name, "--limit", "8m"}), 0));
  EXPECT_TRUE(exits(daemon.cli({"run", "--job", "a\x1b[2J", "--", "true"}), 2, {"\\x1b[2J"}));
}

class OnEachBackend : public PoolTest, public testing::WithParamInterface<BackendKind> {};
INSTANTIATE_TEST_SUITE_P(, OnEachBackend, testing::Values(BackendKind::cuda, BackendKind::host),
                         [](const auto& test) { return to_text(test.param); });

TEST_P(OnEachBackend, AllComesBackHoweverAClientEnds) {
  Daemon& daemon = start({.backend = GetParam()});
  TestClient closes{daemon};
  TestClient killed{daemon};
  TestClient stays{daemon};
  closes.malloc(32_MiB);
  killed.malloc(16_MiB);
  stays.malloc(8_MiB);
  EXPECT_EQ(daemon.status().jobs.size(), 3);
  EXPECT_EQ(daemon.held(), 56_MiB);

  closes.must("close");
  ASSERT_EVENTUALLY(daemon.held() == 24_MiB);
  killed.process().kill();
  ASSERT_EVENTUALLY(daemon.held() == 8_MiB && daemon.status().jobs.size() == 1);
  stays.quit();
}

TEST_P(OnEachBackend, AForkedChildDoesNotKeepItsDeadParentsJob) {
  Daemon& daemon = start({.backend = GetParam()});
  TestClient parent{daemon};
  parent.malloc(16_MiB);
  const pid_t child = std::stoi(parent.must("fork"));
  parent.process().kill();
  ASSERT_EVENTUALLY(daemon.status().jobs.empty() && !daemon.held());
  EXPECT_TRUE(is_alive(child));
}

using AForkedChild = PoolTest;

TEST_F(AForkedChild, KeepsItsDeadParentsGpuMemoryOutsideThePoolUntilItEnds) {
  NEEDS_SIMULATION("count the driver's bytes exactly");
  Daemon& daemon = start({.capacity = "", .machine = {.gpus = 1, .memory_per_gpu = sim::gib}});
  TestClient parent{daemon};
  parent.malloc(768_MiB);
  const Bytes held = daemon.held();
  const pid_t child = std::stoi(parent.must("fork"));
  parent.process().kill();
  ASSERT_EVENTUALLY(daemon.device().outside == held);
  EXPECT_EQ(daemon.machine().bytes_in_use(), held.count());

  kill(child, SIGKILL);
  ASSERT_EVENTUALLY(!daemon.device().outside);
  TestClient{daemon}.malloc(768_MiB);
}

TEST_P(OnEachBackend, AFullPoolRefusesAndLosesNothing) {
  Daemon& daemon = start({.backend = GetParam(), .capacity = "64m"});
  TestClient client{daemon};
  const Address first = client.malloc(32_MiB);
  client.malloc(32_MiB);
  EXPECT_TRUE(answers(client.try_malloc(1_B), Status::out_of_memory, {"64.0 MiB"}));
  EXPECT_EQ(daemon.held(), 64_MiB);
  client.free(first);
  client.malloc(1_B);
  client.malloc(30_MiB);
  client.quit();
}

}  // namespace
}  // namespace vrampool::test
