// Users are kept apart. tests/integration/administration_test.cpp has who may change a job.
#include <fcntl.h>

#include "base/scope_exit.hpp"
#include "device/open_backend.hpp"
#include "tests/failure/raw_client.hpp"

namespace vrampool::test {
namespace {

constexpr uid_t owner = 65534;
constexpr uid_t stranger = 54321;

// A chunk, mapped into the test's process.
class View {
 public:
  View(Backend& backend, const UniqueFd& fd)
      : backend_(backend),
        range_(value_of(backend.reserve(RawClient::chunk_size, 0))),
        mapping_(value_of(backend.map(0, range_->base, RawClient::chunk_size, fd))) {
    value_of(backend.allow(*mapping_, std::array{0}, Access::read_write));
  }

  void fill(std::byte value) const {
    value_of(backend_.write(0, range_->base, std::vector(RawClient::chunk_size.count(), value)));
  }
  bool has(std::byte value) const {
    std::vector<std::byte> bytes(RawClient::chunk_size.count());
    value_of(backend_.read(0, range_->base, bytes));
    return std::memchr(bytes.data(), static_cast<int>(value), bytes.size()) != nullptr;
  }

 private:
  Backend& backend_;
  Reservation range_;
  Mapping mapping_;
};

class Users : public PoolTest {
 protected:
  static constexpr std::byte secret{0x5e};

  void SetUp() override {
    NEEDS_ROOT();
    daemon_ = &start({.capacity = "16m", .config = "wait = '30s'"});
    daemon().enter();
    backend_ = value_of(open_backend(BackendKind::cuda));
  }
  void TearDown() override {
    backend_.reset();
    PoolTest::TearDown();
  }

  Daemon& daemon() const { return *daemon_; }
  View view(const UniqueFd& fd) const { return {*backend_, fd}; }

  JobSnapshot job_of(uid_t user) const {
    for (const JobSnapshot& job : daemon().status().jobs) {
      if (job.uid == user) return job;
    }
    return {};
  }

 private:
  Daemon* daemon_ = nullptr;
  std::unique_ptr<Backend> backend_;
};

TEST_F(Users, TheSameNamesAndIdsReachNoneOfAnotherUsersChunksOrSegments) {
  const RawClient own = RawClient::member(daemon(), "a", owner);
  const View chunk = view(own.grow(1).at(0));
  chunk.fill(secret);

  RawClient other{daemon(), stranger};
  other.join("a");
  other.lock();
  const wire::FetchT fetch{.device = own.device, .chunks = RawClient::chunks(1)};
  EXPECT_TRUE(answers(other.ask(wire::FetchT{fetch}), Status::not_found));
  EXPECT_TRUE(answers(other.ask(other.growing(1)), Status::not_found));
  other.send(wire::ReturnT{.device = own.device, .chunks = RawClient::chunks(1)});
  other.send(wire::CloseSegmentT{.segment = RawClient::segment});
  other.open_segment();
  EXPECT_FALSE(view(other.grow(1).at(0)).has(secret));

  EXPECT_EQ(job_of(owner).usage().held, 2_MiB);
  EXPECT_TRUE(view(own.call(wire::FetchT{fetch}).fds.at(0)).has(secret));
  wire::GrowT more = own.growing(2);
  more.chunks.erase(more.chunks.begin());
  EXPECT_TRUE(answers(own.ask(std::move(more)), Status::ok));
}

TEST_F(Users, TheNameOfAnotherUsersLeaseGivesNothingOfTheirs) {
  const RawClient own = RawClient::member(daemon(), "a", owner);
  own.grow(4);
  for (const bool restarted : {false, true}) {
    if (restarted) daemon().restart();
    const RawClient other{daemon(), stranger};
    wire::JoinT resume = other.joining("a");
    resume.lease = own.lease_name;
    append(resume.options) = {.key = "limit", .value = "2m"};
    const Message reply = other.call(std::move(resume));
    EXPECT_NE(value_of(reply.expect<wire::JoinedT>())->lease, own.lease_name);

    const JobSnapshot job = job_of(owner);
    EXPECT_EQ(job.usage().held, 8_MiB);
    EXPECT_TRUE(job.options.empty());
    EXPECT_EQ(job.clients.at(0).connected, !restarted);
  }
}

TEST_F(Users, ClaimingToComeBackGetsNobodyPastTheirCaps) {
  daemon().write_config("[each_user]\nlimit = '8m'\nguarantee = '4m'\npriority = 1");
  daemon().restart();
  const RawClient client{daemon(), stranger};
  wire::JoinT resume = client.joining("a");
  resume.lease = "made-up";
  resume.devices[0]->bytes = UINT64_MAX;
  append(resume.options) = {.key = "guarantee", .value = "16m"};
  append(resume.options) = {.key = "priority", .value = "9"};
  ASSERT_TRUE(answers(client.ask(std::move(resume)), Status::ok));
  const JobSnapshot job = job_of(stranger);
  EXPECT_EQ(job.usage().held, 8_MiB);
  EXPECT_EQ(job.devices.at(0).guarantee, 4_MiB);
  EXPECT_EQ(job.priority, 1);
}

TEST_F(Users, CanNeitherChangeTheirOwnLeaseNorOpenAnothers) {
  const RawClient own = RawClient::member(daemon(), "a", owner);
  EXPECT_LT(write(own.lease.get(), "x", 1), 0);
  ASSERT_EQ(seteuid(owner), 0);
  const ScopeExit back{[] { EXPECT_EQ(seteuid(0), 0); }};
  const std::string leases = daemon().socket() + ".state/leases/";
  for (const std::string& path :
       {text("/proc/self/fd/{}", own.lease.get()), leases + own.lease_name, leases + "new"}) {
    EXPECT_FALSE(UniqueFd{open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)}) << path;
    EXPECT_EQ(errno, EACCES) << path;
  }
}

TEST_F(Users, NewMemoryShowsNothingOfAnEarlierTenant) {
  for (const bool returns : {true, false}) {
    std::optional<RawClient> earlier = RawClient::member(daemon(), "a", owner);
    for (const UniqueFd& fd : earlier->grow(8)) view(fd).fill(secret);
    if (returns) {
      earlier->send(wire::ReturnT{.device = earlier->device, .chunks = RawClient::chunks(8)});
    } else {
      earlier.reset();
    }
    const RawClient next = RawClient::member(daemon(), "b", stranger);
    for (const UniqueFd& fd : next.grow(8)) EXPECT_FALSE(view(fd).has(secret));
  }
}

TEST_F(Users, AChunkThatWasReturnedButKeptMappedIsNeverTheNextTenants) {
  const RawClient cheat = RawClient::member(daemon(), "a", stranger);
  const View kept = view(cheat.grow(8).at(0));
  cheat.send(wire::ReturnT{.device = cheat.device, .chunks = RawClient::chunks(8)});
  const RawClient next = RawClient::member(daemon(), "b", owner);
  for (const UniqueFd& fd : next.grow(8)) view(fd).fill(secret);
  EXPECT_FALSE(kept.has(secret));
  if (!real_driver()) {
    ASSERT_EVENTUALLY(daemon().device().outside == 2_MiB);
  }
}

}  // namespace
}  // namespace vrampool::test
