#include "daemon/memory/rooms.hpp"

#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

class AskingForRoom : public Rig {
 protected:
  Hints hints_{scheduler_, arbiter_, roster_};
  Rooms rooms_{scheduler_, dispatcher_, arbiter_, roster_, hints_, devices_};
  FakeSession& session_ = add_client("train");
};

TEST_F(AskingForRoom, TheIdleChunksOfANeighbourAtRestCount) {
  Client& other = client(add_client("other"));
  arbiter_.restore_held(other.id, device_a, 64_MiB);
  other.stats = *StatsPage::map(*StatsPage::create());
  other.stats->slot(0).publish({.held = 64_MiB, .live = 48_MiB, .idle = 16_MiB}, 48_MiB, 1);
  hints_.read(device_a);
  advance(5s);
  ask(session_, wire::GetRoomT{.device = "a"});
  EXPECT_EQ(Bytes{session_.all<wire::RoomT>().at(0)->available_bytes}, 16_MiB);
}

TEST_F(AskingForRoom, AContextOnEachGpuIsCountedOnceAndCostsNoTurns) {
  for (const char* device : {"a", "b", "a"}) {
    ask(session_, wire::GetRoomT{.device = device, .has_context = true});
  }
  EXPECT_EQ(ledger_.client(client(session_).id).contexts.size(), 2);
  EXPECT_TRUE(roster_.could_take_turns(job(session_)));
}

TEST_F(AskingForRoom, AClientMayEndBeforeItsAnswer) {
  session_.say(wire::GetRoomT{.device = "a", .has_context = true});
  end(session_);
  settle();
  EXPECT_TRUE(session_.all<wire::RoomT>().empty());
}

}  // namespace
}  // namespace vrampool::test
