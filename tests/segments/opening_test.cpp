// Getting or creating, publishing, and growing.
#include <sys/wait.h>

#include <future>
#include <list>

#include "tests/gpu/support/driver.hpp"
#include "tests/gpu/support/kernels.hpp"
#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

using gpu::cu;
using gpu::lasting_stream;

class Opening : public InProcessTest {
 protected:
  Segment claim(const std::string& name, Segment::Options options = {}) const {
    options.emplace_back("create", "true");
    return {client(), name, options};
  }
};

TEST_F(Opening, OfEightThatAskTogetherOneFillsAndAllReadOneCopyAtOneAddress) {
  Daemon& daemon = start();
  std::list<TestClient> ranks;
  for (int rank = 0; rank < 8; ++rank) ranks.emplace_back(daemon);
  for (TestClient& rank : ranks) rank.send("segment open table create=true");
  ASSERT_EVENTUALLY(daemon.segment("table").waiters == 7);
  ASSERT_EVENTUALLY(std::ranges::count_if(ranks, &TestClient::has_answer) == 1);
  TestClient& filler = *std::ranges::find_if(ranks, &TestClient::has_answer);
  EXPECT_EQ(filler.receive().text, "filling");
  EXPECT_EQ(daemon.segment("table").filler_pid, filler.process().pid());
  filler.must("segment fill table 5000001 7");
  EXPECT_EQ(std::ranges::count_if(ranks, &TestClient::has_answer), 0);
  filler.must("segment publish table");

  const std::string address = filler.must("segment address table");
  for (TestClient& rank : ranks) {
    EXPECT_EQ(&rank == &filler ? "ready" : rank.receive().text, "ready");
    EXPECT_EQ(checked_size(rank, "table", 7), 5000001_B);
    EXPECT_EQ(rank.must("segment address table"), address);
  }
  EXPECT_EQ(daemon.device().named, 6_MiB);
  EXPECT_EQ(daemon.segment("table").clients, 8);
}

TEST_F(Opening, WhenTheFillerDiesAnotherTakesOverAndNobodySeesItsBytes) {
  // There is room for one copy only.
  Daemon& daemon = start({.capacity = "12m"});
  TestClient first{daemon};
  TestClient reader{daemon};
  TestClient second{daemon};
  first.must("segment open table create=true");
  first.must("segment fill table 8000000 1");
  reader.send("segment open table");
  ASSERT_EVENTUALLY(daemon.segment("table").waiters == 1);
  second.send("segment open table create=true");
  ASSERT_EVENTUALLY(daemon.segment("table").waiters == 2);

  first.process().kill();
  ASSERT_EQ(second.receive().text, "filling");
  second.must("segment fill table 9000000 2");
  EXPECT_FALSE(reader.has_answer());
  second.must("segment publish table");
  EXPECT_EQ(reader.receive().text, "ready");
  EXPECT_EQ(checked_size(reader, "table", 2), 9000000_B);
}

TEST_F(Opening, AWaitForTheFillerEndsWithItsTimeOrWithSigint) {
  Daemon& daemon = start();
  TestClient filler{daemon, {{"job", "slow"}}};
  TestClient reader{daemon};
  filler.must("segment open table create=true");
  EXPECT_TRUE(answers(reader.ask("segment open table wait=20ms"), Status::not_found,
                      {"'slow'", std::to_string(filler.process().pid()), "20 ms"}));

  reader.must("catch-sigint");
  reader.send("segment open table wait=forever");
  ASSERT_EVENTUALLY(daemon.segment("table").waiters == 1);
  ASSERT_EVENTUALLY((reader.process().signal(SIGINT), reader.has_answer()));
  EXPECT_TRUE(answers(reader.receive(), Status::interrupted));
  ASSERT_EVENTUALLY(daemon.segment("table").waiters == 0);
}

TEST_F(Opening, PublishingWaitsForTheFillersStream) {
  NEEDS_SIMULATION("hold a stream");
  Daemon& daemon = join();
  const Segment table = claim("table");
  table.allocate("uint32", {1024});
  CUstream stream = lasting_stream();
  sim::StreamHold hold{stream};
  CHECK_CU(cu().cuMemsetD32Async(address(table.data()), 5, 1024, stream));

  auto published = std::async(std::launch::async, [&] { table.publish(stream); });
  EXPECT_TRUE(wait_until([&] { return daemon.machine().calls(sim::Call::event_query) > 3; }));
  EXPECT_EQ(daemon.segment("table").state.name, "filling");
  hold.release();
  published.get();
  EXPECT_EQ(daemon.segment("table").state.name, "published");
}

