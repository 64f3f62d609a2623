// What the administrator decides: the GPUs, the headroom, users' caps, and who may change a job.
#include <pwd.h>

#include "ipc/job_options.hpp"
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

constexpr uid_t owner = 65534;
constexpr uid_t stranger = 54321;

using Administration = PoolTest;

DaemonOptions on_host(const std::string& config) {
  return {.backend = BackendKind::host, .capacity = "64m", .config = "wait = '0s'\n" + config};
}

TestClient::Options as(uid_t user, TestClient::Options options = {}) {
  options["user"] = std::to_string(user);
  return options;
}

std::string name_of(uid_t user) {
  const passwd* entry = getpwuid(user);
  return entry != nullptr ? entry->pw_name : std::to_string(user);
}

Answer answer_to(const Socket& connection, Message request) {
  const auto done = value_of(connection.call(std::move(request))).expect<wire::DoneT>();
  return {done.status(), done ? "" : done.error().message};
}

Message set_job(const std::string& user, const std::string& key, const std::string& value) {
  wire::SetJobT request;
  request.job = "a";
  request.user = user;
  append(request.options) = {.key = key, .value = value};
  return request;
}

TEST_F(Administration, ChoosesTheGpusOfThePool) {
  NEEDS_SIMULATION("promise the order of four GPUs");
  Daemon& daemon = start();
  daemon.write_config(text("devices = [1, '{}']", daemon.machine().uuid(3)));
  daemon.restart();
  ASSERT_EQ(daemon.status().devices.size(), 2);
  EXPECT_EQ(daemon.device(0).uuid, daemon.machine().uuid(1));

  TestClient client{daemon};
  client.malloc(4_MiB, 3);
  const Answer outside = client.try_malloc(4_MiB, 0);
  EXPECT_NE(outside.status, Status::ok);
  EXPECT_TRUE(mentions(outside.text, {daemon.machine().uuid(0), "pool"}));
}

TEST_F(Administration, KeepsAHeadroomBesideWhatOutsidersUse) {
  NEEDS_SIMULATION("take memory outside the pool");
  Daemon& daemon = start({.capacity = "",
                          .config = "headroom = '64m'\nwait = '0s'",
                          .machine = {.gpus = 1, .memory_per_gpu = 256 * sim::mib}});
  EXPECT_EQ(daemon.device().capacity, 192_MiB);
  daemon.machine().set_outside_bytes(0, 100 * sim::mib);
  ASSERT_EVENTUALLY(daemon.device().capacity == 92_MiB);

  TestClient client{daemon};
  client.malloc(92_MiB);
  EXPECT_TRUE(answers(client.try_malloc(2_MiB), Status::out_of_memory, {"100.0 MiB"}));
  daemon.machine().set_outside_bytes(0, 0);
  ASSERT_EVENTUALLY(daemon.device().capacity == 192_MiB);
  client.malloc(100_MiB);
}

TEST_F(Administration, CapsTheBytesOfAllOfAUsersJobsTogether) {
  NEEDS_ROOT();
  Daemon& daemon =
      start(on_host(text("[each_user]\nlimit = '16m'\n[users.{}]\nlimit = '50%'", name_of(owner))));
  TestClient first{daemon, as(owner)};
  TestClient second{daemon, as(owner)};
  const Address block = first.malloc(24_MiB);
  EXPECT_TRUE(answers(second.try_malloc(10_MiB), Status::out_of_memory, {"32.0 MiB"}));
  EXPECT_EQ(daemon.failures().at(0).cause, "user_cap");
  first.free(block);
  second.malloc(32_MiB);

  TestClient other{daemon, as(stranger)};
  other.malloc(16_MiB);
  EXPECT_TRUE(answers(other.try_malloc(2_MiB), Status::out_of_memory, {"16.0 MiB"}));
}

