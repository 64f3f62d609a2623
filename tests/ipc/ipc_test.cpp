#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <fstream>
#include <random>
#include <thread>

#include "base/scope_exit.hpp"
#include "ipc/job_options.hpp"
#include "ipc/lease.hpp"
#include "ipc/socket.hpp"
#include "ipc/stats_page.hpp"
#include "tests/ipc/socket_pair.hpp"

namespace vrampool {
namespace {

namespace fs = std::filesystem;

Message random_grow(std::mt19937_64& random, size_t chunks) {
  wire::GrowT grow{.segment = random(), .device = "GPU-1", .wait = true, .block_bytes = random()};
  for (size_t i = 0; i < chunks; ++i) grow.chunks.emplace_back(random(), random());
  Message message{std::move(grow)};
  message.request = RequestId{random()};
  return message;
}

// ---- Messages

TEST(Message, ComesOutAsItWentIn) {
  std::mt19937_64 random{1};
  for (const size_t chunks : {size_t{1}, size_t{17}, max_message_chunks}) {
    const Message sent = random_grow(random, chunks);
    const std::vector<uint8_t> bytes = encode(sent);
    EXPECT_LE(bytes.size(), max_message_bytes);
    const auto received = decode(bytes);
    ASSERT_TRUE(received);
    EXPECT_EQ(received->request, sent.request);
    EXPECT_EQ(received->as<wire::GrowT>()->chunks.size(), chunks);
    EXPECT_EQ(encode(*received), bytes);
  }
}

TEST(Message, CarriesAnErrorToWhoeverExpectsAnAnswer) {
  const auto received = decode(encode(Message{error(Status::denied, "Not {}.", "yours")}));
  const auto answer = received->expect<wire::DoneT>();
  EXPECT_EQ(answer.status(), Status::denied);
  EXPECT_EQ(answer.error().message, "Not yours.");
  EXPECT_EQ(Message{wire::FullT{}}.expect<wire::DoneT>().status(), Status::protocol);
}

TEST(Message, OfALaterReleaseKeepsItsRequestAndHasNoBody) {
  flatbuffers::FlatBufferBuilder builder;
  const auto body = wire::CreateDone(builder).Union();
  wire::FinishMessageBuffer(builder, wire::CreateMessage(builder, 7, wire::Body{250}, body));
  const auto received = decode({builder.GetBufferPointer(), builder.GetSize()});
  ASSERT_TRUE(received);
  EXPECT_EQ(received->request, RequestId{7});
  EXPECT_EQ(received->body.type, wire::Body::NONE);
}

TEST(Message, WithAVectorOfWideItemsOffItsBoundaryIsRefused) {
  using Builder = flatbuffers::FlatBufferBuilder;
  using Body = std::pair<wire::Body, flatbuffers::Offset<void>>;
  const std::vector<std::function<Body(Builder&, uint32_t)>> bodies{
      [](Builder& builder, uint32_t chunks) -> Body {
        return {wire::Body::Return, wire::CreateReturn(builder, 0, chunks).Union()};
      },
      [](Builder& builder, uint32_t chunks) -> Body {
        return {wire::Body::Recall, wire::CreateRecall(builder, 1, 0, chunks).Union()};
      },
      [](Builder& builder, uint32_t shape) -> Body {
        wire::NamedSegmentBuilder segment{builder};
        segment.add_shape(shape);
        return {wire::Body::Named, wire::CreateNamed(builder, segment.Finish()).Union()};
      }};
  for (const auto& make : bodies) {
    for (const bool aligned : {true, false}) {
      // A builder writes from the end: room for one item, and then the vector's length.
      Builder builder;
      builder.PushElement(uint64_t{1});
      builder.PushElement(uint64_t{1});
      if (!aligned) builder.PushElement(uint32_t{0});
      const auto [type, body] = make(builder, builder.PushElement(uint32_t{1}));
      wire::FinishMessageBuffer(builder, wire::CreateMessage(builder, 7, type, body));
      const auto received = decode({builder.GetBufferPointer(), builder.GetSize()});
      EXPECT_EQ(static_cast<bool>(received), aligned) << wire::EnumNameBody(type);
    }
  }
}

TEST(Message, ThatIsDamagedIsRefusedOrStillWellFormed) {
  std::mt19937_64 random{2};
  wire::JoinT join;
  join.job = "job";
  join.segments = {1, 2};
  append(join.devices, "GPU-1", 1_GiB);
  append(join.options) = {.key = "limit", .value = "8g"};
  const std::array samples{encode(Message{std::move(join)}), encode(random_grow(random, 3))};
  int refused = 0;
  for (int i = 0; i < 20'000; ++i) {
    std::vector<uint8_t> bytes = samples.at(i % 2);
    for (int flips = 1 + i % 3; flips > 0; --flips) bytes[random() % bytes.size()] = random();
    if (i % 5 == 0) bytes.resize(random() % bytes.size());
    const auto message = decode(bytes);
    ASSERT_EQ(message ? decode(encode(*message)).status() : message.status(),
              message ? Status::ok : Status::protocol);
    refused += message ? 0 : 1;
  }
  EXPECT_GT(refused, 5000);
}

// ---- Sockets

class SocketPair : public testing::Test {
 protected:
  SocketPair() { std::tie(near, far) = socket_pair(); }

