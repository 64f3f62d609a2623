// What the daemon writes by metrics/schema.hpp, and what the command reads by it.
#include <gtest/gtest.h>

#include "cli/formats/documents.hpp"
#include "daemon/report/json.hpp"

namespace vrampool {
namespace {

// Every field, and none at its default.
const std::string whole =
    R"({"backend":"cuda","devices":[{"capacity_bytes":900,"fragmentation_ratio":0.25,)"
    R"("free_bytes":390,"health":"slow","held_bytes":400,"idle_bytes":50,"index":3,)"
    R"("live_bytes":250,"name":"A GPU","named_bytes":80,"outside_bytes":70,)"
    R"("outside_processes":[{"name":"Xorg","pid":7,"used_bytes":20,"user":"root"}],)"
    R"("reserved_bytes":30,"rounding_bytes":10,)"
    R"("total_bytes":1000,"trapped_bytes":90,"trouble":"Slow.","uuid":"GPU-1",)"
    R"("waiting_requests":1}],)"
    R"("jobs":[{"age_seconds":5.5,"asleep_seconds":4.5,)"
    R"("blocked_seconds":0.3,"blocker":"Waiting.",)"
    R"("clients":[{"command":"python a.py","connected":true,"held_bytes":400,)"
    R"("ignores_reclaim":true,"origin":"Slurm job 7","pid":41}],)"
    R"("devices":[{"ceiling_bytes":800,"claim_bytes":430,"counted_bytes":70,)"
    R"("fragmentation_ratio":0.25,)"
    R"("guarantee_bytes":420,"held_bytes":400,"idle_bytes":50,"live_bytes":250,)"
    R"("managed_bytes":80,)"
    R"("reclaimed_bytes":60,"rounding_bytes":10,"seat_bytes":440,"trapped_bytes":90,"turns":3,)"
    R"("unused_guarantee":true,"uuid":"GPU-1",)"
    R"("waits":2}],"fragmentation_ratio":0.25,"held_bytes":400,"idle_bytes":50,)"
    R"("inactive_seconds":1.5,"live_bytes":250,"name":"a","options":{"limit":"800"},)"
    R"("pause_obstacle":"None.","paused_bytes":11,"pauses":{"count":2,)"
    R"("latest_waking_seconds":0.5,"moved_bytes":22,"paused_seconds":6.5,"reason":"by bob",)"
    R"("stayed_bytes":33,"waking_seconds":1.25},)"
    R"("priority":-1,"rounding_bytes":10,"state":"waiting","steps":9,"trapped_bytes":90,)"
    R"("uid":1000,"user":"alice"}],"metrics_address":"127.0.0.1:9000",)"
    R"("queue":[{"blocker":"Kept.","command":"python b.py","gpus":2,"name":"b","need_bytes":99,)"
    R"("origin":"Slurm job 8","pid":43,"priority":1,"queued_seconds":2.5,"reason":"order",)"
    R"("uid":1001,"user":"bob"}],)"
    R"("segments":[{"address":4096,"clients":4,"devices":[{"held_bytes":80,"uuid":"GPU-1"}],)"
    R"("dtype":"uint8","filler_pid":42,"gid":100,)"
    R"("holders":[{"job":"a","pid":41,"user":"alice"}],"keep_seconds":60.0,"max_size_bytes":128,)"
    R"("mode":"0640","name":"table","pinned_bytes":16,"placement":"single",)"
    R"("reloadable":true,"shape":[8,12],)"
    R"("size_bytes":96,"state":"published","uid":1001,"user":"bob","waiters":5}],)"
    R"("uptime_seconds":12.25,"version":"0.1.0"})";

TEST(Schema, AStatusThatIsReadIsWrittenAsItWas) {
  const auto pool = cli::parse_status(whole);
  ASSERT_TRUE(pool) << pool.error().message;
  EXPECT_EQ(status_json(*pool), whole);
}

TEST(Schema, ASegmentThatIsKeptForEverHasANullKeep) {
  const std::string json = status_json({.segments = {SegmentSnapshot{}}});
  EXPECT_NE(json.find(R"("keep_seconds":null)"), std::string::npos) << json;
  EXPECT_EQ(cli::parse_status(json)->segments.at(0).keep, std::nullopt);
}

TEST(Schema, AFieldThatAnOlderDaemonLacksKeepsItsDefault) {
  const auto pool = cli::parse_status(R"({"jobs":[{"name":"a"}]})");
  ASSERT_TRUE(pool) << pool.error().message;
  EXPECT_EQ(pool->jobs.at(0).name, "a");
  EXPECT_EQ(pool->jobs.at(0).steps, 0);
}

TEST(Schema, ANewerDaemonMayAddFieldsAndStates) {
  const auto pool = cli::parse_status(R"({"jobs":[{"state":"dreaming","dreams":3}]})");
  ASSERT_TRUE(pool) << pool.error().message;
  EXPECT_EQ(to_text(pool->jobs.at(0).state), "dreaming");
}

TEST(Schema, PartsThatExceedWhatIsHeldAreCutToFit) {
  const auto pool = cli::parse_status(R"({"devices":[{"held_bytes":8,"live_bytes":9}]})");
  ASSERT_TRUE(pool) << pool.error().message;
  EXPECT_EQ(pool->devices.at(0).usage, (Usage{.held = 8_B, .live = 8_B}));
}

TEST(Schema, AValueOfTheWrongTypeIsRefused) {
  for (const char* json : {"", "[]", R"({"jobs":{}})", R"({"jobs":[1]})", R"({"version":1})"}) {
    EXPECT_EQ(cli::parse_status(json).status(), Status::protocol) << json;
  }
}

TEST(Schema, AFailureReachesTheCommandAsItWasLogged) {
  const std::string line =
      R"({"cause":"limit","command":"python a.py","job":"a","message":"No room.",)"
      R"("origin":"Slurm job 7","pid":41,"recovered":true,"refusals":3,"time":1700000000,)"
      R"("uid":1000,"user":"alice","uuid":"GPU-1","version":1})"
      "\n";
  const auto failures = cli::parse_failures(failures_json({parse_failure_line(line).value()}, ""));
  ASSERT_TRUE(failures) << failures.error().message;
  EXPECT_EQ(failure_line(failures->at(0)), line);
}

TEST(Schema, ALoggedFailureThatLacksAFieldIsLeftOut) {
  EXPECT_FALSE(parse_failure_line(R"({"time":1,"uid":0,"pid":1,"version":1})"));
}

}  // namespace
}  // namespace vrampool
