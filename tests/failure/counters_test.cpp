// Counters only rise, and rise by what happened.
#include "daemon/jobs/tally.hpp"
#include "ipc/stats_page.hpp"
#include "tests/failure/raw_client.hpp"

namespace vrampool::test {
namespace {

constexpr ClientId one{1};
constexpr ClientId two{2};

void step(Tally& tally, ClientId client, int times) {
  for (int i = 0; i < times; ++i) tally.on_step(client);
}

TEST(Tally, RanksCountOnceThoughOneEndsFirst) {
  Tally tally;
  tally.add_client(one);
  tally.add_client(two);
  step(tally, one, 5);
  step(tally, two, 4);
  tally.remove_client(one);
  step(tally, two, 1);
  EXPECT_EQ(tally.steps(), 5);
}

TEST(Tally, ASlowClientsStepsCountOnceTheFastOneHasGone) {
  Tally tally;
  tally.add_client(one);
  tally.add_client(two);
  step(tally, one, 100);
  step(tally, two, 10);
  tally.remove_client(one);
  step(tally, two, 3);
  EXPECT_EQ(tally.steps(), 103);
}

class Counters : public PoolTest {
 protected:
  using Counts = std::pair<double, double>;

  // Allocations and steps.
  static Counts counts(const Daemon& daemon) {
    const std::string metrics = daemon.metrics();
    return {metric(metrics, "vrampool_job_allocations_total"),
            metric(metrics, "vrampool_job_steps_total")};
  }

  static void train(TestClient& client, int steps) {
    for (int i = 0; i < steps; ++i) {
      client.churn(1_MiB);
      client.step();
    }
    // Its answer follows the steps.
    client.must("room 0");
  }
};

TEST_F(Counters, KeepWhatAProcessDidBeforeItLeftItsJob) {
  Daemon& daemon = start({.backend = BackendKind::host});
  TestClient stays{daemon, {{"job", "a"}}};
  TestClient leaves{daemon, {{"job", "a"}}};
  train(stays, 2);
  train(leaves, 5);
  leaves.quit();
  ASSERT_EVENTUALLY(daemon.job("a").clients.size() == 1);
  EXPECT_EQ(counts(daemon), Counts(7, 5));

  TestClient follows{daemon, {{"job", "a"}}};
  train(follows, 3);
  follows.process().kill();
  ASSERT_EVENTUALLY(daemon.job("a").clients.size() == 1);
  EXPECT_EQ(counts(daemon), Counts(10, 8));
}

// To rate(), a counter that falls to anything but 0 has risen by all that is left.
TEST_F(Counters, StartFromZeroWithTheDaemon) {
  Daemon& daemon = start({.backend = BackendKind::host});
  TestClient client{daemon, {{"job", "a"}}};
  train(client, 4);
  // A growth writes the steps into the lease.
  client.malloc(64_MiB);
  train(client, 2);
  daemon.restart();
  client.must("room 0");
  EXPECT_EQ(counts(daemon), Counts(0, 0));
  train(client, 3);
  EXPECT_EQ(counts(daemon), Counts(3, 3));
  EXPECT_EQ(daemon.job("a").steps, 7);
}

TEST_F(Counters, AreNotMovedByAStrayWriteToTheStatsPage) {
  Daemon& daemon = start({.backend = BackendKind::host});
  const RawClient client = RawClient::member(daemon, "a");
  client.grow(1);
  const StatsPage page = value_of(StatsPage::map(client.stats));
  for (const auto& [written, counted] : std::vector<std::pair<uint64_t, double>>{
           {1000, 1000}, {0, 1000}, {UINT64_MAX, 1000}, {1001, 1001}}) {
    page.slot(0).publish({}, 0_B, written);
    EXPECT_EQ(counts(daemon).first, counted) << written;
  }
}

TEST_F(Counters, AWaitCountsWhileItLastsAndAfterItsProcessIsKilled) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "64m"});
  TestClient holder{daemon};
  holder.malloc(48_MiB);
  TestClient waiter{daemon, {{"job", "waiter"}, {"wait", "1h"}}};
  waiter.start_malloc(48_MiB);
  const auto waited = [&] {
    return metric(daemon.metrics(), "vrampool_device_wait_seconds_total");
  };
  ASSERT_EVENTUALLY(waited() > 0.05);
  waiter.process().kill();
  ASSERT_EVENTUALLY(daemon.job("waiter").name.empty());
  EXPECT_GT(waited(), 0.05);
}

