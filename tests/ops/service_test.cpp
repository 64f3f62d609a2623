// What the daemon and systemd say to each other, with the test in systemd's place.
// tests/guest has the real one.
#include <fcntl.h>
#include <poll.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

class NotifySocket {
 public:
  NotifySocket() : fd_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
    sockaddr_un address{.sun_family = AF_UNIX};
    (folder_ / "notify").copy(address.sun_path, sizeof address.sun_path - 1);
    if (bind(fd_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
      throw std::runtime_error("Cannot bind the notify socket");
    }
  }

  Words environment() const {
    return {"NOTIFY_SOCKET=" + folder_ / "notify", "WATCHDOG_USEC=4000000"};
  }

  // All that has come since the last call.
  std::string take() const {
    std::string messages;
    std::array<char, 256> buffer{};
    for (ssize_t size = 0; (size = read(fd_.get(), buffer.data(), buffer.size())) > 0;) {
      messages.append(buffer.data(), size) += '\n';
    }
    return messages;
  }

  bool hears(std::string_view message) const {
    return wait_until([&] { return take().find(message) != std::string::npos; });
  }

 private:
  TempFolder folder_;
  UniqueFd fd_;
};

// The daemon, after some lines of bash that play systemd's part.
Process start_after(const std::string& setup, const TempFolder& folder, const Words& environment) {
  return Process{{"bash", "-c", setup + R"(; exec "$@")", "-", program("vrampoold"), "--backend",
                  "host", "--metrics-listen", "off", "--config", folder / "config.toml",
                  "--state-dir", folder / "state"},
                 environment};
}

TEST(Service, ServesAClientThatWaitedOnSystemdsSocketAndLeavesTheSocketThere) {
  const TempFolder folder;
  folder.write("config.toml", read_file(SOURCE_DIR "/systemd/vrampoold.toml"));
  const UniqueFd listener = value_of(Socket::listen(folder / "pool.sock"));
  const Words socket{"VRAMPOOL_SOCKET=" + folder / "pool.sock"};
  const Socket early = value_of(Socket::connect(folder / "pool.sock"));
  const NotifySocket systemd;

  fcntl(listener.get(), F_SETFD, 0);
  Process daemon =
      start_after(text("exec 3<&{}; export LISTEN_PID=$$ LISTEN_FDS=1", listener.get()), folder,
                  systemd.environment() + socket);
  ASSERT_TRUE(systemd.hears("READY=1")) << daemon.err();
  EXPECT_EQ(value_of(early.greet()).backend, "host");

  daemon.signal(SIGTERM);
  EXPECT_TRUE(systemd.hears("STOPPING=1"));
  EXPECT_TRUE(exits(daemon.wait(), 0));
  EXPECT_TRUE(Socket::connect(folder / "pool.sock"));
}

TEST(Service, AJobThatWaitsForNoMemoryStillWaitsForTheDaemonThatSystemdWillStart) {
  const TempFolder folder;
  folder.write("config.toml", "wait = '0s'\n");
  const UniqueFd listener = value_of(Socket::listen(folder / "pool.sock"));
  fcntl(listener.get(), F_SETFD, 0);
  const auto start = [&] {
    return start_after(text("exec 3<&{}; export LISTEN_PID=$$ LISTEN_FDS=1", listener.get()),
                       folder, {});
  };
  Process first = start();
  TestClient client{Words{"VRAMPOOL_SOCKET=" + folder / "pool.sock"}};
  client.must("connect");
  first.kill();
  client.start_malloc(8_MiB);
  pollfd knocking{listener.get(), POLLIN};
  ASSERT_EVENTUALLY(poll(&knocking, 1, 0) == 1);
  const Process second = start();
  EXPECT_TRUE(answers(client.receive(), Status::ok));
}

TEST(Service, ABadConfigFailsOneStartAndTheNextTurnsClientsAwayUntilItIsMended) {
  const TempFolder folder;
  folder.write("config.toml", "secret = = 3\n");
  std::filesystem::create_directory(folder / "state");
  const UniqueFd listener = value_of(Socket::listen(folder / "pool.sock"));
  fcntl(listener.get(), F_SETFD, 0);
  const NotifySocket systemd;
  const auto start = [&] {
    return start_after(text("exec 3<&{}; export LISTEN_PID=$$ LISTEN_FDS=1", listener.get()),
                       folder, systemd.environment());
  };
  TestClient client{Words{"VRAMPOOL_SOCKET=" + folder / "pool.sock"}};

  // Each restart by an administrator fails anew.
  for (const int signal : {SIGTERM, SIGHUP}) {
    EXPECT_TRUE(exits(start().wait(), 1, {"config.toml"}));
    Process standby = start();
    ASSERT_TRUE(systemd.hears("READY=1\nSTATUS=Not serving")) << standby.err();
    const Answer refusal = client.ask("connect");
    EXPECT_TRUE(answers(refusal, Status::no_daemon, {"its config", "systemctl status"}));
    EXPECT_FALSE(mentions(refusal.text, {"secret"}));
    standby.signal(signal);
    EXPECT_TRUE(exits(standby.wait(), 1, {"config.toml"}));
  }
  folder.write("config.toml", "");
  const Process daemon = start();
  EXPECT_TRUE(answers(client.ask("connect"), Status::ok));
}

