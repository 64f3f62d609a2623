#include <gmock/gmock.h>

#include "daemon/report/queries.hpp"
#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Reports : public Rig {
 protected:
  Reports() {
    arbiter_.restore_held(client(holder_).id, device_a, 60_MiB);
    client(holder_).command = "train --token=secret";
  }

  Refusal refusal() { return {client(asking_).id, device_a, Cause::timeout, 8_MiB}; }
  std::string status_for(uid_t uid) {
    FakeSession& session = connect(uid);
    const UniqueFd& file = session.answer(ask(session, wire::GetStatusT{}))->fds.at(0);
    std::string json(1 << 16, ' ');
    json.resize(pread(file.get(), json.data(), json.size(), 0));
    return json;
  }

  Catalog catalog_{arbiter_, roster_, policy_, state_};
  Waits waits_{scheduler_, dispatcher_, roster_, catalog_};
  Blockers blockers_{scheduler_, arbiter_, roster_, devices_, catalog_, waits_};
  Reporter reporter_{scheduler_, arbiter_,  roster_, devices_,         catalog_,
                     waits_,     blockers_, state_,  BackendKind::host};
  Failures failures_{dispatcher_, arbiter_, roster_, reporter_, blockers_, state_};
  Queries queries_{dispatcher_, roster_, catalog_, reporter_, failures_};
  FakeSession& holder_ = add_client("big");
  FakeSession& asking_ = add_client("small", other_user);
};

TEST_F(Reports, AWaitIsShownAndItsClientIsToldNowAndThenWhoHasTheMost) {
  ASSERT_TRUE(
      grants_.place({.reply = Reply{asking_, RequestId{1}},
                     .owner = client(asking_).id,
                     .batches = {{device_a, ChunkKind::of_client, {{ChunkId{1}, 8_MiB}}}}}));
  for (int i = 0; i < 4; ++i) {
    advance(500ms);
    blockers_.remind(tickets_, scheduler_.now());
  }
  const auto reminders = asking_.all<wire::QueuedT>();
  ASSERT_EQ(reminders.size(), 2);
  EXPECT_THAT(reminders[0]->reason, HasSubstr("job 'big'"));
  const Snapshot snapshot = reporter_.snapshot();
  EXPECT_EQ(snapshot.jobs.at(1).blocker, reminders[1]->reason);
  EXPECT_EQ(snapshot.jobs.at(1).blocked_for, 2s);
  EXPECT_EQ(snapshot.devices.at(0).free, 4_MiB);
}

TEST_F(Reports, TheErrorTheRecordAndTheCountAgree) {
  const Error error = failures_.refuse(refusal());
  EXPECT_THAT(error.message, HasSubstr("'big'"));
  EXPECT_EQ(failures_.records().at(0).message, error.message);
  EXPECT_EQ(ledger_.device(device_a).activity.failures[number(Cause::timeout)], 1);
}

TEST_F(Reports, ARefusalIsAFailureUnlessItsClientSaysThatItHasRecovered) {
  for (const uint64_t request : {1, 2, 3})
    failures_.refuse_until_verdict(refusal(), RequestId{request});
  asking_.say(wire::VerdictT{.request = 1, .recovered = true});
  EXPECT_EQ(failures_.records().size(), 0);
  asking_.say(wire::VerdictT{.request = 2, .recovered = false});
  EXPECT_EQ(failures_.records().size(), 1);
  end(asking_);
  EXPECT_EQ(failures_.records().size(), 2);
}

TEST_F(Reports, ACommandLineIsForItsUserAndTheAdministrators) {
  EXPECT_THAT(status_for(some_user), HasSubstr("secret"));
  EXPECT_THAT(status_for(0), HasSubstr("secret"));
  EXPECT_THAT(status_for(other_user), Not(HasSubstr("secret")));
}

}  // namespace
}  // namespace vrampool::test
