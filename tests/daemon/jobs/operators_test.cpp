#include "daemon/jobs/operators.hpp"

#include "daemon/jobs/steps.hpp"
#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

class Commands : public Rig {
 protected:
  std::optional<Status> set(uid_t uid, const std::string& key, const std::string& value) {
    wire::SetJobT message;
    message.job = "train";
    append(message.options) = {.key = key, .value = value};
    FakeSession& session = connect(uid);
    return session.status(ask(session, std::move(message)));
  }

  Proposals proposals_{scheduler_, dispatcher_, arbiter_,   roster_,
                       tickets_,   policy_,     explainer_, {}};
  Operators operators_{scheduler_, dispatcher_, ledger_, roster_, proposals_};
  FakeSession& trainer_ = add_client("train");
};

TEST_F(Commands, SetReachesTheLedgerTheLeaseAndTheClient) {
  EXPECT_EQ(set(some_user, "limit", "16m"), Status::ok);
  EXPECT_EQ(ledger_.ceiling(job(trainer_).id, device_a), 16_MiB);
  EXPECT_EQ(client(trainer_).lease->read()->options.at(0)->value, "16m");
  EXPECT_EQ(Bytes{trainer_.all<wire::PolicyT>().at(0)->ceilings.at(0)->bytes}, 16_MiB);
}

TEST_F(Commands, OnlyItsUserOrAnAdministratorChangesAJob) {
  EXPECT_EQ(set(other_user, "limit", "16m"), Status::denied);
  EXPECT_TRUE(job(trainer_).options.given().empty());
  EXPECT_EQ(set(0, "limit", "16m"), Status::ok);
}

TEST_F(Commands, SetDoesNotQueueForAGuarantee) {
  arbiter_.restore_held(client(add_client("other")).id, device_a, 48_MiB);
  EXPECT_EQ(set(some_user, "guarantee", "32m"), Status::out_of_memory);
  EXPECT_TRUE(job(trainer_).options.given().empty());
  EXPECT_EQ(ledger_.device(device_b).charged, 0_B);
}

TEST_F(Commands, ATrimEndsWhenItsClientsHaveAnsweredOrHadTheirTime) {
  arbiter_.restore_held(client(trainer_).id, device_a, 8_MiB);
  FakeSession& session = connect();
  const RequestId answered = ask(session, wire::TrimT{});
  EXPECT_EQ(trainer_.all<wire::ReclaimT>().size(), 1);
  trainer_.say(wire::ReclaimedT{.device = "a"});
  const RequestId ignored = ask(session, wire::TrimT{});
  operators_.finish_trims(scheduler_.now());
  EXPECT_EQ(session.status(answered), Status::ok);
  EXPECT_EQ(session.answer(ignored), nullptr);
  operators_.finish_trims(operators_.due());
  EXPECT_EQ(session.status(ignored), Status::ok);
}

using StepsOfAJob = Rig;

TEST_F(StepsOfAJob, ThePaceOfAJobThatTakesTurnsIsInItsLease) {
  const Steps steps{scheduler_, dispatcher_, arbiter_, roster_, leases_};
  FakeSession& session = add_client("train");
  set_option(session, "peak", "32m");
  session.say(wire::StepT{.busy_bytes = 100, .peak_busy_bytes = 300});
  EXPECT_EQ(job(session).tally.steps(), 1);
  EXPECT_EQ(client(session).lease->read()->peak_busy_bytes, 300);
}

}  // namespace
}  // namespace vrampool::test
