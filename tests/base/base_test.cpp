#include <gtest/gtest.h>

#include <random>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "base/usage.hpp"

namespace vrampool {
namespace {

template <class T>
std::string refusal(const Result<T>& result) {
  return result ? "accepted" : result.error().message;
}

bool says(const std::string& message, std::string_view words) {
  return message.find(words) != std::string::npos;
}

std::string random_text(std::mt19937_64& random, std::string_view alphabet, size_t longest) {
  std::string result(random() % (longest + 1), '\0');
  for (char& c : result) {
    c = alphabet.empty() ? static_cast<char>(random()) : alphabet[random() % alphabet.size()];
  }
  return result;
}

TEST(Size, IsReadHoweverItIsTyped) {
  for (const char* input : {"8g", "8G", "8 GiB", "8gb", "8Gi", " 8 gib\r\n", "8192m", "8.0g", "8.g",
                            "8589934592", "8589934592 bytes", "0.0078125t", "8\u00a0GiB"}) {
    const auto size = parse_size(input);
    ASSERT_TRUE(size) << input;
    EXPECT_EQ(*size, 8_GiB) << input;
  }
}

TEST(Size, IsRefusedWithTheCause) {
  for (const char* input : {"", "g", ".", "-1g", "8x", "8 g b", "1.2.3g", "1e9", "nan", "0x10"}) {
    EXPECT_PRED2(says, refusal(parse_size(input)), "is not a size");
  }
  EXPECT_PRED2(says, refusal(parse_size("1,5g")), "comma");
  EXPECT_PRED2(says, refusal(parse_size("1.5")), "whole number of bytes");
  EXPECT_PRED2(says, refusal(parse_size("9223372036854775808")), "16.00 TiB");
  EXPECT_LT(refusal(parse_size(std::string(1 << 20, '9'))).size(), 400);
}

TEST(Size, SurvivesBeingPrintedAndRead) {
  std::mt19937_64 random{1};
  for (int i = 0; i < 5000; ++i) {
    const Bytes size{random() % (max_size.count() >> random() % 44)};
    EXPECT_EQ(*parse_size(std::to_string(size.count())), size);
    const auto shown = parse_size(to_text(size));
    ASSERT_TRUE(shown) << to_text(size);
    EXPECT_LE(std::max(*shown, size) - std::min(*shown, size), size / 19) << to_text(size);
  }
}

TEST(Size, ThatIsBareAndTooSmallToBeMeantIsShownWithUnits) {
  EXPECT_PRED2(says, refusal(check_unit(" 20 ")), "20g for GiB, or 20m for MiB");
  EXPECT_PRED2(says, refusal(check_unit("81920")), "Write 81920m");
  EXPECT_PRED2(says, refusal(check_unit("0.55")), "55%");
  EXPECT_FALSE(check_unit("1048575"));
  for (const char* input : {"0", "1048576", "20b", "20 bytes", "20k", "20%", "none"}) {
    EXPECT_TRUE(check_unit(input)) << input;
  }
}

TEST(Size, IsNothingBeyondALargerOne) {
  EXPECT_EQ((3_GiB).beyond(2_GiB), 1_GiB);
  EXPECT_EQ((1_GiB).beyond(2_GiB), 0_B);
}

TEST(Size, NeverGoesBelowZero) {
  if (checks_invariants) {
    EXPECT_DEATH((void)(1_GiB - 2_GiB), "internal fault: more bytes are taken off");
  } else {
    EXPECT_EQ(1_GiB - 2_GiB, 0_B);
  }
}

TEST(Amount, IsASizeOrAShare) {
  EXPECT_EQ(parse_amount("25 %")->of(8_GiB), 2_GiB);
  EXPECT_EQ(parse_amount("1g")->of(8_GiB), 1_GiB);
  EXPECT_PRED2(says, refusal(parse_amount("101%")), "at most 100%");
}

TEST(Duration, IsReadHoweverItIsTyped) {
  for (const char* input :
       {"90", "90s", "90 Seconds", "1.5min", "1.5m", "90000ms", "0.025h", "90\u202fs"}) {
    const auto duration = parse_duration(input);
    ASSERT_TRUE(duration) << input;
    EXPECT_EQ(*duration, 90s) << input;
  }
  for (const char* input : {"", "s", "-1s", "5 parsecs", "366d", "99999999999999999999999h"}) {
    EXPECT_EQ(parse_duration(input).status(), Status::invalid_argument) << input;
  }
}

TEST(Duration, MayHaveSeveralUnitsOrBeAsInSlurmOrPython) {
  const std::pair<const char*, Duration> cases[]{{"1h30m", 90min},
                                                 {"1H 30Min", 90min},
                                                 {"1 hour, 30 minutes", 90min},
                                                 {"1w1d1h1m1.5s1ms", 193h + 61501ms},
                                                 {"01:30:00", 90min},
                                                 {"48:00:05", 48h + 5s},
                                                 {"2-12", 60h},
                                                 {"2-12:30", 60h + 30min},
                                                 {" 2-12:30:15\n", 60h + 30min + 15s},
                                                 {"0:00:00.250000", 250ms},
                                                 {"1 day, 2:00:00", 26h}};
  for (const auto& [input, meant] : cases) {
    const auto duration = parse_duration(input);
    ASSERT_TRUE(duration) << refusal(duration);
    EXPECT_EQ(*duration, meant) << input;
  }
}

TEST(Duration, ThatCouldMeanTwoThingsIsRefusedWithTheCause) {
  EXPECT_PRED2(says, refusal(parse_duration("1:30")), "1:30:00 for the first, or 0:1:30 for");
  EXPECT_PRED2(says, refusal(parse_duration("1h30")), "no unit");
  EXPECT_PRED2(says, refusal(parse_duration("1,5h")), "comma");
  EXPECT_PRED2(says, refusal(parse_duration("366-00:00:00")), "365 days");
  for (const char* input :
       {"1m1m", "1s 1h", "1 30m", "1h-30m", "1:", ":30", "1::0", "1:2:3:4", "1-", "1:2-3", "1-2-3",
        "1.5:00:00", "1:30h", "1h 2:00:00", "1h,", "forever"}) {
    EXPECT_PRED2(says, refusal(parse_duration(input)), "is not a duration") << input;
  }
}

TEST(TimeLimit, IsADurationOrHasNoEnd) {
  EXPECT_EQ(*parse_time_limit("1h30m"), 90min);
  for (const char* input : {" Forever ", "UNLIMITED", "inf"}) {
    EXPECT_EQ(*parse_time_limit(input), forever) << input;
  }
  for (const char* input : {"never", "none", "-1", "400d"}) {
    EXPECT_PRED2(says, refusal(parse_time_limit(input)), "write forever");
  }
  EXPECT_EQ(to_text(forever), "forever");
  // The kernel keeps the clock of a time namespace within half of the range.
  static_assert(Duration::max() / 2 - forever > 24h * 365);
}

TEST(Duration, SurvivesBeingPrintedAndRead) {
  std::mt19937_64 random{2};
  for (int i = 0; i < 5000; ++i) {
    const Duration duration = 1us * (1 + random() % (uint64_t{1} << random() % 44));
    const auto shown = parse_duration(to_text(duration));
    ASSERT_TRUE(shown) << to_text(duration);
    EXPECT_LE(std::chrono::abs(*shown - duration), duration / 30) << to_text(duration);
  }
  EXPECT_EQ(to_text(Duration{999'900us}), "1 s");
}

TEST(Integer, KeepsToItsBounds) {
  EXPECT_EQ(*parse_integer(" +7 ", -10, 10), 7);
  EXPECT_EQ(*parse_integer("-10", -10, 10), -10);
  for (const char* input : {"", "11", "+-1", "1.0", "1 2", "99999999999999999999"}) {
    EXPECT_PRED2(says, refusal(parse_integer(input, -10, 10)), "from -10 to 10");
  }
}

TEST(Quantities, GiveAValueInRangeOrAMessageForAnyText) {
  std::mt19937_64 random{3};
  for (int i = 0; i < 20'000; ++i) {
    const std::string input = random_text(random, i % 4 == 0 ? "" : "0123456789. gtibmsdh%-:,", 12);
    const auto amount = parse_amount(input);
    const auto duration = parse_duration(input);
    ASSERT_TRUE(amount ? amount->of(1_GiB) <= max_size : says(refusal(amount), quote(input)));
    ASSERT_TRUE(duration ? *duration >= 0s : says(refusal(duration), quote(input)));
  }
}

TEST(Printable, KeepsTextAndDefusesTheRest) {
  EXPECT_EQ(printable("größe 模型 🙂"), "größe 模型 🙂");
  EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");
  EXPECT_EQ(printable("\xc0\xaf"), "\\xc0\\xaf");
  EXPECT_EQ(printable("\xed\xa0\x80"), "\\xed\\xa0\\x80");
  EXPECT_EQ(printable("ab模型", 4), "ab...");
}

TEST(Printable, MakesAValidNameOfAnyBytes) {
  std::mt19937_64 random{4};
  for (int i = 0; i < 5000; ++i) {
    const std::string shown = printable("x" + random_text(random, "", 60), 100);
    ASSERT_LE(shown.size(), 103);
    ASSERT_TRUE(check_name("name", shown)) << shown;
    for (const char c : shown) ASSERT_TRUE(static_cast<unsigned char>(c) >= 0x20 && c != 0x7f);
  }
}

TEST(Name, IsOneTo128PrintableBytes) {
  EXPECT_TRUE(check_name("job name", "a \"b\" {c} $(d) \\"));
  EXPECT_TRUE(check_name("job name", std::string(128, 'x')));
  EXPECT_PRED2(says, refusal(check_name("job name", std::string(129, 'x'))), "129 bytes");
  EXPECT_PRED2(says, refusal(check_name("job name", "")), "0 bytes");
  EXPECT_PRED2(says, refusal(check_name("job name", "a\tb")), "control character");
}

TEST(Usage, AddsUpToTheLedgerWhateverAClientReports) {
  std::mt19937_64 random{5};
  const auto bytes = [&] { return Bytes{random() % (max_size.count() >> random() % 44)}; };
  for (int i = 0; i < 5000; ++i) {
    const Bytes held = bytes();
    const Usage usage = Usage{bytes(), bytes(), bytes(), bytes()}.fitted_to(held);
    ASSERT_EQ(usage.live + usage.rounding + usage.trapped() + usage.idle, held);
    ASSERT_TRUE(usage.fragmentation() >= 0 && usage.fragmentation() <= 1);
  }
}

}  // namespace
}  // namespace vrampool
