#include "tests/daemon/rig.hpp"

#include <fcntl.h>

#include "base/uuid.hpp"

namespace vrampool::test {

Rig::Rig()
    : folder_(std::filesystem::temp_directory_path() / ("vrampool-" + random_token())),
      state_(std::move(*StateFolder::open(folder_))) {
  devices_.apply(policy_);
}

Rig::~Rig() { std::filesystem::remove_all(folder_); }

FakeSession& Rig::connect(uid_t uid) {
  FakeSession& session = *sessions_.emplace_back(std::make_shared<FakeSession>(dispatcher_, uid));
  session.pid = static_cast<pid_t>(1000 + sessions_.size());
  return session;
}

FakeSession& Rig::add_client(const std::string& job, uid_t uid) {
  FakeSession& session = connect(uid);
  wire::JoinT join;
  for (const DeviceInfo& device : backend_.devices()) append(join.devices, device.uuid, 0_B);
  Client& added = roster_.add_client(session.user, job, join.devices);
  added.pid = session.pid;
  added.session = session.shared_from_this();
  added.admitted = true;
  session.client = added.id;
  roster_.update_terms(roster_.job(added.job));
  lock_lease(session, *leases_.create(added));
  return session;
}

// A lock of the open file's, since a process does not see a record lock of its own.
void Rig::lock_lease(FakeSession& session, const UniqueFd& lease) {
  session.lock = UniqueFd{dup(lease.get())};
  flock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  ASSERT_EQ(fcntl(session.lock.get(), F_OFD_SETLK, &lock), 0);
}

void Rig::end(FakeSession& session) {
  flock lock{.l_type = F_UNLCK, .l_whence = SEEK_SET};
  ASSERT_EQ(fcntl(session.lock.get(), F_OFD_SETLK, &lock), 0);
  session.close();
  leases_.remove_ended_clients();
  settle();
}

void Rig::set_option(const FakeSession& session, const std::string& key, const std::string& value) {
  ASSERT_TRUE(job(session).options.set(key, value));
  roster_.update_terms(job(session));
}

void Rig::decide() {
  for (bool acted = true; acted;) {
    before_decision();
    const std::vector<Action> actions = arbiter_.decide(scheduler_.now());
    for (const Action& action : actions) tickets_.answer(action);
    acted = !actions.empty();
  }
  chunks_.check_against_ledger();
}

// A worker keeps its order, so a measurement comes after all that it was given before.
void Rig::settle() {
  decide();
  for (size_t others = 1; others != 0;) {
    size_t unmeasured = 2;
    for (const DeviceId id : {device_a, device_b}) devices_.measure(id, [&] { --unmeasured; });
    for (others = 0; unmeasured != 0; decide()) {
      const size_t before = unmeasured;
      scheduler_.run_one();
      others += unmeasured == before ? 1 : 0;
    }
  }
}

void Rig::advance(Duration duration) {
  scheduler_.advance(duration);
  settle();
}

RequestId Rig::ask(FakeSession& session, Message message) {
  const RequestId request = session.say(std::move(message));
  settle();
  return request;
}

}  // namespace vrampool::test
