// Room for what is outside the pool: the headroom, and the contexts of jobs that start.
#include <deque>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

constexpr Bytes memory = 4096_MiB;
constexpr Bytes context = 560_MiB;

class Headroom : public PoolTest {
 protected:
  void SetUp() override { NEEDS_SIMULATION("choose what a context takes"); }

  Daemon& start_with(Bytes context_size, const std::string& config = {}) {
    context_ = context_size;
    return start(
        {.capacity = "",
         .config = config,
         .machine = {
             .gpus = 1, .memory_per_gpu = memory.count(), .context_bytes = context_size.count()}});
  }

  // Gives the block.
  Address fill(const Daemon& daemon, TestClient& client) const {
    client.churn(2_MiB);
    client.must("trim 0");
    EXPECT_TRUE(wait_until([&] { return !daemon.held() && daemon.device().outside >= context_; }));
    return client.malloc(daemon.device().free);
  }

  static std::unique_ptr<Process> run_client(const Daemon& daemon, const Words& options) {
    const Words command{"--", "sh", "-c", "echo ready; exec " + program("test_client")};
    return daemon.start_cli(Words{"run"} + options + command);
  }

  // As a program that starts CUDA before it connects. Each command answers "0", and its result.
  static void expect_a_context(Process& run) {
    run.send("context 0\nconnect\n");
    const Outcome outcome = run.wait();
    EXPECT_TRUE(mentions(outcome.out, {"ready\n0 \n0 "}));
  }

 private:
  Bytes context_;
};

// As Slurm starts them on a GPU of four shards.
TEST_F(Headroom, LetsFourQuartersRunBesideTheirContextsAndAnOutsider) {
  Daemon& daemon = start_with(200_MiB);
  daemon.machine().set_outside_bytes(0, (100_MiB).count());
  std::vector<std::unique_ptr<Process>> runs;
  for (int job = 0; job < 4; ++job) {
    runs.push_back(run_client(daemon, {"--guarantee", "25%"}));
    ASSERT_TRUE(runs.back()->prints("ready")) << runs.back()->err();
    runs.back()->send(text("connect\nmalloc {} 0\n", (700_MiB).count()));
    ASSERT_EVENTUALLY(daemon.device().usage.live == 700_MiB * runs.size());
  }
  // The whole of a share that has given way is not there to be had in bytes.
  const std::string job = daemon.status().jobs.at(0).name;
  EXPECT_TRUE(exits(daemon.cli({"set", job, "--guarantee", "900m"}), 1, {"guarantee"}));
}

TEST_F(Headroom, IsRestoredFromIdleChunksWithNoRequest) {
  Daemon& daemon = start_with(0_B, "headroom = '700m'");
  TestClient client{daemon};
  client.free(fill(daemon, client));
  const auto in_pool = [&] { return Bytes{daemon.machine().bytes_in_use(0)}; };
  for (Bytes outside = 600_MiB; outside < 3_GiB; outside += 600_MiB) {
    daemon.machine().set_outside_bytes(0, outside.count());
    ASSERT_EVENTUALLY(in_pool() + outside + 700_MiB <= memory);
    EXPECT_GT(in_pool() + outside + 700_MiB + 512_MiB, memory) << "more was taken than needed";
  }
}

TEST_F(Headroom, AJobGetsBackThePeakThatWasTakenForIt) {
  Daemon& daemon = start_with(0_B, "headroom = '700m'\nwait = '0s'");
  TestClient client{daemon};
  const Bytes peak = daemon.device().free;
  client.churn(peak);
  daemon.machine().set_outside_bytes(0, 100 * sim::mib);
  ASSERT_EVENTUALLY(daemon.held() < peak);
  EXPECT_TRUE(answers(client.try_malloc(peak), Status::ok));
}

TEST_F(Headroom, AProgramThatHasNotJoinedFindsRoomForItsContextBesideIdleChunks) {
  Daemon& daemon = start_with(context);
  TestClient neighbour{daemon};
  neighbour.free(fill(daemon, neighbour));
  ASSERT_EVENTUALLY(daemon.held() + context * 2 <= memory);
  EXPECT_TRUE(answers(TestClient{daemon.environment()}.ask("context 0"), Status::ok));
}

TEST_F(Headroom, ProcessesThatJoinTogetherGetTheirContextsFromIdleChunks) {
  Daemon& daemon = start_with(context);
  TestClient neighbour{daemon};
  neighbour.free(fill(daemon, neighbour));
  std::deque<TestClient> clients;
  for (int i = 0; i < 4; ++i) clients.emplace_back(daemon.environment()).send("connect");
  for (TestClient& client : clients) ASSERT_TRUE(answers(client.receive(), Status::ok));
  for (TestClient& client : clients) EXPECT_TRUE(answers(client.try_malloc(8_MiB), Status::ok));
}

