// What every part of the daemon stands on, with two devices of 64 MiB. A fixture adds the part that
// it tests, so no other handles a message.
#pragma once

#include <gtest/gtest.h>

#include "daemon/jobs/leases.hpp"
#include "daemon/memory/grants.hpp"
#include "tests/daemon/fakes.hpp"

namespace vrampool::test {

constexpr DeviceId device_a{0};
constexpr DeviceId device_b{1};
// Neither is an administrator.
constexpr uid_t some_user = 61001;
constexpr uid_t other_user = 61002;

class Rig : public testing::Test {
 protected:
  Rig();
  ~Rig() override;

  FakeSession& connect(uid_t uid = some_user);
  // A client that sees both devices, and has locked its lease.
  FakeSession& add_client(const std::string& job, uid_t uid = some_user);
  static void lock_lease(FakeSession& session, const UniqueFd& lease);
  // As if its process had died.
  void end(FakeSession& session);

  Client& client(const FakeSession& session) { return roster_.client(session.client.value()); }
  Job& job(const FakeSession& session) { return roster_.job(client(session).job); }
  Bytes held(DeviceId device = device_a) const { return ledger_.device(device).held; }
  void set_option(const FakeSession& session, const std::string& key, const std::string& value);

  // Carries out the arbiter's answers to tickets, and drops its other actions: a test hands a
  // Reclaim or a Yield to its part itself. No worker's result is taken.
  void decide();
  // The same, and takes the workers' results until the devices' have no more.
  void settle();
  void advance(Duration duration);
  // Says it, and settles.
  RequestId ask(FakeSession& session, Message message);
  virtual void before_decision() {}

  const std::filesystem::path folder_;
  ManualScheduler scheduler_;
  FakeBackend backend_;
  FakeExplainer explainer_;
  PoolPolicy policy_{.capacity = Amount{.bytes = 64_MiB}};
  StateFolder state_;
  Accounts accounts_{scheduler_, state_.accounts_file(), [] {}};
  Dispatcher dispatcher_;
  Arbiter arbiter_{std::vector<Bytes>(2)};
  const Ledger& ledger_ = arbiter_.ledger();
  Devices devices_{scheduler_, backend_, {0, 1}, arbiter_};
  Roster roster_{scheduler_, arbiter_, devices_.list(), policy_, accounts_};
  Tickets tickets_{scheduler_, dispatcher_, arbiter_};
  Leases leases_{scheduler_, dispatcher_, arbiter_, roster_, state_};
  Chunks chunks_{scheduler_, backend_, arbiter_, devices_};
  Grants grants_{scheduler_, dispatcher_, arbiter_, tickets_, devices_, chunks_};

 private:
  std::vector<std::shared_ptr<FakeSession>> sessions_;
};

}  // namespace vrampool::test
