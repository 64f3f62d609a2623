// Traces, and `vrampool replay`.
#include <cstring>
#include <random>

#include "cli/commands/verifier.hpp"
#include "cli/formats/trace.hpp"
#include "device/open_backend.hpp"
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

std::string listing(const Trace& trace) {
  std::string lines;
  for (const TraceEvent& event : trace.events) {
    lines += text("{} {} {} {};", static_cast<int>(event.kind), event.slot, event.size.count(),
                  event.stream);
  }
  return lines;
}

TEST(Traces, ReadTheSameHoweverTheyWereSaved) {
  const std::string clean = listing(value_of(parse_trace("a 0 512 0\na 1 9 7\nf 0\ns\n")));
  EXPECT_EQ(clean, "0 0 512 0;0 1 9 1;1 0 512 0;2 0 0 0;");
  for (const char* saved :
       {"\xef\xbb\xbf# x\r\na 0 512 0\r\na 1 9 7\r\nf 0\r\ns\r\n",
        "\n  A\t0\t512  0 \n\n\ta 1 9 7 # why\nF 0\nS",
        "a 18446744073709551615 512 0\ra 5 9 94000\rf 18446744073709551615\rs"}) {
    EXPECT_EQ(listing(value_of(parse_trace(saved))), clean) << saved;
  }
}

TEST(Traces, MayUseAnIdAgainAfterItsFree) {
  const Trace trace = value_of(parse_trace("a 1 10 0\nf 1\na 1 30 0\na 2 5 0\nf 1\na 3 1 0\n"));
  EXPECT_EQ(trace.slots, 2);
  EXPECT_EQ(trace.peak_live, 35_B);
}

TEST(Traces, ABadLineIsRefusedWithItsNumberAndItsCause) {
  const std::vector<std::pair<std::string, std::string>> lines{
      {"x 1", "not an event"},
      {"a 2 512", "STREAM is missing"},
      {"a 2 -512 0", "BYTES is '-512'"},
      {"a 2 1.5 0", "BYTES is '1.5'"},
      {"a 2 18446744073709551616 0", "BYTES is"},
      {"a 2 9223372036854775808 0", "largest size"},
      {"f 1 1", "left over"},
      {"a 1 512 0", "still live from line 3"},
      {"f 0", "freed already"},
      {"f 9", "never allocated"},
      {"\x1b[2J", "\\x1b[2J"},
      {std::string{"a\0 \0", 4}, "UTF-16"}};
  for (const auto& [line, cause] : lines) {
    const auto trace = parse_trace("a 0 1 0\r\n\r\na 1 1 0\nf 0\n" + line + "\ns\n");
    ASSERT_FALSE(trace) << line;
    EXPECT_TRUE(mentions(trace.error().message, {"line 5: ", cause}));
  }
}

TEST(Traces, PastALimitAreRefused) {
  std::string streams;
  for (size_t i = 0; i <= max_trace_streams; ++i) streams += text("a {0} 1 {0}\n", i);
  EXPECT_TRUE(mentions(parse_trace(streams).error().message, {"line 1025", "1024"}));

  const TempFolder folder;
  std::filesystem::resize_file(folder.write("huge", ""), max_trace_size.count() + 1);
  EXPECT_TRUE(mentions(read_trace(folder / "huge").error().message, {"1.00 GiB"}));
  EXPECT_TRUE(mentions(read_trace("/dev/zero").error().message, {"line 1"}));
  EXPECT_TRUE(mentions(read_trace(folder / "").error().message, {"directory"}));
  EXPECT_EQ(read_trace(folder.write("empty", "# Recorded\n")).status(), Status::invalid_argument);
}

TEST(TheVerifier, FindsAChangedByteAnOverlapAndABadAlignment) {
  const auto host = value_of(open_backend(BackendKind::host));
  const Reservation range = value_of(host->reserve(8_MiB, 0));
  const Mapping mapping = value_of(host->map(0, range->base, 8_MiB, {}));
  value_of(host->allow(*mapping, {}, Access::read_write));
  cli::Verifier verifier{*host, 0};
  const Address block = range->base + 512;
  const Bytes size = 4_MiB - 507_B;  // its tail lies across a boundary

  for (const Bytes offset : {0_B, 2_MiB - 512_B, size - 1_B}) {
    value_of(verifier.stamp(block, size));
    value_of(verifier.check_all());
    *reinterpret_cast<char*>(block + offset.count()) ^= 1;
    EXPECT_FALSE(verifier.check(block)) << offset.count();
  }
  value_of(verifier.stamp(block, 1_MiB));
  EXPECT_FALSE(verifier.stamp(block + 4096, 1_B));
  EXPECT_FALSE(verifier.stamp(block - 512, 513_B));
  EXPECT_FALSE(verifier.stamp(block + (2_MiB).count() + 8, 1_B));
  EXPECT_TRUE(verifier.stamp(block - 512, 512_B));
}

class Replay : public PoolTest {
 protected:
  // Weights that stay, and activations of random sizes on three streams.
  std::string training_trace(unsigned seed) const {
    std::mt19937 random{seed};
    std::string lines = "a 0 20000000 0\n";
    for (int step = 0; step < 6; ++step) {
      for (int id = 1; id <= 40; ++id) {
        lines += text("a {} {} {}\n", id, random() % (1U << (10 + random() % 14)), random() % 3);
      }
      for (int id = 40; id >= 1; --id) lines += text("f {}\n", id);
      lines += "s\n";
    }
    return folder_.write(text("train{}.trace", seed), lines);
  }

