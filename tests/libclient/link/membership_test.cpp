#include "libclient/link/membership.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "libclient/link/greeting.hpp"
#include "tests/ipc/socket_pair.hpp"

namespace vrampool {
namespace {

wire::JoinedT joined(const std::string& lease, const std::string& notice = {}) {
  wire::JoinedT answer;
  answer.job = "train-1";
  answer.lease = lease;
  answer.notice = notice;
  return answer;
}

using Stage = Membership::Stage;

// The daemon's fd of a lease or a stats page.
class File {
 public:
  const UniqueFd& fd() const { return fd_; }

  // Unlike F_GETLK, this sees the locks of the process that asks.
  bool is_locked() const {
    flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(fd_.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }

 private:
  UniqueFd fd_{memfd_create("file", MFD_CLOEXEC)};
};

class Handshake : public testing::Test {
 protected:
  Message ask(wire::JoinT join = {}) {
    Message message = membership.ask_to_join(std::move(join));
    request = message.request;
    return message;
  }

  Result<> hear(Message message, const std::vector<const File*>& files = {}) {
    Received received{std::move(message), ClosedOnFork::adopt([&] {
                        std::vector<UniqueFd> fds(files.size());
                        for (size_t i = 0; i < fds.size(); ++i)
                          fds[i].reset(dup(files[i]->fd().get()));
                        return fds;
                      })};
    return membership.hear(received);
  }

  Result<> answer(Message message, const std::vector<const File*>& files = {}) {
    message.request = request;
    return hear(std::move(message), files);
  }

  static wire::PolicyT policy(const std::string& limit) {
    wire::PolicyT body;
    append(body.options) = {.key = "limit", .value = limit};
    return body;
  }

  void admit() {
    ask();
    ASSERT_TRUE(answer(joined("one"), {&lease, &stats_page}));
    ASSERT_TRUE(hear(policy("1g")));
  }

  File lease;
  File stats_page;
  std::vector<std::string> told;
  Membership membership{{}, [this](std::string_view notice) { told.emplace_back(notice); }};
  RequestId request{};
};

TEST_F(Handshake, AdmitsAfterJoinedAndThePolicyThatFollowsIt) {
  EXPECT_TRUE(ask().fds.empty());
  ASSERT_TRUE(answer(wire::QueuedT{}));
  EXPECT_EQ(membership.stage(), Stage::queued);
  ASSERT_TRUE(answer(joined("one", "Mind the limit."), {&lease, &stats_page}));
  EXPECT_EQ(membership.stage(), Stage::joined);
  EXPECT_TRUE(lease.is_locked());
  EXPECT_FALSE(stats_page.is_locked());
  EXPECT_EQ(told, std::vector<std::string>{"Mind the limit."});
  ASSERT_TRUE(hear(policy("1g")));
  EXPECT_EQ(membership.stage(), Stage::admitted);
  EXPECT_EQ(membership.job_name(), "train-1");
}

TEST_F(Handshake, TellsTheNextDaemonItsJobItsLeaseAndTheLatestOptions) {
  admit();
  ASSERT_TRUE(hear(policy("2g")));
  const Message again = ask();
  const wire::JoinT& join = *again.as<wire::JoinT>();
  EXPECT_EQ(join.job, "train-1");
  EXPECT_FALSE(join.by_name);
  EXPECT_EQ(join.lease, "one");
  EXPECT_EQ(join.known_options.at(0)->value, "2g");
  EXPECT_EQ(again.fds.size(), 1);
}

TEST_F(Handshake, KeepsALeaseThatTheNextDaemonKnows) {
  admit();
  ask();
  ASSERT_TRUE(hear(policy("1g")));
  EXPECT_EQ(membership.stage(), Stage::asking) << "A Policy before Joined admits nobody.";
  ASSERT_TRUE(answer(joined("one")));
  EXPECT_EQ(membership.stage(), Stage::joined);
  EXPECT_TRUE(lease.is_locked());
}

TEST_F(Handshake, TakesANewLeaseFromADaemonThatLacksTheOld) {
  admit();
  ask();
  const File second;
  ASSERT_TRUE(answer(joined("two"), {&second}));
  EXPECT_EQ(membership.lease_name(), "two");
  EXPECT_TRUE(second.is_locked());
  EXPECT_FALSE(lease.is_locked());
}

TEST_F(Handshake, KeepsARenewedLeaseLockedThoughItIsSentTwice) {
  admit();
  const File renewal;
  ASSERT_TRUE(hear(wire::RenewLeaseT{}, {&renewal}));
  ASSERT_TRUE(hear(wire::RenewLeaseT{}, {&renewal}));
  EXPECT_TRUE(renewal.is_locked());
  EXPECT_TRUE(lease.is_locked());
}

// A later daemon looks for deleted leases that are locked, and would count this client twice.
TEST_F(Handshake, LetsGoOfTheRenewalsOfALeaseThatIsReplaced) {
  admit();
  const File renewal;
  ASSERT_TRUE(hear(wire::RenewLeaseT{}, {&renewal}));
  ask();
  const File second;
  ASSERT_TRUE(answer(joined("two"), {&second}));
  EXPECT_TRUE(second.is_locked());
  EXPECT_FALSE(renewal.is_locked());
}

TEST_F(Handshake, FailsWithTheDaemonsReasonWhetherItRefusesTheJoinOrTheConnection) {
  ask();
  EXPECT_EQ(answer(error(Status::out_of_memory, "No room.")).status(), Status::out_of_memory);
  ask();
  EXPECT_EQ(hear(error(Status::denied, "Too many.")).status(), Status::denied);
}

TEST_F(Handshake, LeavesLaterFailuresToTheirRequests) {
  admit();
  EXPECT_TRUE(hear(error(Status::out_of_memory, "No room.")));
  EXPECT_EQ(membership.stage(), Stage::admitted);
}

TEST_F(Handshake, FailsAndKeepsNothingIfAnFdWasDropped) {
  ask();
  EXPECT_FALSE(answer(joined("one"), {&lease}));
  EXPECT_EQ(membership.lease_name(), "");
  EXPECT_EQ(membership.job_name(), "");
}

TEST_F(Handshake, NamesALauncherAfterItsCommandAndAnyOtherAfterItself) {
  EXPECT_EQ(ask().as<wire::JoinT>()->program, "link_tests");
  wire::JoinT join;
  join.launcher = true;
  join.program = "train";
  EXPECT_EQ(ask(std::move(join)).as<wire::JoinT>()->program, "train");
}

TEST(Greeting, GivesTheReasonOfADaemonThatClosedBeforeTheHello) {
  auto [client, daemon] = socket_pair();
  ASSERT_TRUE(daemon.try_send(error(Status::denied, "Too many.")));
  daemon.close();
  EXPECT_EQ(await_welcome(client, /*interruptible=*/false).status(), Status::denied);
}

}  // namespace
}  // namespace vrampool
