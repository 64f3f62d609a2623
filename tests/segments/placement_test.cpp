// Stripes, replicas and tails in host memory, byte for byte.
#include "tests/gpu/support/driver.hpp"
#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

using Links = std::vector<std::pair<int, int>>;

bool real_gpus_lack_a_link() {
  int count = 0;
  if (real_driver()) CHECK_CU(gpu::cu().cuDeviceGetCount(&count));
  for (int pair = 0; pair < count * count; ++pair) {
    int linked = 1;
    if (pair / count != pair % count) {
      CHECK_CU(gpu::cu().cuDeviceCanAccessPeer(&linked, pair / count, pair % count));
    }
    if (linked == 0) return true;
  }
  return false;
}

#define NEEDS_LINKS() \
  if (real_gpus_lack_a_link()) GTEST_SKIP() << "It needs peer links between all the GPUs"

class Placement : public PoolTest {
 protected:
  // In MiB, for each GPU.
  static std::vector<uint64_t> named(const Daemon& daemon) {
    std::vector<uint64_t> sizes;
    for (const auto& device : daemon.status().devices) {
      sizes.push_back(device.named.count() >> 20);
    }
    return sizes;
  }

  // From a process of its own on each GPU.
  static void expect_on_every_gpu(Daemon& daemon, uint64_t seed, Bytes size, bool sees_others) {
    const auto devices = daemon.status().devices;
    for (size_t gpu = 0; gpu < devices.size(); ++gpu) {
      TestClient::Options options;
      if (!sees_others) options["CUDA_VISIBLE_DEVICES"] = devices[gpu].uuid;
      TestClient reader{daemon, options};
      reader.must(text("segment open table device={}", sees_others ? gpu : 0));
      EXPECT_EQ(checked_size(reader, "table", seed), size) << "on GPU " << gpu;
    }
  }

  static void expect_replicas_through_growth(Daemon& daemon, const std::string& options) {
    TestClient owner{daemon};
    make(owner, "table", 3_MiB + 5_B, 2,
         "devices=all device=1 placement=replicated max_size=64m access=write " + options);
    expect_on_every_gpu(daemon, 2, 3_MiB + 5_B, /*sees_others=*/false);
    owner.must("segment fill table 23000001 2");
    owner.must("segment publish table");
    expect_on_every_gpu(daemon, 2, 23000001_B, /*sees_others=*/false);
  }
};

TEST_F(Placement, AStripeIsOneRangeThatEveryGpuReads) {
  NEEDS_LINKS();
  Daemon& daemon = start({.capacity = "8m"});
  NEEDS_GPUS(daemon, 2);
  const size_t gpus = daemon.status().devices.size();
  TestClient owner{daemon};
  make(owner, "table", 4_MiB * gpus - 3_B, 1, "devices=all max_size=1g access=write");
  EXPECT_EQ(named(daemon), std::vector<uint64_t>(gpus, 4));
  EXPECT_EQ(daemon.segment("table").placement, "striped");
  expect_on_every_gpu(daemon, 1, 4_MiB * gpus - 3_B, /*sees_others=*/true);

  for (Bytes size = 4_MiB * gpus; size <= 8_MiB * gpus; size += 2_MiB) {
    owner.must(text("segment fill table {} 1", size.count()));
    owner.must("segment publish table");
  }
  EXPECT_EQ(named(daemon), std::vector<uint64_t>(gpus, 8));
  expect_on_every_gpu(daemon, 1, 8_MiB * gpus, /*sees_others=*/true);
}