  TempFolder folder_;
};

class ReplayOn : public Replay, public testing::WithParamInterface<BackendKind> {};
INSTANTIATE_TEST_SUITE_P(, ReplayOn, testing::Values(BackendKind::cuda, BackendKind::host),
                         [](const auto& test) { return to_text(test.param); });

TEST_P(ReplayOn, SeveralTracesAreVerifiedAtOnceThroughOneDaemon) {
  Daemon& daemon = start({.backend = GetParam()});
  std::map<std::string, std::unique_ptr<Process>> replays;
  for (unsigned seed = 0; seed < 4; ++seed) {
    const std::string trace = training_trace(seed);
    replays[trace] = daemon.start_cli({"replay", trace, "--verify", "--repeat", "3", "--json"});
  }
  for (const auto& [path, replay] : replays) {
    const Outcome outcome = replay->wait();
    ASSERT_TRUE(exits(outcome, 0));
    EXPECT_EQ(outcome.err, "");
    const Trace trace = value_of(read_trace(path));
    EXPECT_EQ(json_number(outcome.out, "/events"), 3 * trace.events.size());
    EXPECT_EQ(json_number(outcome.out, "/steps"), 18);
    // So the weights of one pass were gone before the next.
    EXPECT_EQ(json_number(outcome.out, "/peak_live_bytes"), trace.peak_live.count());
    EXPECT_GE(json_number(outcome.out, "/peak_held_bytes"), trace.peak_live.count());
    EXPECT_GT(json_number(outcome.out, "/chunks_mapped"), 0);
    EXPECT_GT(json_number(outcome.out, "/ns_per_event"), 0);
    if (GetParam() == BackendKind::cuda && !real_driver()) {
      EXPECT_EQ(daemon.machine().calls(sim::Call::stream_create, replay->pid()), 2);
      daemon.machine().check_for_leaks(replay->pid());
    }
  }
}

TEST_P(ReplayOn, APoolSmallerThanTheLiveBytesRefusesTheTrace) {
  Daemon& daemon = start({.backend = GetParam(), .capacity = "16m", .config = "wait = '1h'"});
  const std::string trace = folder_.write("big.trace", "a 0 10000000 0\n\na 1 10000000 0\n");
  const Outcome outcome = daemon.cli({"replay", trace, "--json"});
  EXPECT_TRUE(exits(outcome, 1, {"big.trace", "line 3", "9.5 MiB", "16.0 MiB"}));
  EXPECT_EQ(outcome.out, "");
}

TEST_F(Replay, RefusesBadInputBeforeItConnects) {
  const auto replay = [](const Words& arguments) {
    return Process{Words{program("vrampool"), "replay"} + arguments}.wait();
  };
  const std::string good = folder_.write("good", "a 0 1 0\n");
  EXPECT_TRUE(exits(replay({folder_.write("twice", "a 0 1 0\nf 0\nf 0\n")}), 1, {"line 3"}));
  EXPECT_TRUE(exits(replay({folder_ / "absent"}), 1, {"absent", "No such file"}));
  EXPECT_TRUE(exits(replay({good, "--repeat", "0"}), 2, {"'0'"}));
  EXPECT_TRUE(exits(replay({good, "--step-time", "soon"}), 2, {"'soon'"}));
  EXPECT_TRUE(exits(replay({good, "--peak", "1,5g"}), 2, {"comma"}));
  EXPECT_TRUE(exits(replay({}), 2, {"TRACE"}));
  EXPECT_TRUE(exits(replay({good}), 1, {"Cannot reach a vrampool daemon"}));
}

TEST_F(Replay, ReadsStandardInputAndPausesInEachStep) {
  Daemon& daemon = start({.backend = BackendKind::host});
  const auto replay = daemon.start_cli({"replay", "-", "--step-time", "30ms", "--json"});
  replay->send("a 0 1 0\ns\ns\na 1 0 0\nf 0\n");
  const Outcome outcome = replay->wait();
  ASSERT_TRUE(exits(outcome, 0));
  EXPECT_EQ(json_number(outcome.out, "/steps"), 3);
  EXPECT_GE(json_number(outcome.out, "/seconds"), 0.09);
}

TEST_F(Replay, IsAJobNamedAfterItsTraceWithABarAndEndsOnCtrlC) {
  Daemon& daemon = start();
  const std::string trace = folder_.write("bert.trace", "a 0 4194304 0\na 1 8388608 0\nf 1\ns\n");
  const auto replay =
      daemon.start_cli({"replay", trace, "--step-time", "1h", "--limit", "64m"},
                       {"VRAMPOOL_LIMIT=1m", "VRAMPOOL_PRIORITY=-3"}, Process::Input::terminal);
  ASSERT_EVENTUALLY(daemon.job("bert-1").usage().live == 12_MiB);
  EXPECT_EQ(daemon.job("bert-1").priority, -3);
  EXPECT_TRUE(replay->prints("###############...............]  50%"));
  replay->send("\x03");
  EXPECT_EQ(replay->wait().signal, SIGINT);
}

}  // namespace
}  // namespace vrampool::test
