#include "daemon/history/job_store.hpp"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "base/uuid.hpp"
#include "daemon/report/json.hpp"

namespace vrampool::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Stored : public testing::Test {
 protected:
  Stored() { fs::create_directory(folder_); }
  ~Stored() override { fs::remove_all(folder_); }

  // Each ends an hour after the last.
  JobStore::Sighting ended(const std::string& name, uid_t uid = 1, Bytes peak = 1_GiB,
                           Ending ending = Ending::succeeded) {
    clock_ += 3600;
    return {random_token(),
            {.name = name,
             .user = text("u{}", uid),
             .uid = uid,
             .uuids = {"GPU-a", "MIG-b"},
             .indices = {3, std::nullopt},
             .started = clock_ - 1800,
             .ended = clock_,
             .ending = ending,
             .peak_held = peak,
             .consumption = {1s, 2, 0.5}},
            /*has_ended=*/true};
  }
  std::vector<std::string> names(HistoryQuestion question = {}) {
    if (question.last == 0) question.last = 1000;
    std::vector<std::string> list;
    const auto report = store_.read(question);
    for (const JobRecord& job : report->jobs) list.push_back(job.name);
    return list;
  }

  const fs::path folder_ = fs::temp_directory_path() / ("vrampool-" + random_token());
  const std::string path_ = folder_ / "history.db";
  JobStore store_{path_, 100};
  double clock_ = 0;
};

TEST_F(Stored, ANameFindsItsNumberedJobsAndIsNeverAPattern) {
  ASSERT_TRUE(store_.write({ended("hold-2"), ended("holder"), ended("hold"), ended("hold-x"),
                            ended("hold-2-7"), ended("'; DROP TABLE jobs; %")}));
  EXPECT_THAT(names({"hold"}), ElementsAre("hold-2", "hold"));
  EXPECT_THAT(names({"hold-2"}), ElementsAre("hold-2", "hold-2-7"));
  EXPECT_THAT(names({.job = "hold", .last = 1}), ElementsAre("hold"));
  EXPECT_THAT(names({"hol%"}), ElementsAre());
  EXPECT_EQ(names({"'; DROP TABLE jobs; %"}).size(), 1);
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Stored, TotalsAreOfAllJobsInTheTimeThoughFewAreListed) {
  ASSERT_TRUE(store_.write(
      {ended("old", 2), ended("a", 2), ended("b", 1), ended("c", 2, 1_GiB, Ending::killed)}));
  const auto report = store_.read({.from = 2 * 3600, .last = 1});
  ASSERT_EQ(report->jobs.size(), 1);
  EXPECT_THAT(report->jobs[0].uuids, ElementsAre("GPU-a", "MIG-b"));
  EXPECT_THAT(report->jobs[0].indices, ElementsAre(3, std::nullopt));
  ASSERT_EQ(report->users.size(), 2);
  const UserTotals& most = report->users[0];
  EXPECT_EQ(std::tuple(most.user, most.jobs, most.failed, most.gpu_hours),
            std::tuple("u2", 2, 1, 2.0));
  EXPECT_EQ(std::tuple(most.consumption.waited, most.consumption.held_gib_hours,
                       most.consumption.idle_gib_hours),
            std::tuple(2s, 4.0, 1.0));
}

TEST_F(Stored, AJobIsOneRowUnderSeveralDaemonsAndOneThatEndedBetweenThemIsClosed) {
  JobStore::Sighting lasting = ended("lasting", 1, 4_GiB, Ending::unknown);
  JobStore::Sighting lost = ended("lost", 1, 1_GiB, Ending::unknown);
  lasting.has_ended = lost.has_ended = false;
  ASSERT_TRUE(store_.write({lasting, lost}));
  ASSERT_TRUE(store_.write({lasting}));
  EXPECT_THAT(names(), ElementsAre());

  JobStore next{path_};
  lasting.record.peak_held = 2_GiB;
  ASSERT_TRUE(next.write({lasting}));
  EXPECT_THAT(names(), ElementsAre("lost"));
  lasting.has_ended = true;
  lasting.record.consumption.held_gib_hours = 3;
  ASSERT_TRUE(next.write({lasting}));
  const JobRecord job = next.read({.job = "lasting", .last = 9})->jobs.at(0);
  EXPECT_EQ(job.peak_held.count(), (4_GiB).count());
  EXPECT_EQ(job.consumption.held_gib_hours, 2 + 3);
}

