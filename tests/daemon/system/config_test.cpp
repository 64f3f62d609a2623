#include "daemon/system/config.hpp"

#include <gmock/gmock.h>

#include <random>

namespace vrampool {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const std::string clean = R"(socket = "/tmp/pool.sock"
backend = "host"
devices = [0, "GPU-ab"]
capacity = "8 GiB"
headroom = "5%"
wait = "90s"
idle_timeout = 0
[each_user]
limit = "50%"
priority = 0
[users.Ada]
limit = "none"
guarantee = "4g"
)";

void expect_clean_result(const std::string& toml) {
  const auto config = parse_config(toml, "pool.toml");
  ASSERT_TRUE(config) << config.error().message;
  EXPECT_EQ(config->setup.socket, "/tmp/pool.sock");
  EXPECT_EQ(config->setup.backend, BackendKind::host);
  EXPECT_THAT(config->setup.devices, ElementsAre("0", "GPU-ab"));
  const PoolPolicy& policy = config->policy;
  EXPECT_EQ(policy.capacity, Amount{8_GiB});
  EXPECT_EQ(policy.headroom.of(100_GiB), 5_GiB);
  EXPECT_EQ(policy.wait, 90s);
  EXPECT_EQ(policy.idle_timeout, 0s);
  EXPECT_EQ(policy.caps_of(1, "other").limit->of(8_GiB), 4_GiB);
  const Caps own = policy.caps_of(2, "Ada");
  EXPECT_EQ(own.limit->of(8_GiB), max_size);
  EXPECT_EQ(own.guarantee, Amount{4_GiB});
  EXPECT_EQ(own.priority, 0);
}

std::string replaced(std::string content, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = content.find(from, at)) != std::string::npos; at += to.size()) {
    content.replace(at, from.size(), to);
  }
  return content;
}

std::string failure_of(const std::string& toml) {
  const auto config = parse_config(toml, "pool.toml");
  return config ? "it was accepted" : config.error().message;
}

TEST(Config, ReadsAFileAsPeopleSaveIt) {
  expect_clean_result(clean);
  expect_clean_result("\xEF\xBB\xBF" + replaced(clean, "\n", "\r\n\r\n"));
  expect_clean_result(replaced(clean, " = ", "\t=\t"));
  expect_clean_result(replaced(replaced(clean, "8 GiB", " 8G "), "\"90s\"", "90"));
  expect_clean_result(replaced(replaced(clean, "idle_timeout", "Idle-Timeout"), "host", "HOST"));
}

TEST(Config, AMistakeIsNamedWithItsLine) {
  EXPECT_THAT(failure_of("\n\ncapcity = \"8g\""),
              AllOf(HasSubstr("pool.toml, line 3"), HasSubstr("'capcity'")));
  EXPECT_THAT(failure_of("wait = 1\ncapacity = 8g"),
              AllOf(HasSubstr("line 2"), HasSubstr("quotes")));
  EXPECT_THAT(failure_of("capacity = \"lots\""), AllOf(HasSubstr("line 1"), HasSubstr("'lots'")));
  EXPECT_THAT(failure_of("[users.a]\nwait = 1"), AllOf(HasSubstr("line 2"), HasSubstr("'wait'")));
  EXPECT_THAT(failure_of("[pool]\nwait = 1"), HasSubstr("'pool'"));
  EXPECT_THAT(failure_of("wait = 1\nWAIT = 2"), HasSubstr("twice"));
  EXPECT_THAT(failure_of("devices = []"), HasSubstr("empty"));
  EXPECT_THAT(failure_of(std::string{"\xFF\xFEw\0", 4}), HasSubstr("UTF-16"));
}

TEST(Config, ASizeThatLacksItsUnitIsRefusedAndACountOfBytesIsNot) {
  for (const std::string key :
       {"capacity", "headroom", "pinned_limit", "each_user.limit", "users.ada.guarantee"}) {
    for (const char* bare : {" = 80", " = '80'", " = 80.0"}) {
      EXPECT_THAT(failure_of(key + bare), AllOf(HasSubstr("line 1"), HasSubstr("80g for GiB")));
    }
    for (const char* meant : {" = 0", " = 85899345920", " = 8e10", " = '80 bytes'"}) {
      EXPECT_EQ(failure_of(key + meant), "it was accepted");
    }
  }
  EXPECT_THAT(load_config("", {{"capacity", "0.9"}}).error().message,
              AllOf(HasSubstr("--capacity"), HasSubstr("90%")));
}

