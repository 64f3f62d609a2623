// Chunks and grants, for each kind of chunk. The rig checks the ledger against the chunks after
// every decision.
#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

class Granting : public Rig, public testing::WithParamInterface<ChunkKind> {
 protected:
  Order order(const std::map<DeviceId, Bytes>& sizes) {
    Order made{.reply = Reply{session_, RequestId{1}},
               .owner = client(session_).id,
               .then = [this](Outcome outcome) { outcome_ = std::move(outcome); }};
    for (const auto& [device, size] : sizes) {
      made.batches.push_back({device, GetParam(), {{ChunkId{++last_id_}, size}}});
    }
    return made;
  }
  OrderId place(const std::map<DeviceId, Bytes>& sizes) { return *grants_.place(order(sizes)); }

  template <class Kind>
  bool ended_as() const {
    return outcome_ && std::holds_alternative<Kind>(*outcome_);
  }
  const Chunk* chunk(DeviceId device, uint64_t id) {
    return chunks_.find(client(session_).id, device, ChunkId{id});
  }
  void expect_nothing_left() {
    settle();
    EXPECT_EQ(held(device_a) + held(device_b), 0_B);
    EXPECT_EQ(backend_.handles, 0);
    EXPECT_EQ(chunk(device_a, 1), nullptr);
    EXPECT_TRUE(tickets_.empty());
  }

  FakeSession& session_ = add_client("train");
  uint64_t last_id_ = 0;
  std::optional<Outcome> outcome_;
};

INSTANTIATE_TEST_SUITE_P(, Granting, testing::Values(ChunkKind::of_client, ChunkKind::named),
                         [](const auto& each) { return each.index == 0 ? "OfClient" : "Named"; });

TEST_P(Granting, AChunkIsChargedAndRecordedBeforeTheDriverMakesIt) {
  Order asked = order({{device_a, 8_MiB}});
  std::vector<std::pair<Bytes, int>> records;
  asked.record = [&] {
    records.emplace_back(held(), backend_.created[0]);
    return Result<>{};
  };
  const Batch batch = asked.batches[0];
  ASSERT_TRUE(grants_.place(asked));
  EXPECT_EQ(chunk(device_a, 1)->state, ChunkState::asked);
  decide();
  EXPECT_EQ(chunk(device_a, 1)->state, ChunkState::charged);
  EXPECT_EQ(records, (decltype(records){{8_MiB, 0}}));
  settle();
  EXPECT_EQ(chunk(device_a, 1)->state, ChunkState::held);
  ASSERT_TRUE(ended_as<outcome::Granted>());
  // Its fd is the client's, or is kept.
  EXPECT_NE(std::get<outcome::Granted>(*outcome_).fds.size() == 1, !!chunk(device_a, 1)->fd);
  chunks_.release(asked.owner, batch);
  expect_nothing_left();
}

TEST_P(Granting, AChargeThatCannotBeRecordedNeverReachesTheDriver) {
  Order asked = order({{device_a, 8_MiB}});
  asked.record = [] { return Result<>{Error{Status::system, "The disk is full."}}; };
  ASSERT_TRUE(grants_.place(asked));
  expect_nothing_left();
  EXPECT_TRUE(ended_as<Error>());
  EXPECT_EQ(backend_.created[0], 0);
}

TEST_P(Granting, ARefusalOnOneDeviceTakesBackTheGrantOnTheOtherWhicheverIsFirst) {
  for (const auto& [on_a, on_b] : {std::pair{8_MiB, 128_MiB}, {128_MiB, 8_MiB}}) {
    outcome_.reset();
    place({{device_a, on_a}, {device_b, on_b}});
    expect_nothing_left();
    EXPECT_TRUE(ended_as<outcome::Refused>());
  }
}

TEST_P(Granting, WhatTheDriverRefusesOnceIsTriedAgainAndTheRestIsKept) {
  backend_.refusals[1] = 1;
  place({{device_a, 8_MiB}, {device_b, 8_MiB}});
  settle();
  EXPECT_TRUE(ended_as<outcome::Granted>());
  EXPECT_EQ(backend_.created[0], 1);
  EXPECT_EQ(held(device_a) + held(device_b), 16_MiB);
}

TEST_P(Granting, WhatTheDriverKeepsRefusingUndoesTheWholeOrder) {
  backend_.refusals[1] = 100;
  place({{device_a, 8_MiB}, {device_b, 8_MiB}});
  expect_nothing_left();
  ASSERT_TRUE(ended_as<outcome::NotMade>());
  EXPECT_EQ(std::get<outcome::NotMade>(*outcome_).batch.device, device_b);
}

TEST_P(Granting, AnOrderThatDoesNotWaitIsToldWhatIsAvailable) {
  arbiter_.restore_held(client(add_client("other")).id, device_a, 60_MiB);
  Order asked = order({{device_a, 8_MiB}});
  asked.wait = false;
  ASSERT_TRUE(grants_.place(asked));
  decide();
  ASSERT_TRUE(ended_as<outcome::Full>());
  EXPECT_EQ(std::get<outcome::Full>(*outcome_).available, 4_MiB);
}

TEST_P(Granting, ACancelEndsAQueuedOrderAtOnce) {
  FakeSession& other = add_client("other");
  arbiter_.restore_held(client(other).id, device_b, 60_MiB);
  place({{device_a, 8_MiB}, {device_b, 8_MiB}});
  settle();
  EXPECT_FALSE(outcome_);
  session_.say(wire::CancelT{.request = 1});
  EXPECT_TRUE(ended_as<Error>());
  end(other);
  expect_nothing_left();
}

TEST_P(Granting, AWithdrawalDoesNotStopTheDriverButSparesItASecondTry) {
  const OrderId made = place({{device_b, 8_MiB}});
  decide();
  grants_.withdraw(made, cancellation());
  settle();
  EXPECT_TRUE(ended_as<outcome::Granted>());

  backend_.refusals[0] = 1;
  const OrderId refused = place({{device_a, 8_MiB}});
  decide();
  grants_.withdraw(refused, cancellation());
  settle();
  EXPECT_TRUE(ended_as<Error>());
  EXPECT_EQ(backend_.created[0], 0);
}

TEST_P(Granting, AnIdThatIsInUseRefusesTheWholeOrder) {
  Order asked = order({{device_a, 8_MiB}, {device_b, 8_MiB}});
  asked.batches[1].chunks.push_back(asked.batches[1].chunks[0]);
  EXPECT_EQ(grants_.place(asked).status(), Status::invalid_argument);
  expect_nothing_left();
}

}  // namespace
}  // namespace vrampool::test