TEST_F(Placement, AReaderThatNumbersItsGpusOtherwiseGetsTheSameBytes) {
  NEEDS_SIMULATION("be sure of four GPUs");
  Daemon& daemon = start();
  TestClient owner{daemon};
  make(owner, "table", 9_MiB, 1, "devices=1,3");
  EXPECT_EQ(named(daemon), (std::vector<uint64_t>{0, 6, 0, 4}));
  TestClient reader{daemon, {{"CUDA_VISIBLE_DEVICES", "3,2,1"}}};
  reader.must("segment open table device=1");
  EXPECT_EQ(checked_size(reader, "table", 1), 9_MiB);

  TestClient blind{daemon, {{"CUDA_VISIBLE_DEVICES", "1"}}};
  EXPECT_TRUE(answers(blind.ask("segment open table"), Status::unsupported,
                      {daemon.machine().uuid(3), "CUDA_VISIBLE_DEVICES"}));
  ASSERT_EVENTUALLY(daemon.segment("table").clients == 2);
}

TEST_F(Placement, EachReaderOfAReplicatedSegmentGetsTheCopyOnItsOwnGpu) {
  Daemon& daemon = start();
  NEEDS_GPUS(daemon, 2);
  expect_replicas_through_growth(daemon, "keep=forever");
  EXPECT_EQ(named(daemon), std::vector<uint64_t>(daemon.status().devices.size(), 22));
  EXPECT_TRUE(exits(daemon.cli({"segment", "rm", "table"}), 0));
}

TEST_F(Placement, ReplicasNeedNoPeerLinkAndShareOneTail) {
  NEEDS_SIMULATION("cut links");
  Daemon& daemon = start({.machine = {.peer_links = Links{{1, 2}}}});
  expect_replicas_through_growth(daemon, "host_after=20m keep=forever");
  EXPECT_EQ(named(daemon), std::vector<uint64_t>(4, 20));
  EXPECT_EQ(Bytes{daemon.machine().bytes_in_use()}, 20_MiB * 4 + 2_MiB);
  EXPECT_TRUE(exits(daemon.cli({"segment", "rm", "table"}), 0));
}

TEST_F(Placement, TheTailOfATableTooLargeForTheGpusLiesInHostMemory) {
  NEEDS_LINKS();
  Daemon& daemon = start({.capacity = "4m"});
  const size_t gpus = daemon.status().devices.size();
  const Bytes size = 4_MiB * gpus + 7_MiB;
  TestClient owner{daemon};
  make(owner, "table", size, 3, text("devices=all host_after={}m", 4 * gpus));
  EXPECT_EQ(named(daemon), std::vector<uint64_t>(gpus, 4));
  EXPECT_EQ(daemon.segment("table").pinned, 8_MiB);
  expect_on_every_gpu(daemon, 3, size, /*sees_others=*/true);
}

TEST_F(Placement, AMissingLinkOrReplicaIsAClearError) {
  NEEDS_SIMULATION("cut links");
  Daemon& daemon = start({.machine = {.peer_links = Links{{0, 1}}}});
  TestClient owner{daemon};
  owner.must("segment open wide create=true devices=all");
  EXPECT_TRUE(answers(owner.ask("segment fill wide 100 1"), Status::unsupported,
                      {"device 2", "no peer link", "replicated"}));
  make(owner, "pair", 4_MiB, 1, "devices=0,1");
  make(owner, "copies", 1_B, 1, "devices=0,1 placement=replicated");
  TestClient reader{daemon};
  EXPECT_TRUE(answers(reader.ask("segment open pair device=3"), Status::unsupported,
                      {"device 3 has no peer link"}));
  EXPECT_TRUE(answers(reader.ask("segment open copies device=3"), Status::unsupported,
                      {"no replica on device 3"}));
}

TEST_F(Placement, ATailThatCannotBeHadIsAClearErrorAndLeavesNothing) {
  NEEDS_SIMULATION("take HOST_NUMA away");
  Daemon& daemon = start({.config = "pinned_limit = '8m'", .machine = {.host_numa = false}});
  TestClient owner{daemon};
  owner.must("segment open table create=true host_after=2m");
  EXPECT_TRUE(answers(owner.ask("segment fill table 4000000 1"), Status::unsupported,
                      {"HOST_NUMA", "host_after"}));
  owner.must("segment open table create=true host_after=2m");
  EXPECT_TRUE(answers(owner.ask("segment fill table 12000000 1"), Status::out_of_memory,
                      {"10.0 MiB", "pinned_limit"}));
  ASSERT_EVENTUALLY(daemon.machine().bytes_in_use() == 0);
}

