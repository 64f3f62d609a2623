// Which GPUs a job is given, and when.
#include <gmock/gmock.h>

#include "tests/daemon/policy/box.hpp"
#include "tests/daemon/policy/plans.hpp"

namespace vrampool::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr uid_t ann = 1;
constexpr uid_t ben = 2;

std::vector<Bytes> alike(size_t gpus) { return {gpus, 80_GiB}; }

std::vector<uint64_t> gpus_of(const Box& box, Ticket ticket) {
  std::vector<uint64_t> gpus;
  for (const DeviceId device : box[ticket].devices) gpus.push_back(number(device));
  return gpus;
}

std::vector<uint64_t> place(Box& box, const BoxJob& job) {
  const Ticket ticket = box.submit(job);
  box.place();
  return gpus_of(box, ticket);
}

std::vector<Ticket> order_of(const Box& box) {
  std::vector<Ticket> tickets;
  for (const auto& standing : box.queue.standings()) tickets.push_back(standing.candidate->ticket);
  return tickets;
}

// ---- Where

TEST(Placement, JobsSpreadOverTheGpusAndThenShareThemWithRoomForTheirContexts) {
  Box box{alike(2), 1_GiB};
  for (const uint64_t gpu : {0, 1, 0, 1}) EXPECT_THAT(place(box, {ann, 39_GiB}), ElementsAre(gpu));
  EXPECT_THAT(place(box, {ann, 2_MiB}), IsEmpty());
  EXPECT_EQ(box.queue.standings().at(0).obstacle.reason, QueueReason::room);
}

TEST(Placement, AKnownNeedTakesTheSmallestGpuThatHoldsItsContextTooAndAnUnknownOneTheLargest) {
  const std::vector sizes{24_GiB, 80_GiB, 12_GiB, 40_GiB};
  for (const auto& [need, gpu] :
       {std::pair{8_GiB, 2}, {20_GiB, 0}, {24_GiB, 3}, {80_GiB, 1}, {whole_gpu, 1}}) {
    Box box{sizes, 1_GiB};
    EXPECT_THAT(place(box, {ann, need}), ElementsAre(gpu)) << to_text(need);
  }
}

TEST(Placement, LinkedGpusGoBeforeQuietOnesAndUnlinkedOnesBeforeAWait) {
  Box box{alike(4)};
  for (size_t gpu = 0; gpu < 4; ++gpu) box.empty.sites[gpu].links = gpu % 2 == 0 ? 0b0101 : 0b1010;
  EXPECT_THAT(place(box, {.user = ann, .need = 50_GiB, .sees = 0b0100}), ElementsAre(2));
  EXPECT_THAT(place(box, {.user = ann, .need = 10_GiB, .sees = 0b1000}), ElementsAre(3));
  EXPECT_THAT(place(box, {ann, 40_GiB, 2}), ElementsAre(1, 3));
  EXPECT_THAT(place(box, {ann, 35_GiB, 2}), ElementsAre(0, 1));
}

TEST(Placement, AGpuIsWholeBesideADisplayServerButNotBesideAnotherProgramOrWhenItFails) {
  Box box{alike(3)};
  box.empty.sites[0].usable = box.empty.sites[0].usable_later = 60_GiB;
  box.empty.sites[1].healthy = false;
  box.empty.sites[2].usable = 79_GiB;
  EXPECT_THAT(place(box, {ann, whole_gpu}), ElementsAre(2));
  EXPECT_THAT(place(box, {ann, whole_gpu}), IsEmpty());
  EXPECT_THAT(place(box, {ann, 60_GiB}), ElementsAre(0));
}

TEST(Placement, WhileAJobIsQueuedForAWholeGpuEarlierOnesLeaveTheEmptyOneToIt) {
  Box box{alike(2)};
  place(box, {ann, 10_GiB});
  const Ticket small = box.submit({ann, 10_GiB});
  const Ticket whole = box.submit({ann, whole_gpu});
  box.place();
  EXPECT_THAT(gpus_of(box, small), ElementsAre(0));
  EXPECT_THAT(gpus_of(box, whole), ElementsAre(1));
}

// ---- When