TEST(Service, ACheckTriesTheConfigOrTheDriverTooAndServesNobody) {
  const TempFolder folder;
  const auto check = [&](const char* config, const char* what) {
    folder.write("config.toml", config);
    return Process{{program("vrampoold"), "--config", folder / "config.toml", "--check", what},
                   {"CUDA_VISIBLE_DEVICES=-1"}}
        .wait();
  };
  EXPECT_TRUE(exits(check("backend = = 3", "config"), 1, {"config.toml"}));
  EXPECT_TRUE(exits(check("backend = 'cuda'", "config"), 0));
  EXPECT_TRUE(exits(check("backend = 'cuda'", "all"), 1));
  EXPECT_TRUE(exits(check("backend = 'host'", "all"), 0));
}

TEST(Service, EverySettingThatTheDefaultConfigShowsIsValid) {
  const TempFolder folder;
  const NotifySocket systemd;
  Process daemon =
      start_after(text(R"(sed -E 's/^# ([a-z_]+ = |\[)/\1/; s/"sudo"/"root"/' '{}' | tee '{}')",
                       SOURCE_DIR "/systemd/vrampoold.toml", folder / "config.toml"),
                  folder, systemd.environment());
  EXPECT_TRUE(systemd.hears("READY=1")) << daemon.err();
  EXPECT_TRUE(mentions(daemon.out(), {"\nidle_timeout = ", "\n[each_user]"}));
}

TEST(Service, ReloadsOnSighupKeepsItsPolicyAfterABadFileAndLogsWithPriorities) {
  const TempFolder folder;
  folder.write("config.toml", "capacity = '256m'\n");
  const Words socket{"VRAMPOOL_SOCKET=" + folder / "pool.sock"};
  Process daemon =
      start_after("export JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2)", folder, socket);
  ASSERT_TRUE(daemon.prints("<6>Serving"));
  TestClient client{socket};
  client.must("connect");
  client.churn(128_MiB);
  client.must("trim 0");

  folder.write("config.toml", "capacity = '256m'\n[each_user]\nlimit = '64m'\n");
  daemon.signal(SIGHUP);
  ASSERT_TRUE(daemon.prints("<6>Reloaded"));
  EXPECT_TRUE(answers(client.try_malloc(128_MiB), Status::out_of_memory, {"64.0 MiB"}));
  EXPECT_TRUE(daemon.prints("\n<4>"));

  folder.write("config.toml", "capacity = '256m'\n[each_user]\nlimit = = 3\n");
  daemon.signal(SIGHUP);
  ASSERT_TRUE(daemon.prints("<3>Keeping the old"));
  EXPECT_TRUE(answers(client.try_malloc(128_MiB), Status::out_of_memory, {"64.0 MiB"}));
  client.malloc(32_MiB);
}

using Watchdog = PoolTest;

TEST_F(Watchdog, PingsAndScrapesStopWhenOnlyTheLoopIsStuck) {
  const NotifySocket systemd;
  Daemon& daemon = start({.backend = BackendKind::host, .environment = systemd.environment()});
  const std::string address = daemon.status().metrics_address;
  ASSERT_TRUE(systemd.hears("WATCHDOG=1"));

  // Unlike SIGSTOP, this stops one thread: the first, which runs the loop.
  const pid_t loop = daemon.process().pid();
  if (ptrace(PTRACE_SEIZE, loop, 0, 0) != 0) GTEST_SKIP() << "This system does not allow ptrace";
  ptrace(PTRACE_INTERRUPT, loop, 0, 0);
  waitpid(loop, nullptr, 0);
  systemd.take();
  // The scrape waits for the loop for longer than the time between two pings.
  const Outcome scrape = Process{{"curl", "-sSf", "--noproxy", "*", address + "/metrics"}}.wait();
  EXPECT_TRUE(mentions(scrape.err, {"503"}));
  EXPECT_EQ(systemd.take(), "");

  ptrace(PTRACE_DETACH, loop, 0, 0);
  EXPECT_TRUE(systemd.hears("WATCHDOG=1"));
}

}  // namespace
}  // namespace vrampool::test