TEST_F(Administration, CapsGuaranteesAndPriorities) {
  NEEDS_ROOT();
  Daemon& daemon = start(on_host("[each_user]\nguarantee = '16m'\npriority = 2"));
  const auto connect = [&](const std::string& variable) {
    TestClient client{daemon.environment() + Words{variable}};
    client.must(text("become {}", owner));
    return client.ask("connect");
  };
  EXPECT_TRUE(answers(connect("VRAMPOOL_GUARANTEE=18m"), Status::denied, {"16.0 MiB"}));
  EXPECT_TRUE(answers(connect("VRAMPOOL_PRIORITY=3"), Status::denied, {"priority", "2"}));

  const TestClient job{daemon, as(owner, {{"job", "a"}, {"guarantee", "12m"}, {"priority", "2"}})};
  EXPECT_NE(connect("VRAMPOOL_GUARANTEE=6m").status, Status::ok);
  EXPECT_TRUE(answers(connect("VRAMPOOL_GUARANTEE=4m"), Status::ok));
  EXPECT_TRUE(
      answers(answer_to(daemon.connect(owner), set_job("", "priority", "3")), Status::denied));
  EXPECT_EQ(daemon.job("a").priority, 2);
}

TEST_F(Administration, LetsOnlyTheOwnerOrAnAdministratorChangeAJob) {
  NEEDS_ROOT();
  Daemon& daemon = start(on_host(""));
  TestClient job{daemon, as(owner, {{"job", "a"}})};
  job.churn(8_MiB);
  const std::string user = daemon.job("a").user;

  const Socket strangers = daemon.connect(stranger);
  EXPECT_TRUE(answers(answer_to(strangers, set_job(user, "limit", "2m")), Status::denied));
  EXPECT_NE(answer_to(strangers, set_job("", "limit", "2m")).status, Status::ok);
  EXPECT_TRUE(answers(answer_to(strangers, wire::TrimT{.job = "a", .user = user}), Status::denied));
  EXPECT_TRUE(daemon.job("a").options.empty());

  EXPECT_TRUE(answers(answer_to(daemon.connect(owner), set_job("", "limit", "16m")), Status::ok));
  EXPECT_TRUE(exits(daemon.cli({"set", "a", "--user", user, "--limit", "32m"}), 0));
  EXPECT_EQ(daemon.job("a").options["limit"], "32m");
  EXPECT_TRUE(exits(daemon.cli({"trim", "a", "--user", user}), 0));
  ASSERT_EVENTUALLY(!daemon.held());
}

TEST_F(Administration, KeepsTwoUsersJobsOfOneNameApart) {
  NEEDS_ROOT();
  Daemon& daemon = start(on_host(""));
  const TestClient limited{daemon, as(owner, {{"job", "a"}, {"limit", "2m"}})};
  TestClient namesake{daemon, as(stranger, {{"job", "a"}})};
  namesake.malloc(32_MiB);
  EXPECT_EQ(daemon.status().jobs.size(), 2);
}

TEST_F(Administration, ReloadsPolicyOnSighupAndKeepsTheOldIfTheNewIsBad) {
  NEEDS_ROOT();
  Daemon& daemon = start(on_host("[each_user]\nlimit = '8m'"));
  TestClient client{daemon, as(owner)};
  client.malloc(8_MiB);

  daemon.write_config("[each_user]\nlimit = 'plenty'");
  daemon.process().signal(SIGHUP);
  ASSERT_TRUE(daemon.process().prints("plenty"));
  EXPECT_TRUE(answers(client.try_malloc(8_MiB), Status::out_of_memory));

  daemon.write_config("[each_user]\nlimit = '16m'");
  daemon.process().signal(SIGHUP);
  ASSERT_EVENTUALLY(client.try_malloc(8_MiB).status == Status::ok);
  client.quit();
}

TEST_F(Administration, KeepsTheOrderOfQueuedGuaranteesOverAReload) {
  NEEDS_ROOT();
  Daemon& daemon = start(on_host("[users.root]\nlimit = '48m'"));
  TestClient holder{daemon, as(owner, {{"guarantee", "40m"}})};
  const auto first = daemon.start_cli({"run", "--job", "first", "--guarantee", "40m", "--", "cat"});
  ASSERT_TRUE(first->prints("Queued"));
  TestClient second{daemon.environment() +
                    Words{"VRAMPOOL_JOB=second", "VRAMPOOL_GUARANTEE=40m", "VRAMPOOL_WAIT=1h"}};
  second.must(text("become {}", stranger));
  second.send("connect");
  ASSERT_EVENTUALLY(daemon.job("second").state.name == "admitting");

  daemon.write_config("[users.root]\nlimit = '56m'");
  daemon.process().signal(SIGHUP);
  ASSERT_TRUE(daemon.process().prints("Reloaded"));
  holder.quit();
  ASSERT_TRUE(first->prints("Admitted"));
  EXPECT_EQ(daemon.job("second").state.name, "admitting");
}

}  // namespace
}  // namespace vrampool::test