TEST(Placement, TheOrderIsPriorityThenWhoHoldsLeastThenArrival) {
  Box box{alike(1)};
  place(box, {ann, 70_GiB});
  const Ticket ann_1 = box.submit({ann, 40_GiB});
  const Ticket ann_2 = box.submit({ann, 40_GiB});
  const Ticket ben_1 = box.submit({ben, 40_GiB});
  const Ticket ben_2 = box.submit({ben, 40_GiB});
  const Ticket ben_3 = box.submit({ben, 40_GiB});
  const Ticket urgent = box.submit({.user = ann, .need = 40_GiB, .priority = 1});
  box.place();
  EXPECT_THAT(order_of(box), ElementsAre(urgent, ben_1, ben_2, ann_1, ben_3, ann_2));
  box.queue.remove(ben_1);
  box.place();
  EXPECT_THAT(order_of(box), ElementsAre(urgent, ben_2, ben_3, ann_1, ann_2));
}

TEST(Placement, ALaterJobUsesWhatAWideOneLeavesAndIsToldWhenTheRestIsKept) {
  Box box{alike(3)};
  place(box, {ann, 60_GiB, 2});
  const Ticket wide = box.submit({ann, 50_GiB, 2});
  EXPECT_THAT(place(box, {ann, 30_GiB}), ElementsAre(2));
  EXPECT_THAT(place(box, {ann, 20_GiB}), ElementsAre(1));
  EXPECT_THAT(place(box, {ann, 5_GiB}), IsEmpty());
  const Obstacle& obstacle = box.queue.standings().at(1).obstacle;
  EXPECT_EQ(obstacle.reason, QueueReason::order);
  EXPECT_EQ(obstacle.kept_for, wide);
}

TEST(Placement, ASweepThatHasDrainedForAWideJobDoesNotPassItForHoldingLessByThen) {
  for (const Bytes held_elsewhere : {0_GiB, 200_GiB}) {
    Box box{alike(5)};
    box.empty.sites[4].healthy = false;
    box.empty.sites[4].tenants.push_back({.user = ben, .own = held_elsewhere});
    for (int i = 1; i <= 4; ++i) place(box, {ann, whole_gpu, 1, 1min * i});
    for (int i = 0; i < 4; ++i) box.submit({ann, whole_gpu});
    const TimePoint came = box.now += 1s;
    const Ticket wide = box.submit({ben, whole_gpu, 4});
    while (box.step()) {
    }
    EXPECT_LT(*box[wide].started - came, 4min) << to_text(held_elsewhere);
  }
}

TEST(Placement, AGapGoesToTheLargestOfAUsersLaterJobsThatFitsIt) {
  Box box{alike(2)};
  place(box, {ann, 50_GiB});
  place(box, {ann, 60_GiB});
  box.submit({ann, 70_GiB});
  const Ticket small = box.submit({ann, 5_GiB});
  EXPECT_THAT(place(box, {ann, 18_GiB}), ElementsAre(1));
  EXPECT_FALSE(box[small].started);
}

TEST(Placement, NoGpuIsKeptIdleForAJobThatWaitsOnAForgottenNotebook) {
  Box box{alike(2)};
  box.empty.sites[0].tenants.push_back({.user = ben, .own = 30_GiB, .dormant = true});
  const Ticket wide = box.submit({ann, whole_gpu, 2});
  EXPECT_THAT(place(box, {ann, 60_GiB}), ElementsAre(1));
  box.empty.sites[0].tenants.clear();
  EXPECT_THAT(place(box, {ann, 10_GiB}), IsEmpty());
  box.step();
  EXPECT_THAT(gpus_of(box, wide), ElementsAre(0, 1));
}

TEST(Placement, RoomIsKeptBehindAPlacedProgramWhoseMemoryIsOutsideThePool) {
  Box box{alike(2)};
  place(box, {ann, whole_gpu});
  box.empty.sites[0].usable = box.empty.sites[0].usable_later = 20_GiB;
  box.submit({ann, whole_gpu, 2});
  EXPECT_THAT(place(box, {ann, whole_gpu}), IsEmpty());
}

TEST(Placement, AJobThatWaitsForItsUsersCapHoldsUpOnlyThatUser) {
  Box box{alike(1)};
  place(box, {.user = ann, .need = 20_GiB, .cap = 40_GiB});
  EXPECT_THAT(place(box, {.user = ann, .need = 30_GiB, .cap = 40_GiB}), IsEmpty());
  EXPECT_EQ(box.queue.standings().at(0).obstacle.reason, QueueReason::cap);
  EXPECT_THAT(place(box, {.user = ann, .need = 10_GiB, .cap = 40_GiB}), IsEmpty());
  EXPECT_THAT(place(box, {.user = ben, .need = 40_GiB, .priority = -1}), ElementsAre(0));
}

