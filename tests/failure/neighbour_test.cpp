// Whatever one client does, its neighbour keeps its bytes and is served. And the daemon's limits.
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <random>

#include "base/text.hpp"
#include "daemon/system/limits.hpp"
#include "ipc/stats_page.hpp"
#include "tests/failure/raw_client.hpp"

namespace vrampool::test {
namespace {

// A pool of 64 MiB, of which a well-behaved neighbour holds 8.
class BadClient : public PoolTest {
 protected:
  void SetUp() override {
    daemon_ = &start({.capacity = "64m", .config = "wait = '30s'"});
    neighbour_.emplace(daemon(), TestClient::Options{{"job", "neighbour"}});
    neighbour().malloc(8_MiB);
    fds_at_rest_ = daemon_fds();
  }

  void TearDown() override {
    if (!HasFatalFailure()) {
      expect_served(56_MiB);
      EXPECT_TRUE(wait_until([&] { return daemon_fds() <= fds_at_rest_; })) << "An fd has leaked.";
      neighbour().quit();
    }
    neighbour_.reset();
    PoolTest::TearDown();
  }

  Daemon& daemon() const { return *daemon_; }
  TestClient& neighbour() { return neighbour_.value(); }
  size_t daemon_fds() const { return open_fds(daemon().process().pid()); }

  void expect_served(Bytes size = 8_MiB) {
    neighbour().churn(size);
    neighbour().must("trim 0");
    neighbour().must("check");
  }

