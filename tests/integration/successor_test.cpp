// Calls that are waiting when the daemon goes, and that the next daemon answers.
#include <poll.h>
#include <sys/socket.h>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

using Successor = PoolTest;

// In the place of a daemon that is down, as one that ends at the Hello or at the request after it.
class DyingDaemon {
 public:
  explicit DyingDaemon(const Daemon& daemon)
      : listener_(value_of(Socket::listen(daemon.socket()))) {}

  void end_at(bool hello) {
    pollfd waiting{listener_.get(), POLLIN};
    ASSERT_EVENTUALLY(poll(&waiting, 1, 0) == 1);
    const Socket client{UniqueFd{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}};
    listener_.reset();
    wire::WelcomeT body;
    body.version = wire_version;
    body.backend = "host";
    Message welcome{std::move(body)};
    welcome.request = value_of(client.receive(patience)).request;
    if (hello) return;
    value_of(client.send(welcome, patience));
    value_of(client.receive(patience));
  }

 private:
  UniqueFd listener_;
};

TEST_F(Successor, AdmitsAClientThatWasQueuedForItsGuarantee) {
  Daemon& daemon = start({.capacity = "64m"});
  TestClient holder{daemon, {{"guarantee", "48m"}}};
  TestClient queued{daemon.environment() + Words{"VRAMPOOL_JOB=queued", "VRAMPOOL_GUARANTEE=32m"}};
  queued.send("connect");
  for (const int signal : {SIGTERM, SIGKILL}) {
    ASSERT_TRUE(daemon.job_becomes("queued", "admitting"));
    daemon.process().signal(signal);
    daemon.process().wait();
    daemon.start();
  }
  ASSERT_TRUE(daemon.job_becomes("queued", "admitting"));
  holder.quit();
  EXPECT_TRUE(answers(queued.receive(), Status::ok));
  EXPECT_EQ(daemon.job("queued").devices.at(0).guarantee, 32_MiB);
  queued.quit();
}

TEST_F(Successor, AdmitsAClientThatWasCutOffWhileItConnected) {
  Daemon& daemon = start({.backend = BackendKind::host});
  for (const bool hello : {true, false}) {
    daemon.kill();
    DyingDaemon dying{daemon};
    TestClient client{daemon.environment()};
    client.send("connect");
    dying.end_at(hello);
    daemon.start();
    ASSERT_TRUE(answers(client.receive(), Status::ok));
    client.quit();
  }
}

TEST_F(Successor, AnswersACommandThatWasCutOff) {
  Daemon& daemon = start({.backend = BackendKind::host});
  TestClient client{daemon, {{"job", "a"}}};
  client.process().freeze();
  for (const bool hello : {true, false}) {
    for (const Words& words : {Words{"set", "a", "--limit", "16m"}, {"trim"}, {"status"}}) {
      daemon.kill();
      DyingDaemon dying{daemon};
      const auto command = daemon.start_cli(words);
      dying.end_at(hello);
      daemon.start();
      EXPECT_TRUE(exits(command->wait(), 0));
    }
  }
  client.process().signal(SIGCONT);
  EXPECT_TRUE(answers(client.try_malloc(32_MiB), Status::out_of_memory, {"limit"}));
}

}  // namespace
}  // namespace vrampool::test
