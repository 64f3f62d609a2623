// Memory that the ledger has, and the driver has not yet.
#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

using sim::Call;

class LateMemory : public PoolTest {
 protected:
  void SetUp() override {
    NEEDS_SIMULATION("keep memory back");
    daemon_ = &start({.capacity = "",
                      .config = "headroom = '0'",
                      .machine = {.gpus = 1, .memory_per_gpu = 512 * sim::mib}});
  }
  Daemon& daemon() const { return *daemon_; }
  sim::Machine& machine() const { return daemon_->machine(); }

  // After a release the driver has only 64 MiB, and NVML does not say so.
  sim::Injection keep_back(TestClient& releaser) const {
    releaser.churn(2_MiB);
    releaser.must("trim 0");
    sim::Injection blind = machine().fail_always(Call::nvml_memory, static_cast<CUresult>(999));
    machine().set_outside_bytes(0, 448 * sim::mib);
    return blind;
  }

  // Waits for the driver to have been asked again and again, and then serves a bystander.
  void expect_to_pass(TestClient& bystander, const TestClient& asker) const {
    const auto measurements = machine().calls(Call::nvml_memory);
    ASSERT_EVENTUALLY(asker.has_answer() || machine().calls(Call::nvml_memory) > measurements + 5);
    bystander.churn(16_MiB);
    bystander.must("trim 0");
    EXPECT_FALSE(asker.has_answer());
  }

 private:
  Daemon* daemon_ = nullptr;
};

TEST_F(LateMemory, AGrowthIsTriedAgainWhileOthersAreServed) {
  TestClient asker{daemon()};
  TestClient bystander{daemon()};
  keep_back(bystander);
  asker.start_malloc(200_MiB);
  expect_to_pass(bystander, asker);
  machine().set_outside_bytes(0, 0);
  EXPECT_TRUE(answers(asker.receive(), Status::ok));
}

TEST_F(LateMemory, ANamedSegmentIsTriedAgainWhileOthersAreServed) {
  TestClient asker{daemon()};
  TestClient bystander{daemon()};
  asker.must("segment open table create=true");
  keep_back(bystander);
  asker.send(text("segment fill table {} 1", (66_MiB).count()));
  expect_to_pass(bystander, asker);
  machine().set_outside_bytes(0, 0);
  EXPECT_TRUE(answers(asker.receive(), Status::ok));
  EXPECT_EQ(daemon().device().named, 66_MiB);
}

TEST_F(LateMemory, AnEagerGuaranteeIsTriedAgainWhileOthersAreServed) {
  TestClient asker{daemon().environment() +
                   Words{"VRAMPOOL_GUARANTEE=200m", "VRAMPOOL_COMMIT=eager"}};
  TestClient bystander{daemon()};
  keep_back(bystander);
  asker.send("connect");
  expect_to_pass(bystander, asker);
  machine().set_outside_bytes(0, 0);
  EXPECT_TRUE(answers(asker.receive(), Status::ok));
  EXPECT_GE(Bytes{machine().bytes_in_use(0)}, 200_MiB);
}

TEST_F(LateMemory, NothingIsLeftOfARetryWhoseClientDiesOrGivesUp) {
  TestClient dying{daemon()};
  TestClient filler{daemon()};
  TestClient impatient{daemon()};
  TestClient bystander{daemon()};
  impatient.must("catch-sigint");
  filler.must("segment open table create=true");
  keep_back(bystander);
  dying.start_malloc(100_MiB);
  filler.send(text("segment fill table {} 1", (100_MiB).count()));
  impatient.start_malloc(100_MiB);
  expect_to_pass(bystander, dying);

  daemon().process().signal(SIGHUP);
  ASSERT_TRUE(daemon().process().prints("Reloaded"));
  dying.process().kill();
  filler.process().kill();
  ASSERT_EVENTUALLY(impatient.process().signal(SIGINT), impatient.has_answer());
  EXPECT_TRUE(answers(impatient.receive(), Status::interrupted));
  ASSERT_EVENTUALLY(daemon().device().free == 512_MiB && daemon().device().waiting_requests == 0);
  machine().set_outside_bytes(0, 0);
  bystander.malloc(512_MiB);
}

TEST_F(LateMemory, ARetryPassesToTheNextDaemon) {
  TestClient asker{daemon()};
  TestClient bystander{daemon()};
  sim::Injection blind = keep_back(bystander);
  asker.start_malloc(200_MiB);
  expect_to_pass(bystander, asker);
  EXPECT_TRUE(exits(daemon().stop(), 0));
  machine().set_outside_bytes(0, 0);
  blind.lift();
  daemon().start();
  EXPECT_TRUE(answers(asker.receive(), Status::ok));
}

TEST_F(LateMemory, WhatADeadClientsChildKeepsIsWaitedForAndHoldsUpNobody) {
  TestClient parent{daemon()};
  parent.malloc(400_MiB);
  const pid_t child = std::stoi(parent.must("fork"));
  // Not kill(), which would close the child's input too.
  parent.process().signal(SIGKILL);
  ASSERT_EVENTUALLY(daemon().device().outside == 400_MiB);

  TestClient asker{daemon(), {{"job", "asker"}}};
  asker.start_malloc(300_MiB);
  ASSERT_EVENTUALLY(asker.has_answer() || daemon().job("asker").state.name == "waiting");
  TestClient bystander{daemon()};
  expect_to_pass(bystander, asker);
  kill(child, SIGKILL);
  EXPECT_TRUE(answers(asker.receive(), Status::ok));
}

}  // namespace
}  // namespace vrampool::test
