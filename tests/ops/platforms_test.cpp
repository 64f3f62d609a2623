// MIG and WSL: what the daemon does there, and what `vrampool doctor` says of it.
#include "tests/gpu/support/driver.hpp"
#include "tests/integration/in_process.hpp"

namespace vrampool::test {
namespace {

const Words no_python{"PATH=/nonexistent"};

class Platform : public InProcessTest {
 protected:
  void SetUp() override { NEEDS_SIMULATION("be another kind of machine"); }
};

using Mig = Platform;

TEST_F(Mig, InstancesArePooledAndMeasuredAsGpus) {
  Daemon& daemon = start({.machine = {.gpus = 2, .mig = true}});
  const std::string second = daemon.machine().uuid(1);
  TestClient client{daemon, {{"CUDA_VISIBLE_DEVICES", second}}};
  client.malloc(64_MiB);
  EXPECT_EQ(daemon.device(1).usage.held, 64_MiB);
  daemon.machine().set_outside_bytes(1, sim::gib);
  ASSERT_EVENTUALLY(daemon.device(1).outside >= 1_GiB);

  const Outcome outcome = daemon.cli({"doctor"}, no_python);
  EXPECT_TRUE(exits(outcome, 0));
  EXPECT_TRUE(mentions(outcome.out, {"note   MIG", second + " is in the pool", "has not run"}));
}

TEST_F(Mig, InstancesAreChosenByTheNameThatNvidiaSmiShows) {
  const sim::Config machine{.gpus = 2, .mig = true};
  const sim::Machine alike{machine};
  Daemon& daemon = start({.config = text("devices = ['{}']", alike.uuid(1)), .machine = machine});
  EXPECT_EQ(daemon.status().devices.size(), 1);
  EXPECT_TRUE(mentions(
      daemon.cli({"doctor"}, no_python).out,
      {alike.uuid(0) + " is not in the pool", alike.uuid(1) + " is in the pool", "driver 570"}));
}

TEST_F(Mig, ModeWithNoInstanceIsNamedAsTheReasonForNoGpu) {
  const sim::Machine machine{{.gpus = 0, .mig = true}};
  const Outcome outcome =
      Process{{program("vrampool"), "doctor"}, machine.environment() + no_python}.wait();
  EXPECT_TRUE(
      mentions(outcome.out, {"FAILED driver", "note   MIG", "no instance", "nvidia-smi mig"}));
}

TEST_F(Platform, OfNeitherKindGetsNoLineAboutThem) {
  const std::string out = start().cli({"doctor"}, no_python).out;
  EXPECT_TRUE(mentions(out, {"ok     grant"}));
  EXPECT_FALSE(mentions(out, {"MIG"}));
  if (!mentions(read_file("/proc/sys/kernel/osrelease"), {"microsoft"})) {
    EXPECT_FALSE(mentions(out, {"WSL"}));
  }
}

using Wsl = Platform;

const Words on_wsl{"LD_PRELOAD=" WSL_KERNEL, "ASAN_OPTIONS=verify_asan_link_order=0"};

TEST_F(Wsl, GetsANoteWhetherOrNotTheDriverStarts) {
  Daemon& daemon = start();
  const Outcome working = daemon.cli({"doctor"}, no_python + on_wsl);
  EXPECT_TRUE(exits(working, 0));
  EXPECT_TRUE(mentions(working.out, {"note   WSL", "has not run", "ok     grant"}));
  const Outcome broken =
      daemon.cli({"doctor"}, no_python + on_wsl + Words{"CUDA_VISIBLE_DEVICES="});
  EXPECT_TRUE(mentions(broken.out, {"FAILED driver", "note   WSL", "/dev/dxg"}));
}

bool is_for_rdma(void* block) {
  CUmemGenericAllocationHandle handle = 0;
  CUmemAllocationProp properties{};
  CHECK_CU(gpu::cu().cuMemRetainAllocationHandle(&handle, block));
  CHECK_CU(gpu::cu().cuMemGetAllocationPropertiesFromHandle(&properties, handle));
  CHECK_CU(gpu::cu().cuMemRelease(handle));
  return properties.allocFlags.gpuDirectRDMACapable != 0;
}

TEST_F(Wsl, ChunksAreNotMadeForRdmaThoughTheDriverOffersIt) {
  join({.environment = on_wsl});
  EXPECT_FALSE(is_for_rdma(allocate(1_MiB)));
}

}  // namespace
}  // namespace vrampool::test