 private:
  Daemon* daemon_ = nullptr;
  std::optional<TestClient> neighbour_;
  size_t fds_at_rest_ = 0;
};

void send_bytes(const RawClient& client, std::span<const uint8_t> bytes) {
  ::send(client.socket.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

TEST_F(BadClient, FallsSilentAndThenVanishesAtEachPointOfTheProtocol) {
  const std::vector<std::function<void(RawClient&)>> steps{
      [](RawClient& client) { client.join("bad"); },
      [](RawClient& client) { client.lock(); },
      [](RawClient& client) { client.open_segment(); },
      [](RawClient& client) { client.send(client.growing(20)); },
      [](RawClient& client) {
        client.send(wire::FetchT{.device = client.device, .chunks = RawClient::chunks(16)});
      },
      [](RawClient& client) {
        client.send(wire::ReturnT{.device = client.device, .chunks = RawClient::chunks(10)});
      },
      [](RawClient& client) { client.send(wire::CloseSegmentT{.segment = RawClient::segment}); }};
  for (const bool lingers : {true, false}) {
    for (size_t count = 0; count <= steps.size(); ++count) {
      SCOPED_TRACE(text("after {} steps", count));
      {
        RawClient client{daemon()};
        for (const auto& step : std::span{steps}.first(count)) step(client);
        if (lingers) expect_served();
      }
      expect_served(56_MiB);
    }
  }
  RawClient{daemon()}.send(RawClient{daemon()}.joining("gone-before-its-answer"));
  const Socket never_greets = value_of(Socket::connect(daemon().socket()));
  expect_served();
}

TEST_F(BadClient, IsStoppedAndThenKilledInEachDriverCall) {
  NEEDS_SIMULATION("stop a process inside a driver call");
  using enum sim::Call;
  for (const sim::Call call :
       {address_reserve, import_handle, map, release, set_access, event_query, unmap}) {
    SCOPED_TRACE(text("call {}", static_cast<int>(call)));
    TestClient victim{daemon()};
    const sim::Gate gate = daemon().machine().block(call, {.pid = victim.process().pid()});
    victim.start_malloc(40_MiB);
    if (call == event_query || call == unmap) {
      victim.must("free " + victim.receive().text);
      victim.send("trim 0");
    }
    ASSERT_TRUE(gate.wait_for_callers());
    victim.process().freeze();
    expect_served(16_MiB);
    victim.process().kill();
    expect_served(56_MiB);
  }
}

TEST_F(BadClient, DiesInTheQueueAndHoldsUpNobodyBehindIt) {
  TestClient victim{daemon(), {{"job", "victim"}, {"priority", "9"}}};
  victim.start_malloc(64_MiB);
  ASSERT_TRUE(daemon().job_becomes("victim", "waiting"));
  TestClient behind{daemon(), {{"job", "behind"}, {"wait", "1h"}}};
  behind.start_malloc(8_MiB);
  ASSERT_TRUE(daemon().job_becomes("behind", "waiting"));
  victim.process().kill();
  EXPECT_TRUE(answers(behind.receive(), Status::ok));
}

TEST_F(BadClient, NeverReadsAndIsDroppedButKeepsItsMemoryWhileItLives) {
  for (const bool with_fds : {false, true}) {
    const RawClient deaf = RawClient::member(daemon(), "deaf");
    deaf.grow(4);
    const Message request =
        with_fds ? Message{wire::GetStatusT{}} : wire::GetRoomT{.device = deaf.device};
    for (int sent = 0; deaf.socket.send(request, patience); ++sent) ASSERT_LT(sent, 100'000);
    EXPECT_TRUE(daemon().process().prints("does not read its socket"));
    expect_served();
    EXPECT_EQ(daemon().job("deaf").usage().held, 8_MiB);
  }
}

TEST_F(BadClient, SendsRubbishAndIsToldSoAndDropped) {
  for (const size_t size : {size_t{1}, size_t{100}, max_message_bytes, max_message_bytes + 1}) {
    const RawClient client{daemon()};
    send_bytes(client, std::vector<uint8_t>(size, 0xa5));
    const Message reply = value_of(client.socket.receive(patience));
    EXPECT_EQ(reply.expect<wire::DoneT>().status(), Status::protocol);
    EXPECT_TRUE(client.is_dropped());
  }
}

TEST_F(BadClient, SendsTrueMessagesWithBytesChanged) {
  std::mt19937 random{1};
  for (int round = 0; round < 150; ++round) {
    const RawClient client = RawClient::member(daemon(), "bad");
    wire::JoinT resume = client.joining("bad");
    resume.lease = client.lease_name;
    wire::SetJobT set;
    set.job = "bad";
    append(set.options) = {.key = "guarantee", .value = "8m"};
    const std::array<Message, 9> messages{
        client.growing(3),
        wire::FetchT{.device = client.device, .chunks = RawClient::chunks(3)},
        wire::ReturnT{.device = client.device, .chunks = RawClient::chunks(3)},
        wire::StepT{.busy_bytes = UINT64_MAX, .peak_busy_bytes = UINT64_MAX, .yielded = true},
        wire::OversizeT{.device = client.device, .block_bytes = UINT64_MAX},
        wire::CancelT{},
        wire::ReclaimedT{.device = client.device},
        std::move(resume),
        std::move(set)};
    for (int count = 0; count < 20; ++count) {
      std::vector<uint8_t> bytes = encode(messages.at(random() % messages.size()));
      if (random() % 3 == 0) bytes[random() % bytes.size()] = random();
      send_bytes(client, bytes);
    }
    // The daemon reads them all before it sees the end.
    shutdown(client.socket.fd(), SHUT_WR);
    ASSERT_TRUE(client.is_dropped());
  }
}

TEST_F(BadClient, SendsEveryKindOfMessageEmptyAndOutOfTurn) {
  RawClient ungreeted{daemon()};
  ungreeted.socket = value_of(Socket::connect(daemon().socket()));
  RawClient greeted{daemon()};
  RawClient member = RawClient::member(daemon(), "bad");
  for (int kind = 0; kind <= static_cast<int>(wire::Body::MAX) + 1; ++kind) {
    flatbuffers::FlatBufferBuilder builder;
    const flatbuffers::Offset<void> empty{builder.EndTable(builder.StartTable())};
    wire::FinishMessageBuffer(
        builder, wire::CreateMessage(builder, 1, static_cast<wire::Body>(kind), empty));
    for (const RawClient* client : {&ungreeted, &greeted, &member}) {
      send_bytes(*client, {builder.GetBufferPointer(), builder.GetSize()});
    }
  }
  EXPECT_TRUE(answers(ungreeted.ask(wire::GetStatusT{}), Status::protocol, {"Hello"}));
  EXPECT_TRUE(answers(greeted.ask(wire::GetStatusT{}), Status::ok));
  EXPECT_TRUE(answers(member.ask(member.growing(1)), Status::ok));
}

TEST_F(BadClient, SendsStrayFdsWhichAreClosedAtOnce) {
  const RawClient client = RawClient::member(daemon(), "bad");
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), 0);
  const UniqueFd reader{ends[0]};
  {
    const UniqueFd writer{ends[1]};
    const auto with_strays = [&](Message message) {
      while (message.fds.size() < max_message_fds) message.fds.emplace_back(dup(writer.get()));
      return message;
    };
    client.send(with_strays(wire::StepT{}));
    EXPECT_TRUE(answers(client.ask(with_strays(client.growing(1))), Status::ok));
    wire::JoinT resume = client.joining("bad");
    resume.lease = client.lease_name;
    EXPECT_TRUE(answers(RawClient{daemon()}.ask(with_strays(std::move(resume))), Status::protocol,
                        {"not a stats page"}));
  }
  // A pipe ends when its last writer is closed.
  char byte = 0;
  ASSERT_EVENTUALLY(read(reader.get(), &byte, 1) == 0);
}

// Its last close waits for as long as `listener` lives, which reads nothing.
UniqueFd slow_to_close(const UniqueFd& listener) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  UniqueFd fd{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  EXPECT_EQ(connect(fd.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  const std::string filling((64_KiB).count(), 'x');
  while (::send(fd.get(), filling.data(), filling.size(), MSG_DONTWAIT) > 0) {
  }
  const linger long_wait{.l_onoff = 1, .l_linger = 1000};
  setsockopt(fd.get(), SOL_SOCKET, SO_LINGER, &long_wait, sizeof long_wait);
  return fd;
}

TEST_F(BadClient, SendsFdsWhoseCloseBlocks) {
  const UniqueFd listener{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const sockaddr_in local{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  ASSERT_EQ(bind(listener.get(), reinterpret_cast<const sockaddr*>(&local), sizeof local), 0);
  ASSERT_EQ(listen(listener.get(), 8), 0);
  const auto send_one = [&](const RawClient& client) {
    Message message{wire::StepT{}};
    message.fds.push_back(slow_to_close(listener));
    client.send(message);
  };
  const RawClient in_a_message{daemon()};
  const RawClient never_read{daemon()};
  // So that the last close is the daemon's.
  daemon().process().freeze();
  send_one(in_a_message);
  send_bytes(never_read, std::array<uint8_t, 1>{});
  send_one(never_read);
  daemon().process().signal(SIGCONT);
  EXPECT_TRUE(never_read.is_dropped());
  EXPECT_TRUE(answers(in_a_message.ask(wire::GetStatusT{}), Status::ok));
  expect_served();
}

TEST_F(BadClient, ScribblesOnItsStatsPageAndChangesNothingOnTheLedger) {
  const RawClient client = RawClient::member(daemon(), "bad");
  client.grow(20);
  EXPECT_NE(ftruncate(client.stats.get(), 0), 0);
  std::mt19937_64 random{1};
  std::vector<uint64_t> words(lseek(client.stats.get(), 0, SEEK_END) / sizeof(uint64_t));
  for (int round = 0; round < 40; ++round) {
    for (uint64_t& word : words) word = random() >> (random() % 64);
    ASSERT_GT(pwrite(client.stats.get(), words.data(), words.size() * sizeof(uint64_t), 0), 0);
    const JobSnapshot job = daemon().job("bad");
    EXPECT_EQ(job.usage().held, 40_MiB);
    EXPECT_EQ(job.usage().live + job.usage().rounding + job.usage().trapped() + job.usage().idle,
              40_MiB);
    EXPECT_EQ(metric(daemon().metrics(), "vrampool_device_held_bytes"), (48_MiB).count());
    expect_served(16_MiB);
  }
}

TEST_F(BadClient, OffersIdleChunksThatItNeverGivesAndDelaysARefusalOnlyALittle) {
  const RawClient client = RawClient::member(daemon(), "bad");
  client.grow(20);
  const StatsPage page = value_of(StatsPage::map(client.stats));
  page.slot(0).publish({.held = max_size, .idle = max_size}, 0_B, 0);
  TestClient hasty{daemon(), {{"wait", "0"}}};
  EXPECT_TRUE(answers(hasty.try_malloc(32_MiB), Status::out_of_memory, {"bad"}));
  EXPECT_TRUE(daemon().job("bad").clients.at(0).ignores_reclaim);
  hasty.malloc(16_MiB);
}

TEST_F(BadClient, ReturnsOrDeclaresWhatItDoesNotHoldAndFreesNothingByIt) {
  RawClient client = RawClient::member(daemon(), "bad");
  client.grow(4);
  const wire::ReturnT returned{.device = client.device, .chunks = {{1, UINT64_MAX}, {99, 1 << 21}}};
  for (int round = 0; round < 3; ++round) client.send(wire::ReturnT{returned});
  client.open_segment();
  EXPECT_EQ(daemon().held(), 14_MiB);

  wire::JoinT resume = client.joining("bad");
  resume.lease = client.lease_name;
  resume.devices[0]->bytes = UINT64_MAX;
  const RawClient again{daemon()};
  EXPECT_TRUE(answers(again.ask(std::move(resume)), Status::ok));
  EXPECT_TRUE(client.is_dropped());
  EXPECT_EQ(daemon().held(), 14_MiB);
}

// ---- The limits

bool may_open(rlim_t count) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  return setrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max >= count;
}

TEST_F(BadClient, OpensConnectionsWithoutEndAndIsRefusedPastTheUsersLimit) {
  std::vector<Socket> connections;
  Result<wire::WelcomeT> welcome{wire::WelcomeT{}};
  while (welcome && connections.size() < 2 * max_clients_per_user) {
    welcome = connections.emplace_back(value_of(Socket::connect(daemon().socket()))).greet();
  }
  // The neighbour has one, and the last was refused.
  EXPECT_EQ(connections.size(), max_clients_per_user);
  ASSERT_EQ(welcome.status(), Status::denied);
  EXPECT_TRUE(mentions(welcome.error().message, {std::to_string(max_clients_per_user)}));
  expect_served();
  if (geteuid() == 0) daemon().connect(54321);
  connections.clear();
}

TEST_F(BadClient, FillsTheDaemonAsSeveralUsersAndRootCanStillLook) {
  NEEDS_ROOT();
  if (!may_open(2 * max_clients)) GTEST_SKIP() << "It needs " << 2 * max_clients << " fds";
  std::vector<Socket> connections;
  for (size_t count = 1; count < max_clients; ++count) {
    connections.push_back(daemon().connect(54321 + count / max_clients_per_user));
  }
  EXPECT_THROW(daemon().connect(54320), std::runtime_error);
  EXPECT_EQ(daemon().job("neighbour").usage().held, 8_MiB);
  expect_served();
}

TEST_F(BadClient, HangsUpButKeepsItsLeasesAndIsRefusedPastTheUsersLimit) {
  std::vector<UniqueFd> leases;
  RawClient client{daemon()};
  while (leases.size() + 1 < max_clients_per_user) {
    client.join("bad");
    client.lock();
    leases.push_back(std::move(client.lease));
    client.socket = daemon().connect();
  }
  EXPECT_TRUE(answers(client.ask(client.joining("bad")), Status::denied,
                      {std::to_string(max_clients_per_user)}));
  expect_served();
}

TEST_F(BadClient, IsRefusedPastTheLimitOfSegmentsAndCanDeclareAllThatItMayHave) {
  const RawClient client = RawClient::member(daemon(), "bad");
  wire::JoinT resume = client.joining("bad");
  resume.lease = client.lease_name;
  const auto open = [&](uint64_t id) {
    return client.ask(wire::OpenSegmentT{.segment = id, .device = client.device});
  };
  for (uint64_t id = 1; id <= max_segments_per_client; ++id) {
    resume.segments.push_back(id);
    if (id != RawClient::segment) {
      ASSERT_TRUE(answers(open(id), Status::ok));
    }
  }
  EXPECT_TRUE(answers(open(0), Status::denied, {std::to_string(max_segments_per_client)}));
  EXPECT_TRUE(answers(RawClient{daemon()}.ask(std::move(resume)), Status::ok));
}

TEST_F(BadClient, IsRefusedPastTheLimitsOfANameAndOfARequest) {
  RawClient client{daemon()};
  EXPECT_TRUE(answers(client.ask(client.joining(std::string(max_name_bytes + 1, 'x'))),
                      Status::invalid_argument, {std::to_string(max_name_bytes)}));
  client = RawClient::member(daemon(), std::string(max_name_bytes, 'x'));
  EXPECT_TRUE(answers(client.ask(client.growing(max_message_chunks + 1)), Status::invalid_argument,
                      {std::to_string(max_message_chunks)}));
  for (const uint64_t size : {uint64_t{0}, uint64_t{1}, uint64_t{1} << 63, UINT64_MAX}) {
    wire::GrowT grow = client.growing(0);
    grow.chunks = {{1, size}, {2, size}};
    EXPECT_TRUE(answers(client.ask(std::move(grow)), Status::invalid_argument));
  }

  for (uint64_t id = 1; id <= max_unanswered_requests; ++id) {
    wire::GrowT grow = client.growing(0);
    grow.chunks = {{id, (64_MiB).count()}};
    client.send(std::move(grow));
  }
  EXPECT_TRUE(answers(client.ask(wire::GetRoomT{.device = client.device}), Status::denied,
                      {std::to_string(max_unanswered_requests)}));
}

TEST_F(BadClient, AsksTooOftenAndIsRefusedWhileMemoryIsStillGranted) {
  const RawClient client{daemon()};
  // The cheapest of the counted requests, so that a slow machine reaches the rate too.
  constexpr size_t batch = 50;
  Answer answer;
  ASSERT_TRUE(wait_until([&] {
    for (size_t sent = 0; sent <= 2 * max_costly_requests_per_second; sent += batch) {
      for (size_t i = 1; i < batch; ++i) client.send(wire::TrimT{.job = "none"});
      answer = client.ask(wire::TrimT{.job = "none"});
      if (answer.status == Status::denied) return true;
    }
    return false;
  }));
  EXPECT_TRUE(mentions(answer.text, {std::to_string(max_costly_requests_per_second)}));
  expect_served();
  ASSERT_EVENTUALLY(client.ask(wire::GetStatusT{}).status == Status::ok);
}

TEST_F(BadClient, FailsWithoutEndAndCannotFillTheLog) {
  ASSERT_TRUE(wait_until([&] {
    for (size_t line = 0; line < max_log_lines_per_second; ++line) {
      const RawClient client = RawClient::member(daemon(), "bad");
      client.call(wire::OversizeT{.device = client.device, .block_bytes = UINT64_MAX});
    }
    return daemon().process().err().find("lines were left out") != std::string::npos;
  }));
}

}  // namespace
}  // namespace vrampool::test
