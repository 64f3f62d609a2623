// `segment put` and `segment get`, when something happens halfway.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <future>

#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

// For this thread and its children, every file system is like NFS in this.
void refuse_nameless_files() {
  std::array<sock_filter, 6> rules{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{rules.size(), rules.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

class Interrupted : public PoolTest {
 protected:
  void SetUp() override { NEEDS_SIMULATION("block a call"); }

  ptrdiff_t files() const {
    return std::distance(std::filesystem::directory_iterator{folder_ / ""}, {});
  }

  Outcome put_across_a_restart(Daemon& daemon) const {
    sim::Gate gate = daemon.machine().block(sim::Call::copy);
    const auto put = daemon.start_cli({"segment", "put", "table", folder_.write("in", "bytes")});
    EXPECT_TRUE(gate.wait_for_callers());
    daemon.restart();
    gate.release();
    return put->wait();
  }

  void end_a_get(Daemon& daemon, int signal) const {
    // The first copy only looks at what kind of segment it is.
    const sim::Gate gate = daemon.machine().block(sim::Call::copy, {.nth = 2});
    const auto get = daemon.start_cli(get_);
    ASSERT_TRUE(gate.wait_for_callers());
    get->signal(signal);
    EXPECT_EQ(get->wait().signal, signal);
    EXPECT_EQ(read_file(folder_ / "out"), "old");
  }

  TempFolder folder_;
  const Words get_{"segment", "get", "table", folder_.write("out", "old")};
};

TEST_F(Interrupted, APutFailsIfItsSegmentWasLostWithTheDaemon) {
  Daemon& daemon = start();
  EXPECT_TRUE(exits(put_across_a_restart(daemon), 1, {"'table' was lost", "again"}));
}

TEST_F(Interrupted, APutCarriesOnThroughARestartUnderSystemd) {
  Daemon& daemon = start({.fd_store = true});
  EXPECT_TRUE(exits(put_across_a_restart(daemon), 0));
  EXPECT_EQ(daemon.cli({"segment", "get", "table", "-"}).out, "bytes");
  EXPECT_TRUE(exits(daemon.cli({"segment", "rm", "table"}), 0));
}

TEST_F(Interrupted, AGetThatIsKilledLeavesNothing) {
  if (!UniqueFd{open((folder_ / "").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600)}) {
    GTEST_SKIP() << "The temporary folder has no O_TMPFILE";
  }
  Daemon& daemon = start();
  TestClient maker{daemon};
  make(maker, "table", 1_KiB, 1);
  end_a_get(daemon, SIGKILL);
  EXPECT_EQ(files(), 1);
}

TEST_F(Interrupted, WhereAFileNeedsANameOnlyAKillLeavesADraftAndThatFailsNoLaterGet) {
  Daemon& daemon = start();
  TestClient maker{daemon};
  make(maker, "table", 1_KiB, 1);
  std::async(std::launch::async, [&] {
    ASSERT_NO_FATAL_FAILURE(refuse_nameless_files());
    end_a_get(daemon, SIGTERM);
    EXPECT_EQ(files(), 1);
    end_a_get(daemon, SIGKILL);
    EXPECT_EQ(files(), 2);

    // As in a container, where the next one has the pid of the last.
    const std::string script = R"(touch "$0/.vrampool-$$.partial" && exec "$@")";
    Process get{Words{"/bin/sh", "-c", script, folder_ / "", program("vrampool")} + get_,
                daemon.environment()};
    EXPECT_TRUE(exits(get.wait(), 0));
  }).get();
  EXPECT_TRUE(read_file(folder_ / "out") == pattern(1, 1_KiB));
  EXPECT_EQ(files(), 3);
}

}  // namespace
}  // namespace vrampool::test