class Failures : public PoolTest {
 protected:
  // By `why`, which the counters must agree with.
  static size_t count(const Daemon& daemon) {
    const size_t recorded = daemon.failures().size();
    EXPECT_EQ(metric(daemon.metrics(), "vrampool_device_failures_total"), recorded);
    return recorded;
  }
};

TEST_F(Failures, ARefusalCountsOnlyIfTheProgramHasNothingLeftToFree) {
  Daemon& daemon = start({.backend = BackendKind::host});
  TestClient client{daemon, {{"limit", "64m"}}};
  client.must(text("spare {}", client.malloc(40_MiB)));
  client.malloc(40_MiB);
  EXPECT_EQ(count(daemon), 0);
  EXPECT_FALSE(mentions(daemon.process().err(), {"Out of memory"}));

  // Refused twice, since the first block that it frees is too small.
  client.must(text("spare {}", client.malloc(2_MiB)));
  EXPECT_TRUE(answers(client.try_malloc(40_MiB), Status::out_of_memory, {"limit"}));
  client.quit();
  ASSERT_EVENTUALLY(daemon.status().jobs.empty());
  EXPECT_EQ(count(daemon), 1);
  EXPECT_EQ(daemon.failures().at(0).refusals, 1);
}

TEST_F(Failures, AClientThatEndsWithNoVerdictHasNotRecovered) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "4m"});
  std::optional<RawClient> client = RawClient::member(daemon, "a");
  wire::GrowT grow = client->growing(3);
  grow.may_recover = true;
  EXPECT_TRUE(answers(client->ask(std::move(grow)), Status::out_of_memory));
  EXPECT_EQ(count(daemon), 0);
  client.reset();
  ASSERT_EVENTUALLY(daemon.status().jobs.empty());
  EXPECT_EQ(count(daemon), 1);
}

TEST_F(Failures, AProgramThatProbesAndGoesOnIsShownAndNeitherCountedNorLogged) {
  Daemon& daemon = start({.backend = BackendKind::host});
  TestClient{daemon, {{"job", "failed"}, {"limit", "8m"}}}.try_malloc(9_MiB);
  for (int job = 0; job < 12; ++job) {
    TestClient client{daemon, {{"job", "finder"}, {"limit", "8m"}}};
    for (Bytes size = 64_MiB; client.try_malloc(size).status != Status::ok;) size = size / 2;
    client.quit();
  }
  ASSERT_EVENTUALLY(daemon.status().jobs.empty());
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_device_failures_total"), 1);
  EXPECT_FALSE(mentions(daemon.process().err(), {"'finder' cannot get"}));
  daemon.restart();
  EXPECT_EQ(daemon.failures().size(), 13);
  EXPECT_TRUE(mentions(daemon.cli({"why"}).out,
                       {"job 'failed'", "(limit, the last of 3 refusals; it went on)"}));
}

TEST_F(Failures, AGuaranteeThatSeveralGpusLackIsOne) {
  NEEDS_SIMULATION("promise two GPUs");
  Daemon& daemon = start({.machine = {.gpus = 2}});
  const TestClient first{daemon, {{"guarantee", "768m"}}};
  const TestClient second{daemon, {{"job", "second"}}};
  EXPECT_TRUE(exits(daemon.cli({"set", "second", "--guarantee", "768m"}), 1));
  EXPECT_EQ(count(daemon), 1);
}

}  // namespace
}  // namespace vrampool::test
