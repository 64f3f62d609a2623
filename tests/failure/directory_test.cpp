// The directory of users and groups fails, or never answers.
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

constexpr uid_t capped = 54001;
constexpr uid_t favoured = 54002;
constexpr uid_t nameless = 54003;

const std::string caps =
    "wait = '0s'\n[each_user]\nlimit = '16m'\n[users.capped]\nlimit = '8m'\n"
    "[users.favoured]\nlimit = 'none'\n";

class Directory : public PoolTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { NEEDS_ROOT(); }

  Daemon& start_while(const std::string& state, const std::string& config) {
    become(state);
    return start({.backend = BackendKind::host,
                  .capacity = "64m",
                  .config = config,
                  .environment = {"LD_PRELOAD=" DIRECTORY, "DIRECTORY_STATE=" + folder_ / "state",
                                  "ASAN_OPTIONS=verify_asan_link_order=0"}});
  }
  void become(const std::string& state) const { folder_.write("state", state); }

 private:
  TempFolder folder_;
};

TestClient::Options as(uid_t user, TestClient::Options options = {}) {
  options["user"] = std::to_string(user);
  return options;
}

TEST_P(Directory, AJobThatStartsInAnOutageEscapesNoCapAndGetsItsOwnAfterwards) {
  Daemon& daemon = start_while(GetParam(), caps);
  TestClient low{daemon, as(capped, {{"job", "low"}})};
  EXPECT_TRUE(answers(low.try_malloc(10_MiB), Status::out_of_memory, {"8.0 MiB"}));
  EXPECT_TRUE(mentions(low.process().err(), {"54001", "strictest"}));
  TestClient high{daemon, as(favoured, {{"job", "high"}})};
  TestClient other{daemon, as(nameless)};

  become("up");
  ASSERT_EVENTUALLY(daemon.job("low").user == "capped" && daemon.job("high").user == "favoured");
  high.malloc(32_MiB);
  EXPECT_TRUE(answers(low.try_malloc(10_MiB), Status::out_of_memory, {"8.0 MiB"}));
  ASSERT_EVENTUALLY(other.try_malloc(16_MiB).status == Status::ok);
}

TEST_P(Directory, ARestartInAnOutageChangesNobodysTerms) {
  Daemon& daemon = start_while("up", caps);
  TestClient high{daemon, as(favoured, {{"job", "high"}, {"guarantee", "40m"}, {"wait", "1min"}})};
  become(GetParam());
  daemon.restart();
  high.malloc(48_MiB);
  EXPECT_EQ(daemon.job("high").user, "favoured");
  EXPECT_EQ(daemon.job("high").devices.at(0).guarantee, 40_MiB);
  TestClient low{daemon, as(capped)};
  EXPECT_TRUE(answers(low.try_malloc(10_MiB), Status::out_of_memory, {"8.0 MiB"}));
}

TEST_P(Directory, AGuaranteeOutlastsARestartThatKnowsNoNames) {
  Daemon& daemon = start_while("up", caps);
  TestClient high{daemon, as(favoured, {{"job", "high"}, {"guarantee", "40m"}, {"wait", "1min"}})};
  daemon.kill();
  std::filesystem::remove(daemon.socket() + ".state/accounts");
  become(GetParam());
  daemon.start();
  EXPECT_EQ(daemon.job("high").devices.at(0).guarantee, 40_MiB);
  become("up");
  ASSERT_EVENTUALLY(daemon.job("high").user == "favoured");
  EXPECT_EQ(daemon.job("high").devices.at(0).guarantee, 40_MiB);
  high.malloc(48_MiB);
}

TEST_P(Directory, TheAdminGroupCountsFromWhenItIsFound) {
  Daemon& daemon = start_while(GetParam(), "admin_group = 'favoured'");
  const TestClient job{daemon, as(capped, {{"job", "a"}})};
  const auto may_trim = [&](uid_t user) {
    const wire::TrimT trim{.job = "a", .user = std::to_string(capped)};
    return value_of(daemon.connect(user).call(trim)).as<wire::DoneT>() != nullptr;
  };
  EXPECT_FALSE(may_trim(favoured));
  become("up");
  ASSERT_EVENTUALLY(may_trim(favoured));
  EXPECT_FALSE(may_trim(nameless));
}

INSTANTIATE_TEST_SUITE_P(, Directory, testing::Values("failing", "empty", "hung"),
                         [](const auto& state) { return state.param; });

using Names = Directory;

TEST_F(Names, ThatAreInDoubtUndercountNoClientThatComesBackWithNoLease) {
  Daemon& daemon = start_while("up", caps + "[users.54002]\npriority = 1");
  TestClient high{daemon, as(favoured, {{"job", "high"}, {"guarantee", "40m"}, {"wait", "1min"}})};
  high.malloc(40_MiB);
  daemon.kill();
  std::filesystem::rename(daemon.socket() + ".state", daemon.folder() / "lost");
  become("empty");
  daemon.start();
  ASSERT_EVENTUALLY(daemon.job("high").usage().held != 0_B);
  EXPECT_EQ(daemon.job("high").usage().held, 40_MiB);
  EXPECT_EQ(daemon.job("high").devices.at(0).guarantee, 40_MiB);
}

TEST_F(Names, ThatAreFoundAdmitAGuaranteeThatWasQueuedUnderStricterCaps) {
  Daemon& daemon = start_while("empty", caps);
  const TestClient first{daemon, as(favoured, {{"guarantee", "8m"}})};
  TestClient second{daemon.environment() +
                    Words{"VRAMPOOL_JOB=b", "VRAMPOOL_GUARANTEE=8m", "VRAMPOOL_WAIT=forever"}};
  second.must(text("become {}", favoured));
  second.send("connect");
  ASSERT_TRUE(daemon.job_becomes("b", "admitting"));
  become("up");
  EXPECT_TRUE(answers(second.receive(), Status::ok));
}

TEST_F(Names, WhoseIdsHaveGoneToOthersGiveThemNothing) {
  Daemon& daemon = start_while("up", "admin_group = 'favoured'\n" + caps);
  TestClient job{daemon, as(favoured, {{"job", "a"}})};
  const TestClient other{daemon, as(capped, {{"job", "b"}})};
  const auto may_trim = [&] {
    return value_of(daemon.connect(favoured).call(wire::TrimT{.job = "b"})).as<wire::DoneT>() !=
           nullptr;
  };
  ASSERT_EVENTUALLY(may_trim());
  become("reused");
  daemon.restart();
  ASSERT_EVENTUALLY(!may_trim() && daemon.job("a").user == "successor");
  ASSERT_TRUE(daemon.process().prints("[users.favoured]"));
  EXPECT_TRUE(answers(job.try_malloc(18_MiB), Status::out_of_memory, {"16.0 MiB"}));
}

TEST_F(Names, ThatCannotBeFoundAreWarnedOf) {
  Daemon& daemon =
      start_while("up", "admin_group = 'admns'\n[users.nobdy]\n[users.capped]\n[users.7]");
  ASSERT_TRUE(daemon.process().prints("[users.nobdy]"));
  ASSERT_TRUE(daemon.process().prints("admns"));
  const TestClient job{daemon, as(capped)};
  for (const char* known : {"[users.capped]", "[users.7]"}) {
    EXPECT_FALSE(mentions(daemon.process().err(), {known}));
  }
}

}  // namespace
}  // namespace vrampool::test
