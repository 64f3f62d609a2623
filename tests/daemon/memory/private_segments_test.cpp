#include "daemon/memory/private_segments.hpp"

#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

class Growing : public Rig {
 protected:
  Growing() { ask(session_, wire::OpenSegmentT{.segment = 1, .device = "a"}); }

  static wire::GrowT grow(uint64_t id, Bytes size) {
    return {.segment = 1, .device = "a", .chunks = {{id, size.count()}}, .wait = true};
  }
  Bytes leased() { return Bytes{roster_.client(id_).lease->read()->devices.at(0)->bytes}; }

  PrivateSegments segments_{scheduler_, dispatcher_, arbiter_, roster_,   leases_,
                            devices_,   chunks_,     grants_,  explainer_};
  FakeSession& session_ = add_client("train");
  const ClientId id_ = client(session_).id;
};

TEST_F(Growing, AChunkIsInTheLeaseFromItsGrantToItsReturn) {
  const RequestId request = ask(session_, grow(1, 8_MiB));
  ASSERT_EQ(session_.status(request), Status::ok);
  EXPECT_EQ(session_.answer(request)->fds.size(), 1);
  EXPECT_EQ(leased(), 8_MiB);
  ask(session_, wire::ReturnT{.device = "a", .chunks = {{1, 0}, {1, (8_MiB).count()}}});
  EXPECT_EQ(leased(), 0_B);
  EXPECT_EQ(backend_.handles, 0);
}

TEST_F(Growing, AChunkCannotBeReturnedWhileItIsBeingMade) {
  session_.say(grow(1, 8_MiB));
  decide();
  ask(session_, wire::ReturnT{.device = "a", .chunks = {{1, (8_MiB).count()}}});
  EXPECT_EQ(held(), 8_MiB);
}

TEST_F(Growing, AGrowNeedsAnOpenSegmentAndWholeGranules) {
  EXPECT_EQ(session_.status(ask(session_, grow(1, 3_MiB))), Status::invalid_argument);
  session_.say(wire::CloseSegmentT{.segment = 1});
  EXPECT_EQ(session_.status(ask(session_, grow(1, 2_MiB))), Status::not_found);
}

TEST_F(Growing, ARefusalAwaitsAVerdictOnlyIfTheClientMayRecover) {
  set_option(session_, "limit", "4m");
  EXPECT_EQ(session_.status(ask(session_, grow(1, 8_MiB))), Status::out_of_memory);
  wire::GrowT hopeful = grow(1, 8_MiB);
  hopeful.may_recover = true;
  const RequestId request = ask(session_, hopeful);
  EXPECT_EQ(explainer_.refusals.at(1).cause, Cause::limit);
  EXPECT_EQ(explainer_.awaiting_verdict, std::vector{request});
}

TEST_F(Growing, WhatIsMadeForAConnectionThatHasEndedIsNotGivenToTheNext) {
  session_.say(grow(1, 8_MiB));
  decide();
  session_.close();
  EXPECT_EQ(held(), 8_MiB);

  FakeSession& next = connect();
  next.client = id_;
  roster_.client(id_).session = next.shared_from_this();
  arbiter_.set_present(id_, true);
  arbiter_.restore_held(id_, device_a, 0_B);
  wire::JoinT join;
  join.segments = {1};
  roster_.client_back.tell(roster_.client(id_), join);
  EXPECT_EQ(next.status(ask(next, grow(1, 2_MiB))), Status::ok);
  EXPECT_EQ(session_.discarded, 1);
  EXPECT_EQ(held(), 2_MiB);
  EXPECT_EQ(backend_.handles, 1);
}

TEST_F(Growing, InheritedBytesGoBackBySizeAndNoMoreThanThereAre) {
  ask(session_, grow(1, 8_MiB));
  chunks_.disown(id_, device_a);
  ask(session_, grow(2, 4_MiB));
  ask(session_, wire::ReturnT{.device = "a", .chunks = {{1, (64_MiB).count()}}});
  EXPECT_EQ(held(), 4_MiB);
}

}  // namespace
}  // namespace vrampool::test