TEST_F(Stored, ItIsBoundedAndASweepPushesOutOnlyItsOwnUsersOldest) {
  ASSERT_TRUE(store_.write({ended("precious", 2)}));
  for (int batch = 0; batch < 10; ++batch) {
    std::vector<JobStore::Sighting> sweep;
    sweep.reserve(30);
    for (int i = 0; i < 30; ++i) sweep.push_back(ended(text("sweep-{}", batch * 30 + i)));
    ASSERT_TRUE(store_.write(sweep));
  }
  const std::vector<std::string> kept = names();
  ASSERT_EQ(kept.size(), 100);
  EXPECT_EQ(std::tuple(kept[0], kept[1], kept[99]),
            std::tuple("precious", "sweep-201", "sweep-299"));
}

TEST_F(Stored, ADamagedFileIsSetAsideAndOneOfALaterFormatIsLeftAlone) {
  std::ofstream{path_} << std::string(8192, 'x');
  ASSERT_TRUE(store_.write({ended("a")}));
  EXPECT_THAT(names(), ElementsAre("a"));
  EXPECT_EQ(std::distance(fs::directory_iterator{folder_}, {}), 2);

  ASSERT_TRUE(Database::open(path_)->execute("PRAGMA user_version = 2"));
  EXPECT_THAT(store_.write({ended("b")}).error().message, HasSubstr("format 2"));
  EXPECT_EQ(*Database::open(path_)->integer("SELECT count(*) FROM jobs"), 1);
}

TEST_F(Stored, AFileOfFormatOneOpensWhole) {
  std::ifstream file{SOURCE_DIR "/tests/daemon/history/format-1.sql"};
  const std::string sql{std::istreambuf_iterator{file}, {}};
  ASSERT_TRUE(Database::open(path_)->execute(sql.c_str()));
  ASSERT_TRUE(store_.write({ended("new")}));
  EXPECT_EQ(history_json({.jobs = store_.read({.job = "train", .last = 9})->jobs}),
            R"({"jobs":[{"command":"python train.py","ended":200.5,"ending":"killed",)"
            R"("exit_status":143,"floor_bytes":1000,"guarantee_bytes":5000,"held_gib_hours":4.5,)"
            R"("idle_gib_hours":0.5,"indices":[3,null],"name":"train-7","origin":"Slurm job 9",)"
            R"("pauses":{"count":0,"latest_waking_seconds":0.0,"moved_bytes":0,)"
            R"("paused_seconds":0.0,"reason":"","stayed_bytes":0,"waking_seconds":0.0},)"
            R"("peak_held_bytes":4000,"peak_live_bytes":3000,"signal":15,"started":100.5,)"
            R"("uid":1000,"user":"u1000","uuids":["GPU-a","GPU-b"],"waited_seconds":3.5}],)"
            R"("next_time":null,"trouble":"","users":[]})");
}

TEST_F(Stored, AdviceGoesByTheLargestOfTheUsersOwnRunsOnceOneHasSucceeded) {
  const auto advice = [&] { return *store_.advise(1, "train"); };
  ASSERT_TRUE(
      store_.write({ended("train-1", 2, 70_GiB), ended("train-2", 1, 10_GiB, Ending::killed)}));
  EXPECT_FALSE(advice().guarantee);
  EXPECT_THAT(advice().advice, HasSubstr("may need more"));

  JobStore::Sighting good = ended("train-3", 1, 5_GiB);
  good.record.floor = 1_GiB;
  good.record.processes = good.record.gpus_used = 1;
  good.record.gpus_guaranteed = 4;
  ASSERT_TRUE(store_.write({good}));
  EXPECT_TRUE(advice().guarantee == 11_GiB && advice().peak == 11_GiB);
  EXPECT_THAT(advice().advice,
              AllOf(HasSubstr("--guarantee 11g"), HasSubstr("--peak 11g"), HasSubstr("--gpus 1")));

  ASSERT_TRUE(store_.write({ended("train-4", 1, 11_GiB, Ending::out_of_memory)}));
  EXPECT_FALSE(advice().guarantee);
  EXPECT_THAT(advice().advice,
              AllOf(HasSubstr("ran out of memory"), Not(HasSubstr("--guarantee"))));
  ASSERT_TRUE(store_.write({ended("train-5", 1, 20_GiB)}));
  EXPECT_TRUE(advice().guarantee == 22_GiB && !advice().peak);
}

}  // namespace
}  // namespace vrampool::test
