#include "daemon/jobs/joining.hpp"

#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

class Joins : public Rig {
 protected:
  static wire::JoinT join(const std::string& job,
                          const std::map<std::string, std::string>& options = {}) {
    wire::JoinT message;
    message.job = job;
    message.program = "train";
    for (const auto& [key, value] : options) append(message.options) = {.key = key, .value = value};
    append(message.devices, "a", 0_B);
    return message;
  }

  FakeSession& joined(wire::JoinT message) {
    FakeSession& session = connect();
    const RequestId request = ask(session, std::move(message));
    EXPECT_EQ(session.status(request), Status::ok);
    lock_lease(session, session.answer(request)->fds.at(0));
    return session;
  }

  std::vector<std::function<void(Result<>)>> setting_aside_;
  Proposals proposals_{
      scheduler_, dispatcher_,
      arbiter_,   roster_,
      tickets_,   policy_,
      explainer_, [this](DeviceId, Duration, auto then) { setting_aside_.push_back(then); }};
  Joining joining_{scheduler_, dispatcher_, arbiter_, roster_,           tickets_,
                   leases_,    proposals_,  state_,   BackendKind::host, {}};
};

TEST_F(Joins, TheWelcomeListsTheDevicesUnlessNoVersionIsShared) {
  FakeSession& session = connect();
  const RequestId too_new = ask(session, wire::HelloT{.oldest_version = 99, .newest_version = 99});
  EXPECT_EQ(session.status(too_new), Status::unsupported);
  ask(session, wire::HelloT{.oldest_version = 1, .newest_version = 99});
  const wire::WelcomeT& welcome = *session.all<wire::WelcomeT>().at(0);
  EXPECT_EQ(welcome.version, wire_version);
  EXPECT_EQ(Bytes{welcome.devices.at(1)->pool_bytes}, 64_MiB);
}

TEST_F(Joins, AJobWithNoNameIsNumberedAndToldItsCeiling) {
  const FakeSession& session = joined(join("", {{"limit", "16m"}}));
  EXPECT_EQ(job(session).name, "train-1");
  EXPECT_EQ(state_.last_job_number(), 1);
  EXPECT_EQ(Bytes{session.all<wire::PolicyT>().at(0)->ceilings.at(0)->bytes}, 16_MiB);
}

TEST_F(Joins, AGuaranteeQueuesUntilThereIsRoom) {
  FakeSession& first = joined(join("first", {{"guarantee", "48m"}}));
  FakeSession& second = connect();
  const RequestId request = ask(second, join("second", {{"guarantee", "48m"}}));
  EXPECT_EQ(second.answer(request), nullptr);
  end(first);
  EXPECT_EQ(second.status(request), Status::ok);
  EXPECT_EQ(ledger_.device(device_a).charged, 48_MiB);
}

TEST_F(Joins, AQueuedClientLeavesNothingBehindWhenItIsRefusedOrGoes) {
  joined(join("first", {{"guarantee", "48m"}}));
  FakeSession& refused = connect();
  FakeSession& going = connect();
  const RequestId request = ask(refused, join("second", {{"guarantee", "48m"}, {"wait", "5s"}}));
  ask(going, join("third", {{"guarantee", "48m"}}));
  advance(6s);
  EXPECT_EQ(refused.status(request), Status::out_of_memory);
  going.close();
  EXPECT_EQ(roster_.jobs().size(), 1);
  EXPECT_TRUE(tickets_.empty());
  EXPECT_TRUE(arbiter_.admissions().empty());
}

TEST_F(Joins, AnEagerGuaranteeThatTheDriverRefusesEndsTheJob) {
  FakeSession& session = connect();
  const RequestId request = ask(session, join("train", {{"guarantee", "8m"}, {"commit", "eager"}}));
  EXPECT_EQ(session.answer(request), nullptr);
  setting_aside_.at(0)(Error{Status::out_of_memory, "Full."});
  EXPECT_EQ(session.status(request), Status::out_of_memory);
  EXPECT_EQ(explainer_.refusals.at(0).cause, Cause::driver);
  EXPECT_EQ(ledger_.device(device_a).charged, 0_B);
}

TEST_F(Joins, AClientThatComesBackReplacesItsConnectionAndCannotDeclareMoreThanItsLease) {
  FakeSession& before = joined(join("train"));
  const ClientId id = client(before).id;
  arbiter_.restore_held(id, device_a, 8_MiB);
  wire::JoinT again = join("train");
  again.lease = client(before).lease->name();
  again.devices[0]->bytes = (32_MiB).count();
  FakeSession& after = connect();
  EXPECT_EQ(after.status(ask(after, std::move(again))), Status::ok);
  EXPECT_FALSE(before.is_open());
  EXPECT_EQ(after.client, id);
  EXPECT_EQ(held(), 8_MiB);
}

TEST_F(Joins, NewcomersWaitWhileOldClientsMayComeBack) {
  joining_.hold_back_newcomers(scheduler_.now() + 1s);
  FakeSession& newcomer = connect();
  const RequestId request = ask(newcomer, join("new"));
  wire::JoinT old = join("old");
  old.lease = "wiped";
  joined(std::move(old));
  EXPECT_EQ(newcomer.answer(request), nullptr);
  advance(1s);
  EXPECT_EQ(newcomer.status(request), Status::ok);
}

}  // namespace
}  // namespace vrampool::test