TEST_F(Opening, AKernelReadsWhatAnotherProcessPublishedAndAHostTailToo) {
  Daemon& daemon = join();
  std::vector<uint32_t> words((8_MiB).count() / 4);
  for (uint32_t i = 0; i < words.size(); ++i) words[i] = gpu::pattern_word(i, 3);
  const std::string file =
      daemon.folder().write("words", {reinterpret_cast<char*>(words.data()), words.size() * 4});
  ASSERT_TRUE(exits(daemon.cli({"segment", "put", "table", file, "--host-after", "4m"}), 0));
  const Segment table{client(), "table"};
  Segment::remove(client(), "table");
  lasting_stream();
  EXPECT_EQ(gpu::count_words_off_pattern(address(table.data()), words.size() * 4, 3), 0);
}

TEST_F(Opening, ReadersPickUpGrowthAndNoPointerMoves) {
  Daemon& daemon = start();
  TestClient owner{daemon};
  TestClient reader{daemon};
  make(owner, "log", 0_B, 4, "max_size=20m");
  EXPECT_TRUE(answers(owner.ask("segment fill log 1 4"), Status::denied, {"for writing"}));
  reader.must("segment open log");
  owner.must("segment close log");
  owner.must("segment open log access=write");
  const std::string address = reader.must("segment address log");

  Bytes size;
  for (const Bytes next : {100_B, 2_MiB, 2_MiB + 1_B, 9_MiB, 20_MiB}) {
    owner.must(text("segment fill log {} 4", next.count()));
    EXPECT_EQ(checked_size(reader, "log", 4), size);
    owner.must("segment publish log");
    EXPECT_EQ(checked_size(reader, "log", 4), size = next);
  }
  EXPECT_EQ(reader.must("segment address log"), address);
  EXPECT_TRUE(answers(owner.ask("segment fill log 20971521 4"), Status::invalid_argument,
                      {"20971520", "max_size"}));
}

TEST_F(Opening, OneWriterGrowsAtATimeAndADeadOneLeavesThePublishedSize) {
  Daemon& daemon = start();
  TestClient first{daemon};
  TestClient second{daemon};
  make(first, "log", 1_MiB, 4, "max_size=20m access=write");
  second.must("segment open log access=write");
  first.must("segment fill log 2000000 4");
  EXPECT_TRUE(answers(second.ask("segment fill log 3000000 4"), Status::denied, {"being filled"}));
  first.must("segment publish log");
  EXPECT_TRUE(
      answers(second.ask("segment fill log 3000000 4"), Status::invalid_argument, {"Refresh"}));

  first.must("segment fill log 9000000 99");
  first.process().kill();
  ASSERT_EVENTUALLY(daemon.segment("log").filler_pid == 0);
  EXPECT_EQ(checked_size(second, "log", 4), 2000000_B);
  second.must("segment fill log 5000000 4");
  second.must("segment publish log");
  EXPECT_EQ(checked_size(second, "log", 4), 5000000_B);
}

TEST_F(Opening, AGrowthThatFailsChangesNothing) {
  Daemon& daemon = join({.capacity = "8m", .config = "wait = '0s'"});
  const Segment log = claim("log", {{"max_size", "1g"}, {"access", "write"}});
  log.allocate("int64", {1, 128});
  log.publish();
  EXPECT_REFUSAL(log.grow(10000), Status::out_of_memory, "'log'");
  EXPECT_REFUSAL(log.grow(0), Status::invalid_argument, "never shrinks");
  EXPECT_REFUSAL(log.grow(UINT64_MAX / 2), Status::invalid_argument, "largest size");
  EXPECT_EQ(log.info().shape[0], 1);
  EXPECT_EQ(log.info().filling, 0);
  EXPECT_EQ(daemon.segment("log").filler_pid, 0);
  log.grow(8192);
  log.publish();
  EXPECT_EQ(daemon.segment("log").size, 8_MiB);
}

TEST_F(Opening, AnotherDtypeOrShapeIsRefusedWithBoth) {
  join();
  const Segment table = claim("table", {{"access", "write"}, {"max_size", "1m"}});
  table.allocate("float32", {10, 4});
  table.publish();
  table.grow(20);
  table.publish();
  const auto get = [&](const char* key, const char* value) {
    Segment{client(), "table", {{key, value}}};
  };
  for (const char* shape : {"20,4", "(10, 4)", "[-1, 4]", "20x4"}) get("shape", shape);
  get("dtype", " Float32 ");
  EXPECT_REFUSAL(get("dtype", "int32"), Status::invalid_argument, "float32 [20, 4]", "int32");
  EXPECT_REFUSAL(get("shape", "15,4"), Status::invalid_argument, "[20, 4]", "[15, 4]");
  EXPECT_REFUSAL(get("shape", "80"), Status::invalid_argument, "[80]");
}

