// `vrampool run --gpus`.
#include <gmock/gmock.h>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

using testing::ElementsAre;

// Says "on MASK.", and then lasts until its input closes.
const Words idler{"--", "sh", "-c", "echo \"on $CUDA_VISIBLE_DEVICES.\"; read line; exit 0"};

class Placing : public PoolTest {
 protected:
  void SetUp() override { NEEDS_SIMULATION("have these GPUs"); }

  Daemon& start(DaemonOptions options) { return *(daemon_ = &PoolTest::start(std::move(options))); }
  std::unique_ptr<Process> launch(const Words& options, const Words& variables = {}) {
    return daemon_->start_cli(Words{"run"} + options + idler, variables);
  }
  std::unique_ptr<Process> running(const Words& options, const Words& variables = {}) {
    auto run = launch(options, variables);
    EXPECT_TRUE(run->prints("on ")) << run->err();
    return run;
  }
  std::unique_ptr<Process> queued(const Words& options, const Words& variables = {}) {
    auto run = launch(options, variables);
    EXPECT_TRUE(run->prints("Queued: ")) << run->out();
    return run;
  }
  Words queue() const {
    Words names;
    for (const QueuedSnapshot& each : daemon_->status().queue) names.push_back(each.name);
    return names;
  }

  Daemon* daemon_ = nullptr;
};

TEST_F(Placing, ASweepOfAHundredUnderXargsJustWorks) {
  Daemon& daemon = start(
      {.capacity = "",
       .config = "wait = '0s'",
       .machine = {.gpus = 4, .memory_per_gpu = 24 * sim::gib, .context_bytes = 500 * sim::mib}});
  const std::string trace = daemon.folder().write("sweep.trace", "a 0 6000000000 0\ns\nf 0\n");
  Process sweep{
      {"sh", "-c",
       R"(seq 100 | xargs -P 100 -I{} "$0" run --gpus 1 --guarantee 6g -- "$0" replay "$1" --step-time 100ms)",
       program("vrampool"), trace},
      daemon.environment()};
  ASSERT_TRUE(exits(sweep.wait(5 * patience), 0));
  EXPECT_TRUE(daemon.failures().empty());
  const std::string history = daemon.cli({"history", "--json"}).out;
  ASSERT_EQ(json_length(history, "/jobs"), 100);
  std::set<std::string> gpus;
  for (int i = 0; i < 100; ++i) gpus.insert(json_text(history, text("/jobs/{}/uuids/0", i)));
  EXPECT_EQ(gpus.size(), 4);
}

TEST_F(Placing, AWaitingRunSaysWhyOnceOpensNoDriverAndIsNoClient) {
  Daemon& daemon = start({.machine = {.gpus = 1}});
  const auto first = running({"--gpus", "1", "--job", "first", "--guarantee", "700m"});
  const int64_t inits = daemon.machine().calls(sim::Call::init);
  const auto second = queued({"--gpus", "1", "--job", "second", "--guarantee", "600m"});
  const auto third = queued({"--gpus", "1", "--job", "third"});
  EXPECT_TRUE(mentions(second->err(), {"600.0 MiB (its guarantee)", daemon.device().label(),
                                       "job 'first' of", "700.0 MiB"}));
  EXPECT_TRUE(mentions(third->err(), {"1 GPU of its own", "number 2", "'second'", "--guarantee"}));
  EXPECT_EQ(daemon.machine().calls(sim::Call::init), inits);
  EXPECT_EQ(daemon.status().jobs.size(), 1);
  EXPECT_THAT(daemon.cli({"status"}).out,
              testing::ContainsRegex("1  second .*1 x 600.0 MiB.*\n *2  third .*1 whole GPU"));
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_queue_jobs", "room"), 2);

  second->signal(SIGINT);
  EXPECT_EQ(second->wait().signal, SIGINT);
  EXPECT_THAT(queue(), ElementsAre("third"));
  first->wait();
  ASSERT_TRUE(third->prints("on 0."));
  EXPECT_EQ(std::ranges::count(third->wait().err, '\n'), 2);
}

TEST_F(Placing, TheCommandGetsOrdinalsInItsCallersNumbering) {
  Daemon& daemon = start({});
  const auto holder = running({"--gpus", "1"}, {"CUDA_VISIBLE_DEVICES=2"});
  EXPECT_EQ(holder->out(), "on 2.\n");
  const auto mask_under = [&](const std::string& mask) {
    return running({"--gpus", "2"}, {"CUDA_VISIBLE_DEVICES=" + mask})->wait().out;
  };
  EXPECT_EQ(mask_under("3,2,1"), "on 3,1.\n");
  const auto uuid = [&](int gpu) { return daemon.machine().uuid(gpu); };
  EXPECT_EQ(mask_under(text("{},{},{}", uuid(2), uuid(3).substr(0, 12), uuid(0))), "on 3,0.\n");

  const auto confined = queued({"--gpus", "1"}, {"CUDA_VISIBLE_DEVICES=2"});
  EXPECT_EQ(running({"--gpus", "3"})->wait().out, "on 0,1,3.\n");
  holder->wait();
  EXPECT_EQ(confined->wait().out, "on 2.\n");
}