TEST_F(Headroom, ANeighbourThatGrowsLeavesACommandItsContext) {
  Daemon& daemon = start_with(context);
  TestClient neighbour{daemon, {{"job", "neighbour"}}};
  neighbour.malloc(2_MiB);
  const Bytes rest = daemon.device().free;
  const auto run = run_client(daemon, {});
  ASSERT_TRUE(run->prints("ready"));
  neighbour.start_malloc(rest - 100_MiB);
  ASSERT_EVENTUALLY(neighbour.has_answer() || daemon.job("neighbour").state.name == "waiting");
  EXPECT_FALSE(neighbour.has_answer());
  EXPECT_TRUE(
      mentions(daemon.status_json(), {"is kept for the contexts of jobs that are starting"}));
  expect_a_context(*run);
}

TEST_F(Headroom, TheRoomOfACommandThatEndsGoesToTheNeighbour) {
  Daemon& daemon = start_with(context);
  TestClient neighbour{daemon, {{"job", "neighbour"}}};
  neighbour.malloc(2_MiB);
  const Bytes rest = daemon.device().free;
  const auto run = run_client(daemon, {});
  ASSERT_TRUE(run->prints("ready"));
  neighbour.start_malloc(rest);
  ASSERT_TRUE(daemon.job_becomes("neighbour", "waiting"));
  EXPECT_TRUE(exits(run->wait(), 0));
  EXPECT_TRUE(answers(neighbour.receive(), Status::ok));
}

TEST_F(Headroom, ACommandWaitsForLiveMemoryAndIsNeverRefused) {
  Daemon& daemon = start_with(context);
  TestClient neighbour{daemon};
  const Address block = fill(daemon, neighbour);
  EXPECT_EQ(daemon.cli({"run", "--wait", "10ms", "echo", "ran"}).out, "ran\n");
  EXPECT_EQ(daemon.cli({"run", "echo", "ran"}, {"CUDA_VISIBLE_DEVICES="}).out, "ran\n");

  const auto run = run_client(daemon, {"--job", "late"});
  ASSERT_TRUE(run->prints("Queued: Waiting for room for a CUDA context of about 560.0 MiB"));
  EXPECT_EQ(daemon.job("late").state.name, "admitting");
  neighbour.free(block);
  ASSERT_TRUE(run->prints("ready"));
  expect_a_context(*run);
}

TEST_F(Headroom, AProcessThatHasItsContextJoinsAFullGpuAtOnce) {
  Daemon& daemon = start_with(context, "wait = '1h'");
  TestClient early{daemon.environment()};
  early.must("context 0");
  TestClient neighbour{daemon};
  fill(daemon, neighbour);
  EXPECT_TRUE(answers(early.ask("connect"), Status::ok));
}

TEST_F(Headroom, AnEagerGuaranteeOfEverythingLeavesItsJobAContext) {
  Daemon& daemon = start_with(context);
  const auto run = run_client(daemon, {"--guarantee", "100%", "--commit", "eager"});
  ASSERT_TRUE(run->prints("ready"));
  expect_a_context(*run);
}

TEST_F(Headroom, AnEagerGuaranteeThatItsContextCutIntoStillServesItsJob) {
  Daemon& daemon = start_with(context, "wait = '0s'");
  TestClient client{daemon, {{"guarantee", "100%"}, {"commit", "eager"}}};
  for (int block = 0; block < 12; ++block) {
    ASSERT_TRUE(answers(client.try_malloc(200_MiB), Status::ok));
  }
}

TEST_F(Headroom, AProcessThatWaitsToStartOutlastsARestart) {
  Daemon& daemon = start_with(context);
  TestClient neighbour{daemon};
  const Address block = fill(daemon, neighbour);
  TestClient late{daemon.environment() + Words{"VRAMPOOL_JOB=late"}};
  late.send("connect");
  ASSERT_TRUE(daemon.job_becomes("late", "admitting"));
  daemon.restart();
  neighbour.free(block);
  ASSERT_TRUE(answers(late.receive(), Status::ok));
  late.malloc(8_MiB);
}

// The refusal is recorded, with the state of every job, between the admission and the start.
TEST_F(Headroom, AGuaranteeThatDoomsARequestStartsAllTheSame) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "100m"});
  TestClient slow{daemon};
  slow.churn(80_MiB);
  slow.process().freeze();
  TestClient doomed{daemon, {{"job", "doomed"}, {"wait", "0s"}}};
  doomed.start_malloc(90_MiB);
  ASSERT_EVENTUALLY(doomed.has_answer() || daemon.job("doomed").state.name == "waiting");
  TestClient{daemon, {{"guarantee", "18m"}}}.malloc(2_MiB);
  EXPECT_TRUE(answers(doomed.receive(), Status::out_of_memory));
}

// Three contexts and a peak fit, and six contexts leave no room for one.
TEST_F(Headroom, TrainersThatStartTogetherAllFinishThoughTheirContextsWouldNotFit) {
  Daemon& daemon = start_with(context, "wait = '0s'");
  const std::string trace =
      daemon.folder().write("trace", "a 0 67108864 0\na 1 2000000000 0\nf 1\ns\n");
  std::vector<std::unique_ptr<Process>> trainers(6);
  for (auto& trainer : trainers) {
    trainer = daemon.start_cli(
        {"replay", trace, "--peak", "auto", "--repeat", "3", "--step-time", "20ms"});
  }
  for (const auto& trainer : trainers) EXPECT_TRUE(exits(trainer->wait(), 0));
}

}  // namespace
}  // namespace vrampool::test
