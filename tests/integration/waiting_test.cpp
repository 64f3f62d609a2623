// Waits for what will come, which must end neither in a failure nor never, and the advice when one
// does fail.
#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

using Waiting = PoolTest;

const sim::Config small_card{
    .gpus = 1, .memory_per_gpu = (4_GiB).count(), .context_bytes = (560_MiB).count()};

TEST_F(Waiting, AJobWithOneProcessThatRunsIsNoDeadlock) {
  const Daemon& daemon = start({.capacity = "64m", .config = "peak = 'none'"});
  TestClient running{daemon, {{"job", "two"}}};
  TestClient waiting{daemon, {{"job", "two"}}};
  TestClient other{daemon, {{"job", "other"}}};
  const Address block = running.malloc(40_MiB);
  waiting.malloc(8_MiB);
  other.malloc(8_MiB);
  waiting.start_malloc(16_MiB);
  other.start_malloc(16_MiB);
  ASSERT_EVENTUALLY(other.has_answer() || daemon.device().waiting_requests == 2);
  running.free(block);
  EXPECT_TRUE(answers(waiting.receive(), Status::ok));
  EXPECT_TRUE(answers(other.receive(), Status::ok));
}

TEST_F(Waiting, AJobThatWaitsForASegmentSaysSoAndItsFillerGetsATurn) {
  const Daemon& daemon = start({.capacity = "64m"});
  TestClient filler{daemon, {{"job", "filler"}, {"peak", "auto"}}};
  TestClient reader{daemon, {{"job", "reader"}, {"peak", "auto"}}};
  reader.malloc(40_MiB);
  filler.must("segment open table create=true keep=0");
  reader.send("segment open table");
  ASSERT_TRUE(daemon.job_becomes("reader", "waiting"));
  EXPECT_TRUE(mentions(daemon.job("reader").blocker, {"'table'", "'filler'"}));
  filler.malloc(8_MiB);
  filler.must("segment fill table 1000 1");
  filler.must("segment publish table");
  EXPECT_TRUE(answers(reader.receive(), Status::ok));
}

TEST_F(Waiting, MemoryOutsideThePoolIsWaitedFor) {
  NEEDS_SIMULATION("take memory outside the pool at will");
  Daemon& daemon =
      start({.capacity = "", .machine = {.gpus = 1, .memory_per_gpu = (1_GiB).count()}});
  daemon.machine().set_outside_bytes(0, (600_MiB).count());
  TestClient client{daemon, {{"job", "a"}}};
  client.start_malloc(600_MiB);
  ASSERT_EVENTUALLY(client.has_answer() || daemon.job("a").blocked_for > 200ms);
  daemon.machine().set_outside_bytes(0, 0);
  EXPECT_TRUE(answers(client.receive(), Status::ok));
}

TEST_F(Waiting, AnothersSegmentIsWaitedForAndOnesOwnIsNot) {
  const Daemon& daemon = start({.capacity = "32m", .config = "wait = '1h'"});
  TestClient maker{daemon};
  make(maker, "table", 24_MiB, 1, "keep=0");
  EXPECT_TRUE(
      answers(maker.try_malloc(16_MiB), Status::out_of_memory, {"segment 'table'", "24.0 MiB"}));
  TestClient trainer{daemon, {{"job", "trainer"}}};
  trainer.start_malloc(16_MiB);
  ASSERT_TRUE(daemon.job_becomes("trainer", "waiting"));
  maker.must("segment close table");
  EXPECT_TRUE(answers(trainer.receive(), Status::ok));
}

// ---- Guarantees

Bytes guarantee_of(const Daemon& daemon, const std::string& job) {
  return daemon.job(job).devices.at(0).guarantee;
}

TEST_F(Waiting, ALaterJobLeavesTheRoomOfAQueuedGuaranteeAndIsToldWhy) {
  const Daemon& daemon = start({.capacity = "100m"});
  TestClient old{daemon};
  old.malloc(30_MiB);
  const auto run = daemon.start_cli({"run", "--job", "big", "--guarantee", "80m", "--", "true"});
  ASSERT_TRUE(daemon.job_becomes("big", "admitting"));
  TestClient later{daemon, {{"job", "later"}, {"peak", "none"}}};
  later.malloc(10_MiB);
  later.start_malloc(20_MiB);
  ASSERT_TRUE(daemon.job_becomes("later", "waiting"));
  EXPECT_TRUE(mentions(daemon.job("later").blocker, {"'big'", "guarantee of 80.0 MiB"}));
  old.quit();
  EXPECT_TRUE(exits(run->wait(), 0));
  EXPECT_TRUE(answers(later.receive(), Status::ok));
}

TEST_F(Waiting, AGuaranteeHoldsItsJobsOwnSegmentAcrossARestartAndIsWholeAfterIt) {
  Daemon& daemon = start({.capacity = "40m", .config = "wait = '20s'", .fd_store = true});
  TestClient loader{daemon, {{"job", "loader"}, {"guarantee", "30m"}, {"commit", "eager"}}};
  loader.churn(30_MiB);
  make(loader, "table", 24_MiB, 1, "keep=0");
  EXPECT_EQ(guarantee_of(daemon, "loader"), 16_MiB);
  TestClient second_rank{daemon, {{"job", "loader"}}};
  daemon.restart();
  EXPECT_EQ(guarantee_of(daemon, "loader"), 16_MiB);
  EXPECT_EQ(checked_size(loader, "table", 1), 24_MiB);
  loader.must("segment close table");
  ASSERT_EVENTUALLY(guarantee_of(daemon, "loader") == 30_MiB);
}