// As under Slurm's cgroups, or in a container: the GPUs that are left are numbered from 0.
TEST_F(Placing, ACallerFromWhomGpusAreHiddenIsGivenOneOfItsOwn) {
  Daemon& daemon = start({});
  const std::string hidden = "VRAMPOOL_SIM_HIDDEN=0,1";
  const auto first = running({"--gpus", "1", "--job", "a"}, {hidden});
  const auto second = running({"--gpus", "1", "--job", "b"},
                              {hidden, "SLURM_JOB_ID=7", "CUDA_VISIBLE_DEVICES=0,1"});
  EXPECT_EQ(first->out() + second->out(), "on 0.\non 1.\n");
  EXPECT_EQ(daemon.job("a").devices.at(0).uuid, daemon.machine().uuid(2));
  EXPECT_EQ(daemon.job("b").devices.at(0).uuid, daemon.machine().uuid(3));
  EXPECT_TRUE(exits(launch({"--gpus", "3"}, {hidden, "SLURM_JOB_ID=7"})->wait(), 125,
                    {"sees 2 of the pool's 4"}));
}

TEST_F(Placing, GpusOfDifferentSizesEachGetTheJobsThatFitThem) {
  start({.capacity = "",
         .machine = {
             .gpus = 3, .memory_per_gpu = 24 * sim::gib, .other_memory = {{1, 80 * sim::gib}}}});
  const auto large = running({"--gpus", "1", "--guarantee", "60g"});
  EXPECT_EQ(large->out(), "on 1.\n");
  const auto another = queued({"--gpus", "1", "--peak", "30g"});
  EXPECT_EQ(running({"--gpus", "2", "--guarantee", "20g"})->wait().out, "on 0,2.\n");
  EXPECT_TRUE(
      exits(launch({"--gpus", "2", "--guarantee", "30g"})->wait(), 125, {"never", "23.52 GiB"}));
  EXPECT_TRUE(exits(launch({"--gpus", "4"})->wait(), 125, {"the pool has 3 GPUs"}));
  for (const char* count : {"0", "0,1", "all"})
    EXPECT_TRUE(exits(launch({"--gpus", count})->wait(), 2, {"how many"}));
  large->wait();
  EXPECT_EQ(another->wait().out, "on 1.\n");
}

TEST_F(Placing, AGpuThatHasFallenOffTheBusGetsNoJobUntilItIsBack) {
  Daemon& daemon = start({.machine = {.gpus = 2}});
  sim::Injection fault =
      daemon.machine().fail_always(sim::Call::nvml_memory, CUDA_ERROR_UNKNOWN, {.gpu = 0});
  ASSERT_EVENTUALLY(daemon.device(0).health == Health::lost);
  const auto first = running({"--gpus", "1"});
  EXPECT_EQ(first->out(), "on 1.\n");
  const auto second = queued({"--gpus", "1"});
  fault.lift();
  EXPECT_TRUE(second->prints("on 0."));
}

TEST_F(Placing, LinkedGpusArePreferred) {
  start({.machine = {.peer_links = {{{0, 2}, {1, 3}}}}});
  EXPECT_EQ(running({"--gpus", "2"})->wait().out, "on 0,2.\n");
}

TEST_F(Placing, AProcessThatTurnsToAnotherGpuIsRefused) {
  Daemon& daemon = start({});
  const std::string trace = daemon.folder().write("trace", "a 0 1000 0\n");
  const Outcome outcome = daemon.cli({"run", "--gpus", "1", "--", "env", "CUDA_VISIBLE_DEVICES=3",
                                      program("vrampool"), "replay", trace});
  EXPECT_TRUE(exits(outcome, 1,
                    {"was given " + daemon.device(0).label(), "sees " + daemon.device(3).label()}));
}

TEST_F(Placing, TheQueueKeepsItsOrderAndRunningJobsTheirSeatsAcrossARestart) {
  Daemon& daemon = start({.machine = {.gpus = 2}});
  const auto stays = running({"--gpus", "1", "--job", "stays"});
  const auto goes = running({"--gpus", "1"});
  std::vector<std::unique_ptr<Process>> runs;
  for (const char* name : {"a", "b", "c", "d"})
    runs.push_back(queued({"--gpus", "1", "--job", name}));
  daemon.kill();
  goes->wait();
  daemon.start();
  ASSERT_TRUE(runs[0]->prints("on 1."));
  EXPECT_THAT(queue(), ElementsAre("b", "c", "d"));
  daemon.restart();
  ASSERT_EVENTUALLY(queue().size() == 3);
  EXPECT_THAT(queue(), ElementsAre("b", "c", "d"));
  for (const auto& run : runs) {
    ASSERT_TRUE(run->prints("on 1."));
    run->wait();
  }
}

