// How long a segment lasts, whose it is, and what it counts against.
#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

using Lifetime = PoolTest;

TEST_F(Lifetime, ASegmentOutlivesItsMakerAndEndsWithItsLastUser) {
  Daemon& daemon = start();
  TestClient maker{daemon};
  TestClient reader{daemon};
  make(maker, "table", 3_MiB, 1);
  reader.must("segment open table");
  maker.process().kill();
  ASSERT_EVENTUALLY(daemon.segment("table").clients == 1);
  EXPECT_EQ(checked_size(reader, "table", 1), 3_MiB);
  reader.must("segment close table");
  EXPECT_TRUE(answers(reader.ask("segment open table"), Status::not_found));
}

TEST_F(Lifetime, ThousandsOfAttachesLeaveNoAddressSpaceBehind) {
  NEEDS_SIMULATION("count reservations");
  Daemon& daemon = start();
  daemon.enter();
  TestClient maker{daemon};
  make(maker, "table", 1_B, 1, "max_size=100g");
  const Client client;
  const sim::Resources at_first = daemon.machine().resources(getpid());
  for (int i = 0; i < 2000; ++i) const Segment attached{client, "table"};
  EXPECT_EQ(daemon.machine().resources(getpid()), at_first);
}

TEST_F(Lifetime, ASegmentIsKeptForItsTimeOrUntilItIsRemoved) {
  Daemon& daemon = start();
  TestClient maker{daemon};
  make(maker, "brief", 1_B, 1, "keep=50ms");
  make(maker, "hour", 1_B, 2, "keep=1h");
  make(maker, "lasting", 1_B, 3, "keep=forever");
  const TimePoint left = Clock::now();
  maker.quit();
  ASSERT_EVENTUALLY(daemon.segment("brief").name.empty());
  EXPECT_GE(Clock::now() - left, 50ms);

  TestClient later{daemon};
  EXPECT_EQ(later.must("segment open hour create=true"), "ready");
  EXPECT_EQ(checked_size(later, "hour", 2), 1_B);
  EXPECT_EQ(daemon.segment("lasting").clients, 0);
  later.must("segment remove hour");
  later.must("segment remove lasting");
  EXPECT_TRUE(answers(later.ask("segment remove lasting"), Status::not_found, {"'lasting'"}));
}

TEST_F(Lifetime, RemovalUnderReadersFreesTheNameAndKeepsTheBytesOnTheLedger) {
  Daemon& daemon = start();
  TestClient reader{daemon};
  TestClient other{daemon};
  make(reader, "table", 6_MiB, 1, "keep=forever");
  other.must("segment remove table");
  EXPECT_EQ(daemon.segment("table").state.name, "removed");
  EXPECT_EQ(daemon.device().named, 6_MiB);

  make(other, "table", 2_MiB, 2);
  EXPECT_EQ(daemon.device().named, 8_MiB);
  EXPECT_EQ(checked_size(reader, "table", 1), 6_MiB);
  EXPECT_EQ(checked_size(other, "table", 2), 2_MiB);
  reader.must("segment close table");
  ASSERT_EVENTUALLY(daemon.device().named == 2_MiB);
}

TEST_F(Lifetime, ASegmentTakesIdleMemoryAndThenWaitsLikeAJob) {
  Daemon& daemon = start({.capacity = "32m"});
  TestClient trainer{daemon};
  trainer.churn(32_MiB);
  TestClient maker{daemon, {{"job", "maker"}}};
  make(maker, "first", 16_MiB, 1);

  const Address block = trainer.malloc(16_MiB);
  maker.must("segment open second create=true");
  maker.send("segment fill second 8000000 2");
  ASSERT_TRUE(daemon.job_becomes("maker", "waiting"));
  trainer.free(block);
  EXPECT_TRUE(answers(maker.receive(), Status::ok));
}

TEST_F(Lifetime, AJobWhoseTurnClaimsTheWholePoolCanStillMakeASegment) {
  Daemon& daemon = start({.capacity = "32m", .config = "wait = '1h'"});
  TestClient trainer{daemon, {{"peak", "auto"}}};
  trainer.malloc(4_MiB);
  ASSERT_EQ(daemon.device().free, 0_B);
  make(trainer, "table", 16_MiB, 1);
  trainer.malloc(8_MiB);
}

TEST_F(Lifetime, AnotherJobsGuaranteeIsNeverTakenForASegment) {
  Daemon& daemon = start({.capacity = "32m", .config = "wait = '0s'"});
  TestClient trainer{daemon, {{"guarantee", "24m"}}};
  TestClient maker{daemon};
  maker.must("segment open table create=true");
  EXPECT_TRUE(answers(maker.ask("segment fill table 16000000 1"), Status::out_of_memory,
                      {"24.0 MiB reserved"}));
  trainer.malloc(24_MiB);
}

TEST_F(Lifetime, TheModeDecidesWhoReadsAndWritesAndOnlyTheOwnerGrowsOrRemoves) {
  NEEDS_ROOT();
  Daemon& daemon = start({.backend = BackendKind::host});
  TestClient owner{daemon, {{"user", "61001"}}};
  TestClient other{daemon, {{"user", "61002"}}};
  make(owner, "private", 1_KiB, 1);
  make(owner, "public", 1_KiB, 2, "mode=644");
  make(owner, "open", 1_KiB, 3, "mode=666 max_size=1m");

  for (const char* options : {"", "create=true"}) {
    EXPECT_TRUE(answers(other.ask(text("segment open private owner=61001 {}", options)),
                        Status::denied, {"61001", "0600", "read"}));
  }
  EXPECT_TRUE(answers(other.ask("segment open public owner=61001 access=write"), Status::denied,
                      {"write"}));
  other.must("segment open public owner=61001");
  EXPECT_EQ(checked_size(other, "public", 2), 1_KiB);
  other.must("segment open open owner=61001 access=write");
  EXPECT_TRUE(answers(other.ask("segment fill open 2000 3"), Status::denied, {"Only", "61001"}));
  EXPECT_TRUE(answers(other.ask("segment remove open 61001"), Status::denied, {"61001"}));
  EXPECT_TRUE(answers(other.ask("segment open mine create=true group=61001"), Status::denied,
                      {"not in group"}));

  TestClient root{daemon};
  make(root, "team", 1_KiB, 4, "mode=640 group=61002");
  other.must("segment open team owner=root");
  EXPECT_TRUE(answers(owner.ask("segment open team owner=0"), Status::denied));
  root.must("segment remove private 61001");
}

TEST_F(Lifetime, ASegmentCountsAgainstItsOwnersCapAndNotItsReaders) {
  NEEDS_ROOT();
  Daemon& daemon = start({.backend = BackendKind::host, .config = "[each_user]\nlimit = '16m'"});
  TestClient owner{daemon, {{"user", "61001"}}};
  make(owner, "table", 12_MiB, 1, "mode=644");
  EXPECT_TRUE(answers(owner.try_malloc(6_MiB), Status::out_of_memory, {"capped at 16.0 MiB"}));
  owner.must("segment open more create=true");
  EXPECT_TRUE(answers(owner.ask("segment fill more 6000000 1"), Status::out_of_memory,
                      {"'more'", "capped at 16.0 MiB"}));

  TestClient reader{daemon, {{"user", "61002"}}};
  reader.must("segment open table owner=61001");
  reader.malloc(16_MiB);
}

}  // namespace
}  // namespace vrampool::test
