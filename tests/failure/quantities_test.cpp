// Sizes that lack their unit and waits with no end, from where they are typed to a restart.
#include "tests/failure/raw_client.hpp"

namespace vrampool::test {
namespace {

class Quantities : public PoolTest {
 protected:
  Daemon& daemon_ = start({.backend = BackendKind::host, .capacity = "64m"});
};

TEST_F(Quantities, ASizeThatLacksItsUnitIsRefusedWhereverItIsTyped) {
  const Words advice{"20g for GiB"};
  EXPECT_TRUE(exits(daemon_.cli({"run", "--guarantee", "20", "--", "true"}), 2, advice));
  EXPECT_TRUE(exits(daemon_.cli({"run", "--", "true"}, {"VRAMPOOL_PEAK=20"}), 2, advice));
  EXPECT_TRUE(exits(daemon_.cli({"set", "a", "--limit", "20"}), 2, advice));
  for (const char* flag : {"--host-after", "--max-size"}) {
    EXPECT_TRUE(exits(daemon_.cli({"segment", "put", "a", "/dev/null", flag, "20"}), 2, advice));
  }
  TestClient client{daemon_.environment()};
  EXPECT_TRUE(answers(client.ask("option limit 20"), Status::invalid_argument, advice));
  for (const char* command : {"option limit 16777216", "option guarantee 0", "connect"}) {
    client.must(command);
  }
  EXPECT_TRUE(answers(client.ask("segment open a create=true host_after=20"),
                      Status::invalid_argument, advice));
  client.must("segment open a create=true max_size=16");
}

// The library of 0.1.0 lets such a size through.
TEST_F(Quantities, AJobThatRunsWithSuchASizeKeepsAllOfItsOptions) {
  const std::map<std::string, std::string> options{{"guarantee", "20"}, {"limit", "16m"}};
  const auto joining = [&](const RawClient& client, const std::string& job) {
    wire::JoinT join = client.joining(job);
    for (const auto& [key, value] : options) append(join.options) = {.key = key, .value = value};
    return join;
  };
  RawClient leased{daemon_};
  Message joined = leased.call(joining(leased, "leased"));
  ASSERT_TRUE(joined.expect<wire::JoinedT>());
  leased.lease = std::move(joined.fds.at(0));
  leased.lock();
  daemon_.restart();
  EXPECT_EQ(daemon_.job("leased").options, options);
  EXPECT_TRUE(exits(daemon_.cli({"set", "leased", "--priority", "-1"}), 0));

  const RawClient forgotten{daemon_};
  wire::JoinT again = joining(forgotten, "forgotten");
  again.lease = "lost";
  ASSERT_TRUE(answers(forgotten.ask(std::move(again)), Status::ok));
  EXPECT_EQ(daemon_.job("forgotten").options, options);
}

// A sum that overflowed would be a deadline in the past, and fail each of these at once.
TEST_F(Quantities, AWaitWithNoEndOutlastsAGuaranteeAFullPoolAndTheDaemon) {
  TestClient holder{daemon_};
  const Address first = holder.malloc(60_MiB);
  TestClient patient{daemon_.environment()};
  for (const char* option : {"job patient", "wait forever", "guarantee 8m"}) {
    patient.must(text("option {}", option));
  }
  patient.send("connect");
  ASSERT_TRUE(daemon_.job_becomes("patient", "admitting"));
  holder.free(first);
  ASSERT_TRUE(answers(patient.receive(), Status::ok));

  const Address second = holder.malloc(48_MiB);
  patient.start_malloc(32_MiB);
  ASSERT_TRUE(daemon_.job_becomes("patient", "waiting"));
  daemon_.restart();
  ASSERT_TRUE(daemon_.job_becomes("patient", "waiting"));
  EXPECT_EQ(json_text(daemon_.status_json(), "/jobs/1/options/wait"), "forever");
  holder.free(second);
  EXPECT_TRUE(answers(patient.receive(), Status::ok));
}

}  // namespace
}  // namespace vrampool::test