TEST_F(Opening, BadArgumentsAreRefusedWithTheCause) {
  join();
  constexpr Status bad = Status::invalid_argument;
  EXPECT_REFUSAL(Segment(client(), "none"), Status::not_found, "'none'", "segment ls");
  EXPECT_REFUSAL(claim(""), bad, "0 bytes");
  EXPECT_REFUSAL(claim("a\nb"), bad, "a\\x0ab");
  EXPECT_REFUSAL(claim("a", {{"colour", "red"}}), bad, "'colour'", "max_size");
  EXPECT_REFUSAL(claim("a", {{"mode", "999"}}), bad, "octal");
  EXPECT_REFUSAL(claim("a", {{"devices", "0,0"}}), bad, "different");
  EXPECT_REFUSAL(claim("a", {{"device", "15"}}), bad, "no device 15");
  EXPECT_REFUSAL(claim("a", {{"keep", "always"}}), bad, "forever");
  EXPECT_REFUSAL(claim("a", {{"group", "no such group"}}), bad, "no group");

  const Segment table = claim("table", {{"max_size", "1k"}});
  char byte = 0;
  EXPECT_REFUSAL(table.publish(), bad, "Allocate it first");
  EXPECT_REFUSAL(table.allocate("float", {1}), bad, "float32");
  EXPECT_REFUSAL(table.allocate("int8", {1ULL << 32, 1ULL << 32}), bad, "largest size");
  EXPECT_REFUSAL(table.allocate("int8", std::vector<uint64_t>(17, 1)), bad, "16 dimensions");
  EXPECT_REFUSAL(table.allocate("int8", {1025}), bad, "1025", "1024");
  table.allocate("int8", {16});
  EXPECT_REFUSAL(table.allocate("int8", {16}), bad, "only once");
  EXPECT_REFUSAL(table.write(16, &byte, 1), bad, "offset 16");
  EXPECT_REFUSAL(table.read(UINT64_MAX, &byte, 1), bad, "do not fit");
  table.publish();
  EXPECT_REFUSAL(table.publish(), bad, "nothing to publish");
  EXPECT_TRUE(
      refused(vrampool_segment_refresh(nullptr), VRAMPOOL_ERROR_INVALID_ARGUMENT, {"NULL"}));
}

TEST_F(Opening, APublishedSegmentIsMappedReadOnlyUnlessOpenedForWriting) {
  join();
  const Segment filler = claim("table");
  filler.allocate("uint8", {1});
  filler.publish();
  const Segment reader{client(), "table"};
  const Segment writer{client(), "table", {{"access", "write"}}};
  const auto access_of = [](const Segment& segment) {
    unsigned long long flags = 0;
    const CUmemLocation gpu{CU_MEM_LOCATION_TYPE_DEVICE, 0};
    CHECK_CU(cu().cuMemGetAccess(&flags, &gpu, address(segment.data())));
    return flags;
  };
  lasting_stream();
  EXPECT_EQ(access_of(filler), CU_MEM_ACCESS_FLAGS_PROT_READ);
  EXPECT_EQ(access_of(reader), CU_MEM_ACCESS_FLAGS_PROT_READ);
  EXPECT_EQ(access_of(writer), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  EXPECT_REFUSAL(reader.write(0, "x", 1), Status::denied, "read-only");

  // The address is taken by the first opening, which is reported and does no harm.
  EXPECT_EQ(filler.info().common_address, 1);
  EXPECT_EQ(reader.info().common_address, 0);
  writer.write(0, "x", 1);
  char byte = 0;
  reader.read(0, &byte, 1);
  EXPECT_EQ(byte, 'x');
}

TEST_F(Opening, ClosingWaitsForWorkAndIsPutOffDuringACapture) {
  Daemon& daemon = join();
  std::optional<Segment> table = claim("table");
  table->allocate("uint32", {1024});
  CUstream stream = lasting_stream();
  CHECK_CU(cu().cuMemsetD32Async(address(table->data()), 5, 1024, stream));

  check(vrampool_capture_begin(raw(), 0, stream, 0));
  CHECK_CU(cu().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  table.reset();
  CUgraph graph = nullptr;
  CHECK_CU(cu().cuStreamEndCapture(stream, &graph));
  CHECK_CU(cu().cuGraphDestroy(graph));
  EXPECT_EQ(daemon.segment("table").clients, 1);
  check(vrampool_capture_end(raw(), 0, stream));
  ASSERT_EVENTUALLY(daemon.status().segments.empty());
}

TEST_F(Opening, AForkedChildReadsAHostSegmentAndItsCloseDoesNothing) {
  Daemon& daemon = join({.backend = BackendKind::host});
  const Segment table = claim("table");
  table.allocate("uint8", {1});
  char* const byte = static_cast<char*>(table.data());
  *byte = 'x';
  table.publish();
  const pid_t child = fork();
  if (child == 0) {
    const bool is_refused = vrampool_segment_refresh(table.get()) == VRAMPOOL_ERROR_FORKED;
    vrampool_segment_close(table.get());
    _exit(is_refused && *byte == 'x' ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(daemon.segment("table").clients, 1);
}

}  // namespace
}  // namespace vrampool::test