TEST_F(Placement, ACreateThatFailsOnTheThirdGpuLeavesNothingOnTheFirstTwo) {
  NEEDS_SIMULATION("fail a call");
  Daemon& daemon = start({.fd_store = true});
  TestClient owner{daemon};
  for (const sim::Call call :
       {sim::Call::create, sim::Call::export_handle, sim::Call::import_handle, sim::Call::map}) {
    sim::Injection fault = daemon.machine().fail(call, CUDA_ERROR_UNKNOWN, {.gpu = 2});
    ASSERT_EQ(owner.must("segment open table create=true devices=all"), "filling");
    EXPECT_TRUE(answers(owner.ask("segment fill table 16000000 1"), Status::driver));
    EXPECT_EQ(fault.hits(), 1);
    ASSERT_EVENTUALLY(daemon.machine().bytes_in_use() == 0 && daemon.status().segments.empty());
    EXPECT_EQ(named(daemon), std::vector<uint64_t>(4, 0));
    EXPECT_EQ(daemon.machine().resources(owner.process().pid()).reservations, 0);
  }
  make(owner, "table", 16_MiB, 1, "devices=all");
}

TEST_F(Placement, ACreateThatFindsTheLastGpuFullLeavesNothingAndSaysWhoHoldsIt) {
  Daemon& daemon = start({.capacity = "8m", .config = "wait = '0s'"});
  const size_t gpus = daemon.status().devices.size();
  TestClient trainer{daemon, {{"job", "trainer"}}};
  trainer.malloc(8_MiB, static_cast<int>(gpus) - 1);
  TestClient owner{daemon};
  owner.must("segment open table create=true devices=all placement=replicated");
  EXPECT_TRUE(answers(owner.ask("segment fill table 100 1"), Status::out_of_memory,
                      {"segment 'table'", "trainer"}));
  EXPECT_EQ(named(daemon), std::vector<uint64_t>(gpus, 0));
}

TEST_F(Placement, APublishThatFailsOnAReplicaCanBeRepeated) {
  NEEDS_SIMULATION("fail a call");
  Daemon& daemon = start();
  TestClient owner{daemon};
  owner.must("segment open table create=true devices=all placement=replicated");
  owner.must("segment fill table 3000000 6");
  daemon.machine().fail(sim::Call::map, CUDA_ERROR_UNKNOWN, {.gpu = 2});
  EXPECT_TRUE(answers(owner.ask("segment publish table"), Status::driver));
  EXPECT_EQ(daemon.segment("table").state.name, "filling");
  owner.must("segment publish table");
  expect_on_every_gpu(daemon, 6, 3000000_B, /*sees_others=*/false);
}

TEST_F(Placement, ThirtyTwoGibibytesTakeThirtyTwoHandles) {
  NEEDS_SIMULATION("hold 32 GiB for nothing");
  Daemon& daemon = start({.capacity = "9g"});
  daemon.enter();
  const Client client;
  const Segment filler{client, "table", {{"create", "true"}, {"devices", "all"}}};
  filler.allocate("uint8", {(32_GiB).count()});
  // Across every border between two chunks.
  for (uint64_t gib = 1; gib < 32; ++gib) filler.write((gib << 30) - 4, &gib, sizeof gib);
  filler.publish();

  const int64_t before = daemon.machine().calls(sim::Call::import_handle);
  const Segment reader{client, "table", {{"device", "3"}}};
  EXPECT_EQ(daemon.machine().calls(sim::Call::import_handle) - before, 32);
  for (uint64_t gib = 1; gib < 32; ++gib) {
    uint64_t found = 0;
    reader.read((gib << 30) - 4, &found, sizeof found);
    EXPECT_EQ(found, gib);
  }
}

}  // namespace
}  // namespace vrampool::test
