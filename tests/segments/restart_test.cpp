// Segments pass from one daemon to the next through systemd's fd store.
#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

using Restart = PoolTest;

void crash(Daemon& daemon) {
  daemon.kill();
  daemon.start();
}

TEST_F(Restart, ASegmentWithNoAttachmentSurvivesARestartAndACrash) {
  Daemon& daemon = start({.capacity = "64m", .fd_store = true});
  TestClient maker{daemon};
  make(maker, "table", 21_MiB, 1,
       "devices=all placement=replicated host_after=16m keep=forever mode=640");
  const std::string address = maker.must("segment address table");
  const DeviceSnapshot before = daemon.device();
  maker.quit();

  daemon.restart();
  crash(daemon);
  EXPECT_EQ(daemon.device().named, before.named);
  EXPECT_EQ(daemon.device().capacity, before.capacity);
  EXPECT_EQ(daemon.segment("table").mode, 0640);
  TestClient reader{daemon};
  EXPECT_EQ(reader.must("segment open table create=true"), "ready");
  EXPECT_EQ(checked_size(reader, "table", 1), 21_MiB);
  EXPECT_EQ(reader.must("segment address table"), address);
  reader.must("segment remove table");
}

TEST_F(Restart, AFillerAndThoseWhoWaitForItCarryOn) {
  Daemon& daemon = start({.fd_store = true});
  TestClient filler{daemon};
  TestClient waiter{daemon};
  filler.must("segment open log create=true access=write max_size=16m");
  waiter.send("segment open log create=true");
  ASSERT_EVENTUALLY(daemon.segment("log").waiters == 1);
  crash(daemon);
  filler.must("segment fill log 3000000 1");
  crash(daemon);
  filler.must("segment publish log");
  EXPECT_EQ(waiter.receive().text, "ready");

  crash(daemon);
  filler.must("segment fill log 9000000 1");
  crash(daemon);
  EXPECT_EQ(checked_size(waiter, "log", 1), 3000000_B);
  filler.must("segment publish log");
  EXPECT_EQ(checked_size(waiter, "log", 1), 9000000_B);
}

TEST_F(Restart, ACrashWhileChunksAreMadeCostsTheFillerNothing) {
  NEEDS_SIMULATION("block a call");
  Daemon& daemon = start({.fd_store = true});
  TestClient filler{daemon};
  filler.must("segment open table create=true devices=all");
  sim::Gate gate = daemon.machine().block(sim::Call::create, {.gpu = 2});
  filler.send("segment fill table 16000000 1");
  ASSERT_TRUE(gate.wait_for_callers());
  daemon.kill();
  gate.release();
  daemon.start();
  EXPECT_TRUE(answers(filler.receive(), Status::ok));
  filler.must("segment publish table");
  EXPECT_EQ(checked_size(filler, "table", 1), 16000000_B);
  EXPECT_EQ(Bytes{daemon.machine().bytes_in_use()}, 16_MiB);
}

TEST_F(Restart, WhatEndedWhileThereWasNoDaemonIsLetGoAndAStoppedReaderKeepsItsSegment) {
  Daemon& daemon = start({.fd_store = true});
  TestClient filler{daemon};
  TestClient closer{daemon};
  TestClient stopped{daemon};
  filler.must("segment open half create=true keep=forever");
  filler.must("segment fill half 100 1");
  make(closer, "closed", 1_B, 2);
  make(stopped, "held", 3_MiB, 3);
  stopped.process().freeze();

  daemon.kill();
  filler.process().kill();
  closer.must("segment close closed");
  daemon.start();
  ASSERT_EVENTUALLY(daemon.status().segments.size() == 1 && daemon.fd_store().size() == 1);
  closer.must("segment open held");
  EXPECT_EQ(checked_size(closer, "held", 3), 3_MiB);
}

TEST_F(Restart, ASegmentWithAChunkMissingIsLostAndItsReadersKeepWhatTheyMap) {
  Daemon& daemon = start({.fd_store = true});
  TestClient reader{daemon};
  make(reader, "whole", 1_MiB, 1);
  make(reader, "table", 4_MiB, 2, "host_after=2m keep=forever");
  daemon.kill();
  daemon.fd_store().drop_last();
  daemon.start();
  EXPECT_TRUE(daemon.process().prints("Segment 'table' of"));
  EXPECT_EQ(daemon.segment("whole").state.name, "published");
  EXPECT_EQ(daemon.fd_store().size(), 1);
  EXPECT_EQ(daemon.device().named, 4_MiB);

  TestClient maker{daemon};
  make(maker, "table", 1_MiB, 3);
  EXPECT_EQ(checked_size(reader, "table", 2), 4_MiB);
}

TEST_F(Restart, AStopEndsSegmentsAndSoDoesADamagedStateFile) {
  Daemon& daemon = start({.fd_store = true});
  TestClient client{daemon};
  make(client, "table", 1_MiB, 1, "keep=forever");
  client.must("segment close table");
  daemon.stop();
  daemon.start();
  make(client, "table", 1_MiB, 2, "keep=forever");

  daemon.kill();
  for (const auto& entry : std::filesystem::recursive_directory_iterator{daemon.folder() / ""}) {
    if (entry.path().filename() == "segments") resize_file(entry, entry.file_size() - 1);
  }
  daemon.start();
  EXPECT_TRUE(daemon.process().prints("is damaged"));
  EXPECT_EQ(daemon.fd_store().size(), 0);
  EXPECT_EQ(checked_size(client, "table", 2), 1_MiB);
  client.must("segment close table");
  make(client, "table", 1_MiB, 3);
}

TEST_F(Restart, AProcessAtItsLimitOfOpeningsComesBackWithThemAll) {
  Daemon& daemon = start({.backend = BackendKind::host, .fd_store = true});
  TestClient client{daemon};
  make(client, "table", 1_B, 1);
  for (int opened = 1; opened < 1024; ++opened) client.must("segment open table");
  crash(daemon);
  EXPECT_TRUE(answers(client.ask("segment open table"), Status::denied, {"1024 segments open"}));
  EXPECT_EQ(checked_size(client, "table", 1), 1_B);
}

TEST_F(Restart, MoreChunksThanTheStoreHoldsAreRefused) {
  Daemon& daemon = start({.environment = {"FDSTORE=2"}, .fd_store = true});
  TestClient client{daemon};
  make(client, "first", 1_B, 1);
  make(client, "second", 1_B, 1);
  client.must("segment open third create=true");
  EXPECT_TRUE(answers(client.ask("segment fill third 1 1"), Status::out_of_memory,
                      {"more chunks", "may have 2"}));
}

}  // namespace
}  // namespace vrampool::test