TEST_F(Waiting, AGuaranteeHoldsItsJobsOwnSegmentBeforeTheJobHasAContext) {
  NEEDS_SIMULATION("choose what a context takes");
  const Daemon& daemon = start({.capacity = "", .config = "wait = '1h'", .machine = small_card});
  TestClient loader{daemon, {{"job", "loader"}, {"guarantee", "3g"}}};
  loader.must("segment open table create=true keep=0");
  loader.send(text("segment fill table {} 1", (500_MiB).count()));
  ASSERT_EVENTUALLY(loader.has_answer() || daemon.device().waiting_requests != 0);
  ASSERT_EQ(daemon.device().waiting_requests, 0);
  EXPECT_TRUE(answers(loader.receive(), Status::ok));
}

TEST_F(Waiting, AGuaranteeThatAReloadCutComesBackWithTheCapacity) {
  Daemon& daemon = start({.capacity = "", .config = "capacity = '100m'"});
  TestClient client{daemon, {{"job", "a"}, {"guarantee", "80m"}}};
  for (const Bytes capacity : {40_MiB, 60_MiB, 100_MiB}) {
    daemon.write_config(text("capacity = {}", capacity.count()));
    daemon.process().signal(SIGHUP);
    ASSERT_EVENTUALLY(daemon.device().capacity == capacity);
    EXPECT_EQ(guarantee_of(daemon, "a"), std::min(capacity, 80_MiB));
    const Outcome set = daemon.cli({"set", "a", "--wait", text("{}ms", capacity.count())});
    EXPECT_EQ(set.exit_code, 0) << set.err;
  }
}

// ---- Advice

class Advice : public PoolTest {
 protected:
  static std::string for_malloc(TestClient& client, Bytes size) {
    const Answer answer = client.try_malloc(size);
    EXPECT_TRUE(answers(answer, Status::out_of_memory));
    return answer.text.substr(answer.text.find("What would help"));
  }
};

TEST_F(Advice, AJobThatIsAloneAndTooLargeForWhatItsContextLeavesBlamesNobody) {
  NEEDS_SIMULATION("choose what a context takes");
  const Daemon& daemon = start({.capacity = "", .config = "wait = '0s'", .machine = small_card});
  TestClient client{daemon};
  client.malloc(2_MiB);
  ASSERT_EVENTUALLY(daemon.device().outside >= 560_MiB);
  const std::string advice = for_malloc(client, 3600_MiB);
  EXPECT_FALSE(mentions(advice, {"--wait"}));
  EXPECT_FALSE(mentions(advice, {"nvidia-smi"}));
  EXPECT_TRUE(mentions(client.try_malloc(3600_MiB).text, {"its own context leaves"}));
}

TEST_F(Advice, APeakIsOfferedOnlyToAJobThatMayHaveOne) {
  const Daemon& daemon = start({.capacity = "64m", .config = "wait = '0s'"});
  TestClient holder{daemon};
  holder.malloc(48_MiB);
  TestClient first{daemon, {{"job", "ranks"}}};
  first.malloc(2_MiB);
  EXPECT_TRUE(mentions(for_malloc(first, 32_MiB), {"--peak", "--guarantee", "--wait"}));
  TestClient second{daemon, {{"job", "ranks"}}};
  second.malloc(2_MiB);
  EXPECT_FALSE(mentions(for_malloc(first, 32_MiB), {"--peak"}));
}

TEST_F(Advice, NothingIsOfferedThatACapOrThePoolsSizeForbids) {
  const Daemon& daemon =
      start({.capacity = "64m", .config = "wait = '0s'\n[each_user]\nguarantee = '8m'"});
  TestClient holder{daemon, {{"limit", "50m"}}};
  holder.malloc(48_MiB);
  EXPECT_TRUE(mentions(for_malloc(holder, 8_MiB), {"vrampool set"}));
  EXPECT_FALSE(mentions(for_malloc(holder, 32_MiB), {"vrampool set"}));
  TestClient other{daemon};
  EXPECT_FALSE(mentions(for_malloc(other, 32_MiB), {"--guarantee"}));
}

TEST_F(Advice, ASegmentIsToBeRemovedOnlyIfItIsNotYet) {
  const Daemon& daemon = start({.capacity = "32m", .config = "wait = '0s'"});
  TestClient maker{daemon};
  make(maker, "table", 24_MiB, 1);
  TestClient trainer{daemon};
  EXPECT_TRUE(mentions(for_malloc(trainer, 16_MiB), {"segment rm"}));
  maker.must("segment remove table");
  const std::string advice = for_malloc(trainer, 16_MiB);
  EXPECT_FALSE(mentions(advice, {"segment rm"}));
  EXPECT_TRUE(mentions(advice, {"closes it"}));
}

}  // namespace
}  // namespace vrampool::test