TEST(Config, ThePeakOfJobsThatGiveNoneIsLearnedGivenOrOff) {
  const auto peak_of = [](const std::string& line) {
    return parse_config(line, "pool.toml")->policy.peak;
  };
  EXPECT_EQ(peak_of(""), Amount{});
  EXPECT_EQ(peak_of("peak = ' Auto'"), Amount{});
  EXPECT_EQ(peak_of("peak = '8 GiB'"), Amount{8_GiB});
  EXPECT_EQ(peak_of("peak = 'NONE'"), std::nullopt);
  EXPECT_FALSE(parse_config("peak = 'on'", "pool.toml"));
}

TEST(Config, ThePreloadIsOffUnlessItIsSwitchedOn) {
  for (const char* line : {"preload = true", "Preload = ' Yes'", "preload = 'on'", "preload = 1"}) {
    EXPECT_TRUE(parse_config(line, "pool.toml")->policy.preload) << line;
  }
  for (const char* line : {"", "preload = false", "preload = 'OFF'"}) {
    EXPECT_FALSE(parse_config(line, "pool.toml")->policy.preload) << line;
  }
  EXPECT_THAT(failure_of("preload = 'auto'"), HasSubstr("neither true nor false"));
  EXPECT_THAT(failure_of("preload = True"), HasSubstr("preload = true"));
}

TEST(Config, ATimeMayBeAClocksOrHaveNoEnd) {
  const auto config = parse_config("wait = 01:30:00\nidle_timeout = 'forever'", "pool.toml");
  ASSERT_TRUE(config) << config.error().message;
  EXPECT_EQ(config->policy.wait, 90min);
  EXPECT_EQ(config->policy.idle_timeout, forever);
}

TEST(Config, ANameThatNeedsQuotesIsShownWithThem) {
  EXPECT_THAT(failure_of("\n[users.john.doe]\nlimit = '1g'"),
              AllOf(HasSubstr("line 2"), HasSubstr(R"([users."john.doe"])")));
  EXPECT_THAT(failure_of("[users.j]\npriority = 1\n[users.j.r.doe]"),
              HasSubstr(R"([users."j.r.doe"])"));
  EXPECT_THAT(failure_of("[users.john@lab]"), HasSubstr(R"([users.")"));
  const auto config = parse_config("[users.\"john.doe\"]\npriority = 3", "pool.toml");
  ASSERT_TRUE(config);
  EXPECT_EQ(config->policy.caps_of(1, "john.doe").priority, 3);
}

TEST(Config, AUserCanBeNamedByNumber) {
  const auto config = parse_config("[users.1234]\npriority = 3", "pool.toml");
  ASSERT_TRUE(config);
  EXPECT_EQ(config->policy.caps_of(1234, "somebody").priority, 3);
  EXPECT_FALSE(config->policy.caps_of(1235, "nobody").priority);
}

TEST(Config, TablesByNameAndByUidBothHold) {
  auto config =
      parse_config("[users.7]\nlimit = '1g'\npriority = 1\n[users.Ada]\npriority = 2", "f");
  ASSERT_TRUE(config);
  // A directory can know one user under several names.
  config->policy.uids = {{"Ada", 7}};
  const Caps caps = config->policy.caps_of(7, "ada@corp");
  EXPECT_EQ(caps.limit, Amount{1_GiB});
  EXPECT_EQ(caps.priority, 2);
}

TEST(Config, FlagsAreNamedAsFlags) {
  const auto config = load_config("", {{"socket", "/tmp/a.sock"}, {"metrics_listen", "OFF"}});
  ASSERT_TRUE(config);
  EXPECT_EQ(config->setup.state_dir, "/tmp/a.sock.state");
  EXPECT_EQ(config->setup.metrics_listen, "");
  EXPECT_THAT(load_config("", {{"state_dir", ""}}).error().message, HasSubstr("--state-dir"));
}

TEST(Config, AFileWithNoEndIsRefused) {
  EXPECT_THAT(load_config("/dev/zero", {}).error().message, HasSubstr("larger than"));
}

TEST(Config, AnyDamageGivesAConfigOrALineNumber) {
  std::mt19937_64 random{1};
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string toml = clean;
    for (int edits = 0; edits < 2; ++edits) toml[random() % toml.size()] = char(1 + random() % 255);
    const auto config = parse_config(toml, "pool.toml");
    if (config) continue;
    ++refused;
    ASSERT_THAT(config.error().message, HasSubstr("pool.toml, line ")) << toml;
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace vrampool
