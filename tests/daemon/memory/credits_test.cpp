#include "daemon/memory/credits.hpp"

#include "daemon/memory/private_segments.hpp"
#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

class GivingCredit : public Rig {
 protected:
  GivingCredit() {
    roster_.cast(client(session_), /*counter=*/true);
    client(session_).stats = *StatsPage::map(*StatsPage::create());
  }

  static wire::GetCreditT credit(Bytes bytes) {
    return {.device = "a", .bytes = bytes.count(), .wait = true};
  }
  void publish(Bytes used, Bytes begun, Bytes ended) {
    client(session_).stats->slot(0).publish({.held = held(), .live = used}, used, 0,
                                            {begun.count(), ended.count()});
  }
  // `meanwhile` comes between the order and the result.
  Bytes outside_if_nvml_says(
      Bytes in_use, const std::function<void()>& meanwhile = [] {}) {
    backend_.in_use = in_use;
    bool done = false;
    devices_.measure(device_a, [&] { done = true; });
    meanwhile();
    while (!done) scheduler_.run_one();
    DeviceSnapshot snapshot;
    devices_[device_a].describe(snapshot);
    return snapshot.outside;
  }

  // It sees to the end of a client's holdings, whatever their kind.
  PrivateSegments segments_{scheduler_, dispatcher_, arbiter_, roster_,   leases_,
                            devices_,   chunks_,     grants_,  explainer_};
  Credits credits_{scheduler_, dispatcher_, ledger_, roster_,   leases_,
                   devices_,   chunks_,     grants_, explainer_};
  FakeSession& session_ = add_client("plain");
};

TEST_F(GivingCredit, ChargesTheLedgerAndMakesNoChunk) {
  EXPECT_EQ(session_.status(ask(session_, credit(32_MiB))), Status::ok);
  EXPECT_EQ(held(), 32_MiB);
  EXPECT_EQ(backend_.created[0], 0);
  EXPECT_EQ(session_.status(ask(session_, credit(34_MiB))), Status::out_of_memory);
  EXPECT_EQ(session_.status(ask(session_, credit(1_MiB))), Status::invalid_argument);
  FakeSession& heap = add_client("other");
  EXPECT_EQ(heap.status(ask(heap, credit(2_MiB))), Status::protocol);
  EXPECT_EQ(held(), 32_MiB);
}

TEST_F(GivingCredit, WhatIsSpentPassesTheLimitButNotTheUsersCap) {
  policy_.each_user.limit = Amount{.bytes = 32_MiB};
  set_option(session_, "limit", "8m");
  wire::GetCreditT spent = credit(24_MiB);
  spent.spent = true;
  ask(session_, wire::GetCreditT{spent});
  ask(session_, wire::GetCreditT{spent});
  EXPECT_EQ(session_.all<wire::GrantedT>().size(), 1);
  EXPECT_EQ(held(), 24_MiB);
}

TEST_F(GivingCredit, OnlyWhatIsInUseIsTakenOffTheMemoryOutside) {
  ask(session_, credit(32_MiB));
  publish(8_MiB, 8_MiB, 8_MiB);
  EXPECT_EQ(outside_if_nvml_says(108_MiB), 100_MiB);
  publish(1_GiB, 8_MiB, 8_MiB);
  EXPECT_EQ(outside_if_nvml_says(108_MiB), 76_MiB) << "A page cannot claim more than its credit.";
}

TEST_F(GivingCredit, ACallThatOverlapsAMeasurementChangesNothingOutside) {
  ask(session_, credit(32_MiB));
  ASSERT_EQ(outside_if_nvml_says(100_MiB), 100_MiB);
  publish(0_B, 16_MiB, 0_B);
  EXPECT_EQ(outside_if_nvml_says(100_MiB), 100_MiB);
  EXPECT_EQ(outside_if_nvml_says(116_MiB), 100_MiB);
  EXPECT_EQ(outside_if_nvml_says(100_MiB, [&] { publish(16_MiB, 16_MiB, 16_MiB); }), 100_MiB);
  // A block that is freed, and one that comes and goes.
  EXPECT_EQ(outside_if_nvml_says(116_MiB, [&] { publish(0_B, 32_MiB, 32_MiB); }), 100_MiB);
  EXPECT_EQ(outside_if_nvml_says(132_MiB, [&] { publish(0_B, 96_MiB, 96_MiB); }), 100_MiB);
  // What no call explains is seen all the same.
  EXPECT_EQ(outside_if_nvml_says(300_MiB, [&] { publish(0_B, 1_GiB, 1_GiB); }), 268_MiB);
}

TEST_F(GivingCredit, ACounterMayEndAtAnyStage) {
  for (const uint32_t refusals : {0, 1}) {
    FakeSession& brief = add_client("brief");
    roster_.cast(client(brief), /*counter=*/true);
    wire::GetCreditT request = credit(32_MiB);
    request.refusals = refusals;
    brief.say(std::move(request));
    decide();
    end(brief);
    EXPECT_EQ(held(), 0_B);
  }
}

}  // namespace
}  // namespace vrampool::test