  // The n-th fd is a file of n bytes.
  static Message with_fds(size_t count) {
    Message message{wire::GrantedT{}};
    for (size_t i = 0; i < count; ++i) {
      const UniqueFd& fd = message.fds.emplace_back(memfd_create("chunk", 0));
      EXPECT_EQ(ftruncate(fd.get(), static_cast<off_t>(i)), 0);
    }
    return message;
  }

  Socket near;
  Socket far;
};

TEST_F(SocketPair, PassesFdsInOrderAndClosedOnExec) {
  ASSERT_TRUE(near.send(with_fds(max_message_fds), 10s));
  const auto received = far.receive(10s);
  ASSERT_EQ(received->fds.size(), max_message_fds);
  EXPECT_FALSE(received->fds_lost);
  for (size_t i = 0; i < max_message_fds; ++i) {
    EXPECT_EQ(lseek(received->fds[i].get(), 0, SEEK_END), i);
    EXPECT_EQ(fcntl(received->fds[i].get(), F_GETFD), FD_CLOEXEC);
  }
}

TEST_F(SocketPair, SaysWhenFdsWereLostToTheLimit) {
  ASSERT_TRUE(near.send(with_fds(4), 10s));
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const ScopeExit restore{[&] { setrlimit(RLIMIT_NOFILE, &before); }};
  const rlimit one_more{static_cast<rlim_t>(UniqueFd{dup(near.fd())}.get()) + 1, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &one_more), 0);
  const auto received = far.try_receive();
  EXPECT_TRUE((*received)->fds_lost);
  EXPECT_EQ((*received)->fds.size(), 1);
}

TEST_F(SocketPair, RefusesWhatIsPastTheLimitsAndCarriesOn) {
  EXPECT_EQ(near.try_send(with_fds(max_message_fds + 1)).status(), Status::protocol);
  const std::string huge(max_message_bytes + 1, 'x');
  EXPECT_EQ(near.try_send(wire::QueuedT{.reason = huge}).status(), Status::protocol);
  ASSERT_GT(write(near.fd(), huge.data(), huge.size()), 0);
  EXPECT_EQ(far.receive(10s).status(), Status::protocol);
  ASSERT_TRUE(near.send(wire::DoneT{}, 10s));
  EXPECT_TRUE(far.receive(10s)->expect<wire::DoneT>());
}

TEST_F(SocketPair, NeverBlocksOnAPeerThatDoesNotRead) {
  EXPECT_FALSE(*near.try_receive());
  while (*near.try_send(wire::DoneT{})) continue;
  EXPECT_EQ(near.send(wire::DoneT{}, 1ms).status(), Status::no_daemon);
}

TEST_F(SocketPair, DeliversTheRefusalOfAPeerThatHasClosed) {
  ASSERT_TRUE(near.send(wire::DoneT{}, 10s));
  ASSERT_TRUE(far.send(error(Status::denied, "Too many clients."), 10s));
  far.close();
  EXPECT_EQ(near.greet().status(), Status::denied);
  EXPECT_EQ(near.receive(10s).status(), Status::no_daemon);
}

class InFolder : public testing::Test {
 protected:
  InFolder() {
    std::string pattern = fs::temp_directory_path() / "vrampool-XXXXXX";
    folder = mkdtemp(pattern.data());
  }
  ~InFolder() override { fs::remove_all(folder); }