TEST_F(Placing, AJobWithNoSizeNeedsWhatThoseOfItsNameHave) {
  Daemon& daemon = start({.machine = {.gpus = 1}});
  const std::string trace = daemon.folder().write("trace", "a 0 200000000 0\n");
  ASSERT_TRUE(
      exits(daemon.cli({"run", "--job", "fit", "--", program("vrampool"), "replay", trace}), 0));
  const auto first = running({"--gpus", "1", "--job", "fit"});
  const auto second = running({"--gpus", "1", "--job", "fit"});
  const Snapshot pool = daemon.status();
  ASSERT_EQ(pool.jobs.size(), 2);
  EXPECT_TRUE(pool.jobs[1].name.starts_with("fit-"));
  EXPECT_GT(pool.jobs[1].devices.at(0).seat, 200_MiB);
  EXPECT_TRUE(mentions(second->err(), {"of its name have needed", "--guarantee"}));
  const auto unknown = queued({"--gpus", "1", "--job", "unheard-of"});
  EXPECT_TRUE(
      exits(daemon.cli({"set", "unheard-of", "--priority", "1"}), 1, {"is queued", "Ctrl-C"}));
}

TEST_F(Placing, TheNameOfAShellSaysNothingOfAJobsSizeUnlessTheCommandIsTheSame) {
  Daemon& daemon = start({.machine = {.gpus = 1}});
  const std::string trace = daemon.folder().write("trace", "a 0 20000000 0\n");
  const auto is_sized = [&](const std::string& rest) {
    const Outcome outcome = daemon.cli({"run", "--gpus", "1", "--", "sh", "-c",
                                        text("{} replay {}{}", program("vrampool"), trace, rest)});
    EXPECT_TRUE(exits(outcome, 0));
    return static_cast<bool>(mentions(outcome.err, {"have needed"}));
  };
  EXPECT_FALSE(is_sized(""));
  EXPECT_FALSE(is_sized(" --repeat 2"));
  EXPECT_TRUE(is_sized(""));
}

TEST_F(Placing, ASweepInsideAPlacedJobSharesOutThatJobsGpus) {
  Daemon& daemon = start({});
  const auto other = running({"--gpus", "2"});
  const Outcome outcome =
      daemon.cli({"run", "--gpus", "2", "--", "sh", "-c",
                  R"(seq 6 | xargs -P 6 -I{} "$0" run --gpus 1 -- printenv CUDA_VISIBLE_DEVICES)",
                  program("vrampool")});
  EXPECT_TRUE(exits(outcome, 0));
  EXPECT_THAT(outcome.out, testing::MatchesRegex("([23]\n){6}"));
}

TEST_F(Placing, AnInnerJobWithTheOuterOnesNameHasOnlyItsOwnOptions) {
  Daemon& daemon = start({});
  const Outcome outcome =
      daemon.cli({"run", "--gpus=1", "--job=x", "--limit=500m", "--", program("vrampool"), "run",
                  "--gpus=1", "--job=x", "--limit=100m", "--", "printenv", "VRAMPOOL_OUTER_LIMIT"});
  EXPECT_EQ(outcome.out, "100m\n") << outcome.err;
}

TEST_F(Placing, MoreQueueThanAUserMayHaveClientsAndTheUserCanStillRunAJob) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "64m"});
  const auto holder = running({"--gpus", "1", "--guarantee", "40m"});
  std::vector<Socket> runs;
  for (int i = 0; i < 600; ++i) {
    const Socket& run = runs.emplace_back(value_of(Socket::connect(daemon.socket())));
    value_of(run.call(wire::HelloT{.oldest_version = 1, .newest_version = 1, .queues = true}));
    wire::PlaceT place;
    place.gpus = 1;
    place.join = std::make_unique<wire::JoinT>();
    append(place.join->options) = {.key = "guarantee", .value = "40m"};
    value_of(run.send(std::move(place), patience));
  }
  ASSERT_EVENTUALLY(queue().size() == 600);
  EXPECT_TRUE(mentions(daemon.cli({"status"}).out, {"And 560 more"}));
  EXPECT_TRUE(exits(daemon.cli({"run", "true"}), 0));
}

TEST_F(Placing, AGuaranteeOnGpusThatItsJobNeverTouchesIsPointedOut) {
  Daemon& daemon = start({});
  TestClient client{daemon, {{"job", "greedy"}, {"guarantee", "100m"}}};
  EXPECT_FALSE(mentions(daemon.cli({"status"}).out, {"never used"}));
  client.malloc(8_MiB, 1);
  EXPECT_TRUE(
      mentions(daemon.cli({"status"}).out, {"greedy keeps 300.0 MiB", "GPU 0, 2, 3", "--gpus 1"}));
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_job_unused_guarantee_bytes"), (300_MiB).count());
}

}  // namespace
}  // namespace vrampool::test