TEST(Placement, ASweepInsideAPlacedJobUsesItsGpusThoughAnotherJobWaitsForThem) {
  Box box{alike(2)};
  const Ticket outer = box.submit({.user = ann, .need = whole_gpu, .gpus = 2, .lasts = 1h});
  box.submit({ben, whole_gpu, 2});
  const BoxJob inner{.user = ann, .need = whole_gpu, .outers = {JobId{number(outer)}}};
  EXPECT_THAT(place(box, inner), ElementsAre(0));
  EXPECT_THAT(place(box, inner), ElementsAre(1));
  EXPECT_THAT(place(box, inner), IsEmpty());
}

TEST(Placement, ASweepInsideAJobPassesNobodyWhoCouldRunBesideThatJob) {
  Box box{alike(1)};
  const Ticket outer = box.submit({.user = ann, .need = 1_GiB, .lasts = 1h});
  const BoxJob inner{.user = ann, .need = 20_GiB, .outers = {JobId{number(outer)}}};
  place(box, inner);
  const Ticket large = box.submit({ben, 70_GiB});
  EXPECT_THAT(place(box, inner), IsEmpty());
  box.step();
  EXPECT_TRUE(box[large].started);
}

TEST(Placement, TwoJobsOnOneGpuThatBothWaitForInnerOnesDoNotWaitForEachOther) {
  for (const Bytes need : {60_GiB, whole_gpu}) {
    Box box{alike(1)};
    std::vector<Ticket> inner;
    for (const uid_t user : {ann, ben}) box.submit({.user = user, .need = 40_GiB, .lasts = 1h});
    box.place();
    for (const uid_t user : {ann, ben})
      inner.push_back(box.submit({.user = user, .need = need, .outers = {JobId{user}}}));
    box.step();
    EXPECT_TRUE(box[inner[0]].started);
  }
}

TEST(Placement, AQueuedGuaranteeTakesItsRoomButNoWholeGpuAndNoneFromAnInnerJob) {
  Box box{alike(3)};
  for (const auto& [gpu, size] : {std::pair{0, 2_GiB}, {1, 40_GiB}}) {
    box.empty.sites[gpu].tenants.push_back({.user = ben, .own = size, .queued = true});
  }
  box.empty.sites[2].tenants.push_back({.job = JobId{99}, .user = ann, .own = 50_GiB});
  EXPECT_THAT(place(box, {ann, whole_gpu}), ElementsAre(0));
  EXPECT_THAT(place(box, {.user = ann, .need = 45_GiB, .sees = 0b010}), IsEmpty());
  EXPECT_THAT(place(box, {.user = ann, .need = 45_GiB, .outers = {JobId{99}}}), ElementsAre(1));
}

TEST(Placement, AJobThatWantsItsUsersWholeCapHasWhatItsOuterJobAndASmallSegmentLeave) {
  Box box{alike(1)};
  box.empty.sites[0].tenants = {{.job = JobId{99}, .user = ann, .own = 10_GiB},
                                {.user = ann, .own = 1_GiB, .dormant = true}};
  const BoxJob inner{.user = ann, .need = 40_GiB, .cap = 40_GiB, .outers = {JobId{99}}};
  EXPECT_THAT(place(box, inner), ElementsAre(0));
  EXPECT_THAT(place(box, inner), IsEmpty());
}

// ---- Whole histories

Bytes gib(Dice& dice, int least, int most) { return 1_GiB * dice.from(least, most); }

Box any_box(Dice& dice, int least_gpus = 1) {
  std::vector<Bytes> sizes(dice.from(least_gpus, 8));
  for (Bytes& size : sizes) size = dice.from(0, 2) == 0 ? gib(dice, 24, 80) : 80_GiB;
  Box box{sizes, 1_MiB * dice.from(0, 640)};
  for (Site& site : box.empty.sites) site.links = dice.from(0, 255);
  return box;
}

// One that the box can run.
BoxJob any_job(Dice& dice, const Box& box) {
  for (;;) {
    const auto user = static_cast<uid_t>(dice.from(1, 4));
    BoxJob job{.user = user,
               .need = user != 4 && dice.from(0, 5) == 0 ? whole_gpu : gib(dice, 1, 50),
               .gpus = static_cast<size_t>(dice.from(0, 3) == 0 ? dice.from(2, 8) : 1),
               .lasts = 1s * dice.from(1, 600),
               .priority = dice.from(0, 9) == 0 ? 1 : 0,
               .sees = static_cast<uint32_t>(dice.from(0, 2) == 0 ? dice.from(1, 255) : 255),
               .cap = user == 4 ? 50_GiB : max_size};
    size_t usable = 0;
    for (size_t gpu = 0; gpu < box.empty.sites.size(); ++gpu) {
      usable += (job.sees >> gpu & 1) != 0 &&
                (job.need == whole_gpu || job.need <= box.empty.sites[gpu].size);
    }
    if (usable >= job.gpus) return job;
  }
}