  fs::path folder;
};

TEST_F(InFolder, AListenerReplacesOnlyADeadSocket) {
  const std::string path = folder / "socket";
  EXPECT_EQ(Socket::connect(path).status(), Status::no_daemon);
  auto first = Socket::listen(path);
  ASSERT_TRUE(first);
  EXPECT_FALSE(Socket::listen(path));
  EXPECT_EQ(Socket::connect(path)->peer()->uid, geteuid());
  first->reset();
  EXPECT_TRUE(Socket::listen(path));

  std::ofstream{folder / "file"} << "data";
  EXPECT_FALSE(Socket::listen(folder / "file"));
  EXPECT_EQ(fs::file_size(folder / "file"), 4);
  EXPECT_EQ(Socket::listen(folder / std::string(200, 'x')).status(), Status::invalid_argument);
}

// ---- Leases

TEST_F(InFolder, ALeaseIsLockedWhileItsProcessIsStoppedAndFreeOnceItIsKilled) {
  const auto lease = LeaseFile::open(folder / "lease");
  const auto fd = lease->fd_for_client();
  EXPECT_FALSE(lease->is_locked());
  const pid_t client = fork();
  if (client == 0) _exit(lock_lease(*fd) ? raise(SIGSTOP) : 1);
  ASSERT_GT(client, 0);
  waitpid(client, nullptr, WUNTRACED);
  EXPECT_TRUE(lease->is_locked());
  EXPECT_TRUE(LeaseFile::open(folder / "lease")->is_locked());
  kill(client, SIGKILL);
  waitpid(client, nullptr, 0);
  EXPECT_FALSE(lease->is_locked());
}

TEST_F(InFolder, ALeaseKeepsTheLatestRecordAndItsClientCannotWriteIt) {
  const auto lease = LeaseFile::open(folder / "lease");
  EXPECT_EQ(lease->read().status(), Status::protocol);
  wire::LeaseT record;
  record.job = std::string(100, 'x');
  ASSERT_TRUE(lease->write(record));
  record.job = "short";
  append(record.devices, "GPU-1", 3_GiB);
  ASSERT_TRUE(lease->write(record));
  EXPECT_EQ(write(lease->fd_for_client()->get(), "x", 1), -1);
  const auto read = LeaseFile::open(folder / "lease")->read();
  EXPECT_EQ(read->job, "short");
  EXPECT_EQ(Bytes{read->devices.at(0)->bytes}, 3_GiB);
}

TEST_F(InFolder, ALeaseWithAnyBitChangedIsRefused) {
  const auto lease = LeaseFile::open(folder / "lease");
  wire::LeaseT record;
  append(record.devices, "GPU-1", 3_GiB);
  ASSERT_TRUE(lease->write(record));
  const UniqueFd file{open((folder / "lease").c_str(), O_RDWR | O_CLOEXEC)};
  uint8_t byte = 0;
  for (off_t offset = 0; pread(file.get(), &byte, 1, offset) == 1; ++offset) {
    for (int bit = 0; bit < 8; ++bit) {
      const uint8_t changed = byte ^ (1 << bit);
      ASSERT_EQ(pwrite(file.get(), &changed, 1, offset), 1);
      ASSERT_EQ(lease->read().status(), Status::protocol) << "offset " << offset;
    }
    ASSERT_EQ(pwrite(file.get(), &byte, 1, offset), 1);
  }
  EXPECT_TRUE(lease->read());
}

// ---- Job options

TEST(JobOptions, AreReadHoweverTheyAreTypedAndSurviveTheWire) {
  JobOptions typed;
  for (const auto& [key, value] : {std::pair{" Limit", "8 GiB\r"},
                                   {"guarantee", "25%"},
                                   {"priority", "-3"},
                                   {"PEAK", "Auto"},
                                   {"wait", "2min"},
                                   {"commit", "EAGER"}}) {
    ASSERT_TRUE(typed.set(key, value)) << key;
  }
  JobOptions options;
  ASSERT_TRUE(options.set_all(typed.to_wire()));
  EXPECT_EQ(options.limit->of(80_GiB), 8_GiB);
  EXPECT_EQ(options.guarantee.of(80_GiB), 20_GiB);
  EXPECT_EQ(options.priority, -3);
  EXPECT_TRUE(options.takes_turns());
  EXPECT_EQ(options.wait, 2min);
  EXPECT_EQ(options.commit, Commit::eager);

  for (const char* key : {"limit", "guarantee", "peak"}) ASSERT_TRUE(options.set(key, "None"));
  EXPECT_FALSE(options.limit || options.guarantee || options.takes_turns());
}

TEST(JobOptions, ChangeNotAtAllWhenOneIsBad) {
  for (const auto& [key, value] : {std::pair{"limit", "auto"},
                                   {"priority", "1001"},
                                   {"wait", "x"},
                                   {"commit", "now"},
                                   {"colour", "red"}}) {
    JobOptions::List list;
    append(list) = {.key = "guarantee", .value = "1g"};
    append(list) = {.key = key, .value = value};
    JobOptions options;
    const auto outcome = options.set_all(list);
    ASSERT_EQ(outcome.status(), Status::invalid_argument) << key;
    EXPECT_NE(outcome.error().message.find(key), std::string::npos);
    EXPECT_TRUE(options.given().empty() && !options.guarantee);
  }
}

TEST(JobOptions, NameTheVariableThatIsBad) {
  setenv("VRAMPOOL_LIMIT", "lots", 1);
  const auto options = JobOptions::from_environment();
  unsetenv("VRAMPOOL_LIMIT");
  ASSERT_FALSE(options);
  EXPECT_NE(options.error().message.find("VRAMPOOL_LIMIT"), std::string::npos);
}

// ---- The stats page

TEST(StatsPage, CannotBeResizedAndIsNotAnyOtherFile) {
  EXPECT_EQ(ftruncate(StatsPage::create()->get(), 0), -1);
  EXPECT_EQ(StatsPage::map(UniqueFd{memfd_create("other", 0)}).status(), Status::protocol);
  EXPECT_EQ(StatsPage::map(UniqueFd{}).status(), Status::protocol);
}

TEST(StatsPage, NeverShowsHalfOfAnUpdate) {
  const auto fd = StatsPage::create();
  const auto client = StatsPage::map(*fd);
  const auto daemon = StatsPage::map(*fd);
  constexpr uint64_t updates = 300'000;
  const std::jthread writer{[&] {
    for (uint64_t n = 1; n <= updates; ++n) {
      client->slot(3).publish({Bytes{4 * n}, Bytes{n}, Bytes{n}, Bytes{n}}, Bytes{n}, n);
    }
  }};
  for (uint64_t n = 0; n < updates;) {
    const auto sample = daemon->slot(3).read();
    if (!sample) continue;
    n = sample->allocations;
    ASSERT_EQ(sample->usage, (Usage{Bytes{4 * n}, Bytes{n}, Bytes{n}, Bytes{n}}));
  }
  EXPECT_EQ(daemon->slot(2).read()->usage, Usage{});
}

TEST(StatsPage, GivesUpOnAWriterThatDiedMidway) {
  const auto page = StatsPage::map(*StatsPage::create());
  reinterpret_cast<std::atomic<uint64_t>&>(page->slot(0)) = 1;
  EXPECT_FALSE(page->slot(0).read());
}

}  // namespace
}  // namespace vrampool
