// A segment that can be loaded again makes way while nobody has it open.
#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

class Cache : public PoolTest {
 protected:
  static void leave(Daemon& daemon, const std::string& name, Bytes size,
                    const std::string& options = "reloadable=true keep=1h") {
    TestClient maker{daemon};
    make(maker, name, size, 1, options);
    close(daemon, maker, name);
  }
  static void close(Daemon& daemon, TestClient& client, const std::string& name) {
    client.must("segment close " + name);
    ASSERT_EVENTUALLY(daemon.segment(name).clients == 0);
  }
  static Words names(const Daemon& daemon) {
    Words all;
    for (const SegmentSnapshot& each : daemon.status().segments) all.push_back(each.name);
    return all;
  }
  static void remove_all(const Daemon& daemon) {
    for (const std::string& name : names(daemon)) daemon.cli({"segment", "rm", name});
  }
};

TEST_F(Cache, TheLongestUnusedIsDroppedForARequestAndWhoeverMissesItIsTold) {
  Daemon& daemon = start({.capacity = "32m", .config = "wait = '0s'", .fd_store = true});
  for (const char* name : {"a", "b", "c"}) leave(daemon, name, 8_MiB);
  TestClient reader{daemon};
  reader.must("segment open a");
  close(daemon, reader, "a");
  daemon.restart();
  EXPECT_TRUE(mentions(daemon.cli({"segment", "ls"}).out, {"cached"}));

  TestClient trainer{daemon};
  trainer.malloc(12_MiB);
  EXPECT_EQ(names(daemon), (Words{"a", "c"}));
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_segments_dropped_total"), 1);
  EXPECT_TRUE(answers(reader.ask("segment open b"), Status::not_found, {"was dropped", "forever"}));
  reader.must("segment open a");
  EXPECT_EQ(checked_size(reader, "a", 1), 8_MiB);

  EXPECT_TRUE(answers(trainer.try_malloc(14_MiB), Status::out_of_memory, {"8.0 MiB, cached"}));
  EXPECT_EQ(names(daemon), (Words{"a", "c"}));
  remove_all(daemon);
}

TEST_F(Cache, AUsersDataIsNeverDroppedNotEvenByTheNextDaemon) {
  Daemon& daemon = start({.capacity = "32m", .config = "wait = '0s'", .fd_store = true});
  leave(daemon, "by-hand", 6_MiB, "keep=1h");
  leave(daemon, "forever", 6_MiB, "reloadable=true keep=forever");
  leave(daemon, "made-to-write", 6_MiB, "reloadable=true keep=1h access=write");
  leave(daemon, "written", 6_MiB);
  TestClient writer{daemon};
  writer.must("segment open written access=write");
  daemon.kill();
  daemon.start();
  close(daemon, writer, "written");

  TestClient trainer{daemon, {{"priority", "100"}}};
  EXPECT_TRUE(answers(trainer.try_malloc(10_MiB), Status::out_of_memory, {"segment rm"}));
  EXPECT_EQ(names(daemon).size(), 4);
  remove_all(daemon);
}

TEST_F(Cache, ARequestThatWaitsIsServedWhenTheLastUserLeaves) {
  Daemon& daemon = start({.capacity = "32m", .config = "wait = '1h'"});
  TestClient server{daemon};
  make(server, "weights", 24_MiB, 1, "reloadable=true keep=1h");
  TestClient maker{daemon, {{"job", "maker"}}};
  maker.must("segment open next create=true");
  maker.send("segment fill next 24000000 2");
  ASSERT_TRUE(daemon.job_becomes("maker", "waiting"));
  server.process().kill();
  EXPECT_TRUE(answers(maker.receive(), Status::ok));
  EXPECT_EQ(names(daemon), Words{"next"});
}

TEST_F(Cache, AJobIsPlacedOnAGpuThatHoldsNothingElse) {
  NEEDS_SIMULATION("have one GPU");
  Daemon& daemon = start({.capacity = "32m", .machine = {.gpus = 1}});
  leave(daemon, "weights", 24_MiB);
  EXPECT_TRUE(exits(daemon.cli({"run", "--gpus", "1", "--", "true"}), 0));
  EXPECT_EQ(names(daemon), Words{"weights"});
  EXPECT_TRUE(exits(daemon.cli({"run", "--gpus", "1", "--guarantee", "30m", "--", "true"}), 0));
  EXPECT_EQ(names(daemon), Words{});
}

TEST_F(Cache, OneWithATailMakesWayUnderThePinnedLimit) {
  NEEDS_SIMULATION("be sure of HOST_NUMA");
  Daemon& daemon = start({.config = "pinned_limit = '8m'"});
  leave(daemon, "no-tail", 2_MiB);
  leave(daemon, "old", 8_MiB, "reloadable=true keep=1h host_after=2m");
  TestClient maker{daemon};
  maker.must("segment open large create=true host_after=2m");
  EXPECT_TRUE(answers(maker.ask("segment fill large 12000000 1"), Status::out_of_memory));
  EXPECT_EQ(daemon.segment("old").pinned, 6_MiB);
  make(maker, "new", 8_MiB, 1, "host_after=2m");
  EXPECT_EQ(names(daemon), (Words{"new", "no-tail"}));
  remove_all(daemon);
}

TEST_F(Cache, TheOldestMakesWayWhenAUserHasAllTheSegmentsThatTheyMay) {
  Daemon& daemon = start({.backend = BackendKind::host});
  TestClient maker{daemon};
  for (int i = 0; i <= 512; ++i) {
    make(maker, text("{:03}", i), 0_B, 1, "reloadable=true keep=1h");
    maker.must(text("segment close {:03}", i));
  }
  const Words left = names(daemon);
  EXPECT_EQ(left.size(), 512);
  EXPECT_EQ(left.front(), "001");
  for (const std::string& name : left) maker.must("segment remove " + name);
}

}  // namespace
}  // namespace vrampool::test
