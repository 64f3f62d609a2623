#include "daemon/queue/needs.hpp"

#include <gmock/gmock.h>

namespace vrampool::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Needs : public testing::Test {
 protected:
  Needs() {
    for (const Bytes size : {24_GiB, 80_GiB, 40_GiB}) {
      const auto index = static_cast<unsigned>(devices_.ids().size());
      devices_.add({text("GPU-{}", index), 2_MiB, size, size, index});
      wish_.seen[DeviceId{index}];
    }
  }

  // In GiB for each device, or the error.
  std::string of(const std::map<std::string, std::string>& options, size_t gpus = 1) {
    wish_.options = {};
    for (const auto& [key, value] : options) EXPECT_TRUE(wish_.options.set(key, value));
    wish_.gpus = gpus;
    const auto needs = needs_of(wish_, policy_, devices_);
    if (!needs) return needs.error().message;
    std::string words;
    for (const auto& need : *needs) {
      words += words.empty() ? "" : " ";
      words += !need                      ? "-"
               : need->bytes == whole_gpu ? "whole"
                                          : std::to_string(need->bytes.count() >> 30);
    }
    return words;
  }

  DeviceList devices_;
  PoolPolicy policy_;
  Wish wish_{.user = {1000, "u"}};
};

TEST_F(Needs, AreTheGuaranteeElseThePeakElseTheLimitElseWhatWasLearnedElseAWholeGpu) {
  EXPECT_EQ(of({}), "whole whole whole");
  wish_.learned = 9_GiB;
  EXPECT_EQ(of({{"guarantee", "none"}, {"peak", "auto"}}), "9 9 9");
  EXPECT_EQ(of({{"limit", "8g"}}), "8 8 8");
  EXPECT_EQ(of({{"limit", "8g"}, {"peak", "7g"}}), "7 7 7");
  EXPECT_EQ(of({{"limit", "8g"}, {"peak", "7g"}, {"guarantee", "6g"}}), "6 6 6");
  EXPECT_EQ(of({{"guarantee", "50%"}}), "12 40 20");
}

TEST_F(Needs, LeaveOutTheGpusThatAreTooSmall) {
  EXPECT_EQ(of({{"guarantee", "30g"}}, 2), "- 30 30");
  EXPECT_EQ(of({{"guarantee", "4g"}, {"peak", "50g"}}), "- 4 -");
  EXPECT_EQ(of({{"limit", "30g"}}), "- 30 30");
}

TEST_F(Needs, ThatAreOnlyABoundOrAGuessSettleForTheLargestGpus) {
  EXPECT_EQ(of({{"limit", "100g"}}), "- whole -");
  wish_.learned = 50_GiB;
  EXPECT_EQ(of({}, 2), "- 50 whole");
}

TEST_F(Needs, ThatCanNeverBeMetAreRefusedWithTheNumbers) {
  EXPECT_THAT(of({}, 4), HasSubstr("--gpus 4 can never be met: the pool has 3 GPUs"));
  EXPECT_THAT(of({{"guarantee", "50g"}}, 2), AllOf(HasSubstr("guarantee of 50.00 GiB on 2 GPUs"),
                                                   HasSubstr("40.00 GiB on GPU 2 (GPU-2)")));
  EXPECT_THAT(of({{"peak", "81g"}}), HasSubstr("peak of 81.00 GiB on 1 GPU can never"));
  EXPECT_THAT(of({{"guarantee", "9g"}, {"limit", "8g"}}), HasSubstr("above the job's limit"));
  wish_.seen[DeviceId{1}] = 70_GiB;
  wish_.seen.erase(DeviceId{2});
  EXPECT_THAT(of({}, 3), AllOf(HasSubstr("sees 2 of the pool's 3 GPUs"), HasSubstr("Slurm")));
  EXPECT_THAT(of({{"guarantee", "20g"}}, 2), HasSubstr("beside the 70.00 GiB that the outer job"));
}

TEST_F(Needs, KeepToTheUsersCaps) {
  policy_.each_user = {.limit = Amount{30_GiB}, .guarantee = Amount{10_GiB}, .priority = 0};
  EXPECT_EQ(of({}), "whole 30 30");
  EXPECT_EQ(of({{"limit", "60g"}}), "- 30 30");
  EXPECT_THAT(of({{"guarantee", "11g"}}), HasSubstr("above the cap of 10.00 GiB"));
  EXPECT_THAT(of({{"priority", "1"}}), HasSubstr("above the cap of 0"));
  for (auto& [device, kept] : wish_.seen) kept = 4_GiB;
  EXPECT_THAT(of({{"guarantee", "7g"}}), HasSubstr("outer job"));
}

}  // namespace
}  // namespace vrampool::test
