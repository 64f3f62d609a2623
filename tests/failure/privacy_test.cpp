// A command line is for its user and the administrators.
#include <sys/stat.h>

#include "tests/failure/raw_client.hpp"

namespace vrampool::test {
namespace {

namespace fs = std::filesystem;

constexpr uid_t owner = 65534;
constexpr uid_t stranger = 54321;
const Words secrets{"hf_secret", "pod-7"};

std::string document(const Daemon& daemon, uid_t viewer, Message request) {
  const Message reply = RawClient{daemon, viewer}.call(std::move(request));
  std::string json(1 << 16, '\0');
  json.resize(std::max<ssize_t>(pread(reply.fds.at(0).get(), json.data(), json.size(), 0), 0));
  return json;
}

// `process` points into the document.
void expect_private(const Daemon& daemon, const std::function<Message()>& request,
                    const std::string& process) {
  for (const uid_t viewer : {owner, uid_t{0}}) {
    EXPECT_TRUE(mentions(document(daemon, viewer, request()), secrets));
  }
  const std::string json = document(daemon, stranger, request());
  for (const std::string& secret : secrets) EXPECT_FALSE(mentions(json, {secret}));
  EXPECT_EQ(json_text(json, process + "/command"), "");
  EXPECT_EQ(json_text(json, process + "/origin"), "");
}

void expect_private_failure(const Daemon& daemon) {
  expect_private(
      daemon, [] { return wire::GetFailuresT{}; }, "/failures/0");
  struct stat file {};
  ASSERT_EQ(stat((daemon.socket() + ".state/failures.jsonl").c_str(), &file), 0);
  EXPECT_EQ(file.st_mode & 077, 0);
}

using Privacy = PoolTest;

TEST_F(Privacy, OthersSeeNoCommandLineWhileTheJobRunsNorAfterItOrARestart) {
  NEEDS_ROOT();
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "4m"});
  std::optional<RawClient> client{std::in_place, daemon, owner};
  wire::JoinT join = client->joining("");
  // As a process that has set its own title.
  join.program = join.command = "train --hf-token hf_secret";
  join.origin = "container pod-7";
  client->lease = std::move(client->call(std::move(join)).fds.at(0));
  client->lock();
  client->open_segment();
  EXPECT_TRUE(answers(client->ask(client->growing(3)), Status::out_of_memory));

  for (const bool restarted : {false, true}) {
    if (restarted) daemon.restart();
    expect_private(
        daemon, [] { return wire::GetStatusT{}; }, "/jobs/0/clients/0");
    expect_private_failure(daemon);
    EXPECT_FALSE(mentions(daemon.metrics() + daemon.process().err(), {"hf_secret"}));
  }
  client.reset();
  ASSERT_EVENTUALLY(daemon.status().jobs.empty());
  expect_private_failure(daemon);
  expect_private(
      daemon, [] { return wire::GetHistoryT{.last = 1}; }, "/jobs/0");
}

TEST_F(Privacy, NorWhileItQueuesForGpus) {
  NEEDS_ROOT();
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "4m"});
  const TestClient holder{daemon, {{"guarantee", "4m"}}};
  wire::PlaceT place;
  place.gpus = 1;
  place.join = std::make_unique<wire::JoinT>();
  place.join->program = place.join->command = "train --hf-token hf_secret";
  place.join->origin = "container pod-7";
  const Socket run = daemon.connect(owner);
  value_of(run.send(std::move(place), patience));
  ASSERT_EVENTUALLY(daemon.status().queue.size() == 1);
  expect_private(
      daemon, [] { return wire::GetStatusT{}; }, "/queue/0");
}

TEST_F(Privacy, AFailureLogThatAllCouldReadIsClosedAndGoesByUid) {
  NEEDS_ROOT();
  Daemon& daemon = start({.backend = BackendKind::host});
  const std::string record =
      R"({"cause":"limit","command":"train hf_secret","job":"a","message":"Out of memory",)"
      R"("origin":"pod-7","pid":1,"time":1,"uid":65534,"user":"54321","uuid":"host","version":1})"
      "\n";
  // A damaged line has the file written anew.
  for (const std::string& content : {record, record + "damaged\n"}) {
    daemon.stop();
    fs::permissions(daemon.folder().write("pool.sock.state/failures.jsonl", content),
                    fs::perms{0644});
    daemon.start();
    expect_private_failure(daemon);
  }
}

TEST_F(Privacy, AJobIsNamedAfterItsScriptAndNothingAroundIt) {
  Daemon& daemon = start({.backend = BackendKind::host});
  const auto name_with = [&](const Words& arguments) {
    return daemon.cli(Words{"run", "--", "sh", "-c", "echo $VRAMPOOL_JOB"} + arguments).out;
  };
  EXPECT_EQ(name_with({"HF_TOKEN=hf_secret python train.py"}), "train-1\n");
  EXPECT_EQ(name_with({"--token", "hf_secret"}), "sh-2\n");
}

}  // namespace
}  // namespace vrampool::test