void expect_that_all_fit(const Box& box) {
  for (const Site& site : box.survey().sites) {
    Bytes sum;
    Bytes of_capped_user;
    for (const Tenant& tenant : site.tenants) {
      sum += tenant.seat + site.context;
      if (tenant.user == 4) of_capped_user += tenant.seat;
    }
    EXPECT_TRUE(sum <= site.size || site.tenants.size() == 1) << to_text(sum);
    EXPECT_LE(of_capped_user.count(), (50_GiB).count());
  }
}

void expect_each_waiter_once_by_priority(const Box& box) {
  std::vector<Ticket> waiting;
  for (const auto& [ticket, run] : box.runs()) {
    if (!run.started) waiting.push_back(ticket);
  }
  const std::vector<Ticket> order = order_of(box);
  EXPECT_THAT(order, testing::UnorderedElementsAreArray(waiting));
  EXPECT_TRUE(std::ranges::is_sorted(order, std::greater{},
                                     [&](Ticket each) { return box[each].job.priority; }));
}

TEST(Placement, AnyMixOfJobsEndsWithEachOnGpusThatItSeesAndThatHoldIt) {
  for_seeds(100, [](uint64_t, Dice& dice) {
    Box box = any_box(dice);
    for (int left = 80; left > 0 || !box.queue.empty();) {
      for (int count = dice.from(0, 4); count > 0 && left > 0; --count, --left)
        box.submit(any_job(dice, box));
      ASSERT_TRUE(box.step() || box.queue.empty()) << "An empty box starts nobody";
      expect_that_all_fit(box);
      expect_each_waiter_once_by_priority(box);
    }
    for (const auto& [ticket, run] : box.runs()) {
      EXPECT_EQ(std::set(run.devices.begin(), run.devices.end()).size(), run.job.gpus);
      for (const DeviceId gpu : run.devices) {
        EXPECT_NE(run.job.sees >> number(gpu) & 1, 0);
        EXPECT_TRUE(run.job.need == whole_gpu || run.job.need <= box.empty.sites[number(gpu)].size);
      }
    }
  });
}

// Its user may hold more than anybody else, and for good.
TEST(Placement, NoEndlessStreamOfNarrowJobsStarvesAWideOne) {
  for_seeds(100, [](uint64_t, Dice& dice) {
    Box box = any_box(dice, 3);
    const size_t gpus = box.empty.sites.size();
    if (dice.from(0, 1) == 0) box.empty.sites[0].tenants.push_back({.user = ann, .own = 1_TiB});
    const auto narrow = [&](int first_user) {
      return BoxJob{.user = static_cast<uid_t>(dice.from(first_user, 3)),
                    .need = gib(dice, 1, 20),
                    .lasts = 1s * dice.from(10, 100)};
    };
    for (int count = 0; count < 300; ++count) box.submit(narrow(ben));
    box.step();
    const Ticket wide = box.submit(
        {.user = ann, .need = dice.from(0, 1) == 0 ? whole_gpu : 23_GiB, .gpus = gpus - 1});
    const TimePoint came = box.now;
    while (!box[wide].started) {
      box.submit(narrow(ann));
      ASSERT_TRUE(box.step());
      size_t passed = 0;
      for (const auto& [ticket, run] : box.runs()) passed += run.started > came ? 1 : 0;
      // Once it is overdue, others get only what it can spare.
      ASSERT_LE(box.now - came, 100s * (std::min<size_t>(passed, most_passes) + 1));
      ASSERT_LE(box.now - came, 1h);
    }
  });
}

TEST(Placement, AUserBehindAnothersSweepHasTheNextGpuThatComesFree) {
  for_seeds(50, [](uint64_t, Dice& dice) {
    Box box = any_box(dice);
    const Bytes need = dice.from(0, 1) == 0 ? whole_gpu : gib(dice, 4, 23);
    for (int count = 0; count < 400; ++count) box.submit({ann, need, 1, 1s * dice.from(10, 100)});
    for (int count = dice.from(1, 40); count > 0; --count) box.step();
    const Ticket late = box.submit({ben, need});
    box.step();
    EXPECT_TRUE(box[late].started);
  });
}

}  // namespace
}  // namespace vrampool::test
