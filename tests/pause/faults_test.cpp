// Whatever goes wrong, a job is running or cleanly paused, and has every byte.
#include <sys/resource.h>

#include "tests/pause/fixture.hpp"

namespace vrampool::test {
namespace {

using sim::Call;

class PauseFault : public PoolTest {
 protected:
  void SetUp() override {
    daemon = &start(small_pool());
    job.emplace(*daemon, "job");
    job->alloc(60_MiB);
    job->must("scatter 20");
  }
  void TearDown() override {
    job->must("check");
    job.reset();
    PoolTest::TearDown();
  }

  sim::Machine& machine() const { return daemon->machine(); }
  sim::Filter nth_of_job(int64_t nth) { return {.pid = job->pid(), .nth = nth}; }

  Daemon* daemon = nullptr;
  std::optional<Sleeper> job;
};

TEST_F(PauseFault, ACallThatFailsAtAnyPointOfAPause) {
  for (const Call call : {Call::event_record, Call::event_query, Call::copy, Call::unmap}) {
    int64_t nth = 1;
    for (bool was_hit = true; was_hit; ++nth) {
      sim::Injection fault = machine().fail(call, CUDA_ERROR_UNKNOWN, nth_of_job(nth));
      const Outcome paused = job->pause();
      was_hit = fault.hits() != 0;
      fault.lift();
      EXPECT_TRUE(paused.exit_code == 0 ? mentions(paused.out, {"Paused"})
                                        : exits(paused, 1, {"CUDA_ERROR_UNKNOWN"}));
      if (paused.exit_code == 0) job->resume();
      job->must("check");
    }
    EXPECT_GT(nth, 2);
  }
}

TEST_F(PauseFault, ACallThatFailsAtAnyPointOfAWaking) {
  for (const Call call :
       {Call::create, Call::import_handle, Call::map, Call::set_access, Call::copy}) {
    for (const int64_t nth : {1, 2, 3}) {
      job->must("pause");
      const sim::Injection fault = machine().fail(call, CUDA_ERROR_UNKNOWN, {.nth = nth});
      job->must("resume");
      EXPECT_EQ(fault.hits(), 1);
      job->must("check");
    }
  }
}

TEST_F(PauseFault, NoHostMemory) {
  if (SANITIZED) GTEST_SKIP() << "A sanitizer cannot live within a limit on addresses";
  const std::string status = read_file(text("/proc/{}/status", job->pid()));
  const rlimit tight{std::stoull(status.substr(status.find("VmSize:") + 7)) * 1024 + (30 << 20),
                     RLIM_INFINITY};
  ASSERT_EQ(prlimit(job->pid(), RLIMIT_AS, &tight, nullptr), 0);
  EXPECT_TRUE(exits(job->pause(), 1, {"host memory"}));
  const rlimit none{RLIM_INFINITY, RLIM_INFINITY};
  ASSERT_EQ(prlimit(job->pid(), RLIMIT_AS, &none, nullptr), 0);
}

TEST_F(PauseFault, TheDaemonDiesAtEachStage) {
  for (const Call call : {Call::event_query, Call::copy, Call::unmap}) {
    sim::Gate gate = machine().block(call, nth_of_job(call == Call::event_query ? 1 : 2));
    job->send("pause");
    ASSERT_TRUE(gate.wait_for_callers());
    daemon->kill();
    gate.release();
    daemon->start();
    job->receive();
    job->must("check");
  }
  for (const Call call : {Call::create, Call::map, Call::copy}) {
    ASSERT_EVENTUALLY(!job->is_paused());
    job->must("pause");
    sim::Gate gate = machine().block(call, {.nth = 2});
    job->send("check");
    ASSERT_TRUE(gate.wait_for_callers());
    daemon->kill();
    gate.release();
    daemon->start();
    EXPECT_TRUE(answers(job->receive(), Status::ok));
  }
}

TEST_F(PauseFault, WithNoDaemonAfterTheDrainItGoesOnByItself) {
  sim::Gate gate = machine().block(Call::event_query, nth_of_job(1));
  const auto pause = daemon->start_cli({"pause", "job"});
  ASSERT_TRUE(gate.wait_for_callers());
  daemon->kill();
  gate.release();
  job->must("check");
  pause->kill();
  daemon->start();
}

TEST_F(PauseFault, AHoldOutlastsTheDaemon) {
  ASSERT_TRUE(exits(job->pause(), 0));
  job->send("check");
  daemon->restart();
  ASSERT_EVENTUALLY(job->is_paused());
  EXPECT_TRUE(mentions(job->shown().blocker, {"Paused by ", "until `vrampool resume`"}));
  EXPECT_GT(job->shown().paused, 60_MiB);
  ASSERT_TRUE(exits(job->resume(), 0));
  EXPECT_TRUE(answers(job->receive(), Status::ok));
}

TEST_F(PauseFault, AStoppedJobHoldsUpNobodyForLong) {
  job->alloc(300_MiB);
  job->process().freeze();
  TestClient asker{*daemon, {{"wait", "0s"}}};
  EXPECT_TRUE(answers(asker.try_malloc(300_MiB), Status::out_of_memory, {"may be stopped"}));
  job->process().signal(SIGCONT);
}

TEST_F(PauseFault, CtrlCOfTheCommandLeavesThePauseToFinish) {
  sim::Gate gate = machine().block(Call::copy, nth_of_job(2));
  const auto pause = daemon->start_cli({"pause", "job"});
  ASSERT_TRUE(gate.wait_for_callers());
  pause->signal(SIGINT);
  pause->wait();
  gate.release();
  ASSERT_EVENTUALLY(job->is_paused());
  ASSERT_TRUE(exits(job->resume(), 0));
}

TEST_F(PauseFault, ACallInFlightAndAnOpenCaptureAreWaitedFor) {
  sim::Gate gate = machine().block(Call::kernel, nth_of_job(1));
  job->start_alloc(1_KiB);
  ASSERT_TRUE(gate.wait_for_callers());
  job->send("capture");
  const auto pause = daemon->start_cli({"pause", "job"});
  ASSERT_TRUE(pause->prints("is finishing its work"));
  gate.release();
  ASSERT_TRUE(exits(pause->wait(), 0));
  ASSERT_TRUE(exits(job->resume(), 0));
  EXPECT_TRUE(answers(job->receive(), Status::ok));
  EXPECT_TRUE(answers(job->receive(), Status::ok));

  const auto again = daemon->start_cli({"pause", "job"});
  ASSERT_TRUE(again->prints("is finishing its work"));
  job->must("end-capture");
  ASSERT_TRUE(exits(again->wait(), 0));
  ASSERT_TRUE(exits(job->resume(), 0));
}

TEST_F(PauseFault, WorkThatNeverEndsOpensTheGateAgain) {
  job->must("hold");
  job->alloc(1_KiB);
  EXPECT_TRUE(exits(job->pause(), 1, {"did not end in 10"}));
  job->alloc(1_KiB);
  job->must("let-go");
}

}  // namespace
}  // namespace vrampool::test
