#include "libclient/residency/host.hpp"

#include <fstream>

#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

namespace fs = std::filesystem;

// A machine of 100 GiB, of which 50 are available.
class Host : public testing::Test {
 protected:
  void SetUp() override {
    put("proc/meminfo",
        text("MemTotal: {} kB\nMemFree: 1 kB\nMemAvailable: {} kB\n", 100 << 20, 50 << 20));
  }
  void put(const std::string& path, const std::string& content) const {
    fs::create_directories((root / path).parent_path());
    std::ofstream{root / path} << content;
  }
  void put(const std::string& path, Bytes size) const { put(path, text("{}\n", size.count())); }
  testing::AssertionResult has_room_for_just(Bytes size, const std::string& cause) const {
    if (const auto enough = check_host_room(size, root); !enough) {
      return testing::AssertionFailure() << enough.error().message;
    }
    const auto more = check_host_room(size + 1_MiB, root);
    return more ? testing::AssertionFailure() << "It has more"
                : mentions(more.error().message, {cause});
  }

  TempFolder folder;
  const fs::path root = folder / "";
};

TEST_F(Host, TheMachineKeepsAReserve) { EXPECT_TRUE(has_room_for_just(46_GiB, "the machine")); }

TEST_F(Host, TheTightestCgroupOnTheWayUpCountsLessItsPageCache) {
  put("proc/self/cgroup", "0::/slurm/job/step\n");
  put("sys/fs/cgroup/slurm/job/step/memory.max", "max\n");
  put("sys/fs/cgroup/slurm/job/memory.max", 20_GiB);
  put("sys/fs/cgroup/slurm/job/memory.current", 12_GiB);
  put("sys/fs/cgroup/slurm/job/memory.stat", text("anon 7\ninactive_file {}\n", (2_GiB).count()));
  EXPECT_TRUE(has_room_for_just(9_GiB, "cgroup"));
  put("sys/fs/cgroup/slurm/memory.high", 5_GiB);
  EXPECT_TRUE(has_room_for_just(4864_MiB, "cgroup"));
}

TEST_F(Host, AContainerOnTheFirstVersionSeesItsCgroupAsTheTop) {
  put("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", 20_GiB);
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", 4_GiB);
  EXPECT_TRUE(has_room_for_just(15_GiB, "cgroup"));
}

TEST_F(Host, ADeviceThatReachesGpuMemoryIsInTheWay) {
  EXPECT_FALSE(check_open_devices(root));
  fs::create_directories(root / "proc/self/fd");
  fs::create_symlink("/dev/nvidia0", root / "proc/self/fd/3");
  EXPECT_TRUE(check_open_devices(root));
  for (const char* device : {"/dev/infiniband/uverbs0", "/dev/gdrdrv", "/dev/nvidia-fs1"}) {
    fs::create_symlink(device, root / "proc/self/fd/4");
    EXPECT_TRUE(mentions(check_open_devices(root).error().message, {device}));
    fs::remove(root / "proc/self/fd/4");
  }
}

}  // namespace
}  // namespace vrampool::test
