// `vrampool segment`, and segments in `status` and the metrics.
#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

using namespace std::string_literals;

// As numpy.save() lays it out.
std::string npy(std::string dict, const std::string& data) {
  dict.resize(117, ' ');
  return "\x93NUMPY\x01\x00\x76\x00"s + dict + '\n' + data;
}

std::string npy(const char* descr, const char* shape, const std::string& data) {
  return npy(text("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", descr, shape), data);
}

class SegmentCommand : public PoolTest {
 protected:
  Outcome segment(const Words& words) { return daemon_.cli(Words{"segment"} + words); }
  Outcome put(const std::string& name, const std::string& file, const std::string& content,
              const Words& flags = {}) {
    return segment(Words{"put", name, folder_.write(file, content)} + flags);
  }
  std::string take(const std::string& name, const std::string& file) {
    EXPECT_TRUE(exits(segment({"get", name, folder_ / file}), 0));
    EXPECT_TRUE(exits(segment({"rm", name}), 0));
    return read_file(folder_ / file);
  }

  Daemon& daemon_ = start();
  TempFolder folder_;
};

TEST_F(SegmentCommand, PlainBytesComeBackAsTheyWere) {
  const Words flags{"--devices", "all", "--placement", "Replicated", "--max-size", "1 GiB"};
  for (const Bytes size : {0_B, 1_B, 35_MiB + 3_B}) {
    const std::string content = pattern(1, size);
    ASSERT_TRUE(exits(put("blob", "in", content, flags), 0));
    EXPECT_TRUE(segment({"get", "blob", "-"}).out == content);
    EXPECT_TRUE(take("blob", "out") == content);
  }
}

TEST_F(SegmentCommand, AnNpyFileKeepsItsDtypeAndShape) {
  const std::string table = npy("'<f4'", "(3, 2)", pattern(1, 24_B));
  EXPECT_EQ(put("table", "IN.NPY", table).out, "table: 24 B, float32 [3, 2]\n");
  EXPECT_EQ(take("table", "out.npy"), table);
  for (const std::string& file :
       {npy("'|b1'", "(2,)", "\1\1"), npy("'<c16'", "()", pattern(2, 16_B)),
        npy("'<i8'", "(0, 5)", "")}) {
    ASSERT_TRUE(exits(put("other", "in.npy", file), 0));
    EXPECT_EQ(take("other", "out.npy"), file);
  }
}

TEST_F(SegmentCommand, AFileThatCannotBeUsedIsRefusedWithTheCause) {
  const std::string data = pattern(1, 24_B);
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "does not begin"},
      {npy("'<f4'", "(6,)", data).substr(0, 40), "cut off"},
      {npy("'<f4'", "(7,)", data), "28 bytes, and 24"},
      {npy("'<f4'", "(5,)", data), "20 bytes, and 24"},
      {npy("'|O'", "(3,)", data), "'|O'"},
      {npy("[('a', '<f4')]", "(6,)", data), "plain numbers"},
      {npy("'<f4'", "(-1,)", data), "(-1,)"},
      {npy("'<f4'", "(4294967296, 4294967296)", data), "16.00 TiB"}};
  for (const auto& [content, cause] : cases) {
    EXPECT_TRUE(exits(put("table", "bad.npy", content), 1, {"bad.npy", cause}));
  }
  EXPECT_TRUE(exits(segment({"put", "table", folder_ / "none"}), 1, {"No such file"}));
  EXPECT_TRUE(exits(segment({"put", "table", folder_ / ""}), 1, {"no .safetensors file"}));
  EXPECT_TRUE(exits(segment({"put", "table", "/dev/zero"}), 1, {"not a regular file"}));
  EXPECT_TRUE(exits(put("table", "in", data, {"--mode", "rw"}), 2, {"octal"}));
  EXPECT_TRUE(exits(segment({}), 2));
}

TEST_F(SegmentCommand, AMistakeLosesNeitherASegmentNorAFile) {
  ASSERT_TRUE(exits(put("table", "in", "first"), 0));
  EXPECT_TRUE(exits(put("table", "in", "second"), 1, {"exists already"}));
  EXPECT_TRUE(exits(segment({"get", "tabel", folder_ / "in"}), 1, {"no segment 'tabel'"}));
  EXPECT_TRUE(exits(segment({"get", "table", "/dev/full"}), 1, {"No space"}));
  if (!real_driver()) {
    daemon_.machine().fail(sim::Call::copy, CUDA_ERROR_UNKNOWN);
    EXPECT_TRUE(exits(segment({"get", "table", folder_ / "in"}), 1, {"cuMemcpyDtoH"}));
  }
  EXPECT_EQ(read_file(folder_ / "in"), "second");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator{folder_ / ""}, {}), 1);
  EXPECT_EQ(take("table", "out"), "first");
}

TEST_F(SegmentCommand, ALargeFileShowsProgressAndCtrlCLeavesNothing) {
  NEEDS_SIMULATION("block a call");
  const std::string file = folder_.write("in", pattern(1, 32_MiB));
  const sim::Gate gate = daemon_.machine().block(sim::Call::copy, {.nth = 2});
  const auto command =
      daemon_.start_cli({"segment", "put", "table", file}, {}, Process::Input::terminal);
  ASSERT_TRUE(command->prints("50%"));
  command->send("\x03");
  EXPECT_EQ(command->wait().signal, SIGINT);
  ASSERT_EVENTUALLY(daemon_.status().segments.empty());
}

TEST_F(SegmentCommand, ANameIsTextInEveryListAndNeverAPath) {
  const std::string name = R"(../"täble" \1)";
  EXPECT_TRUE(mentions(segment({"ls"}).out, {"No segments"}));
  ASSERT_TRUE(exits(put(name, "in.npy", npy("'<f4'", "(3, 2)", pattern(1, 24_B))), 0));
  for (const Words& words : {Words{"segment", "ls"}, Words{"status"}}) {
    EXPECT_TRUE(mentions(daemon_.cli(words).out, {name, "float32 [3, 2]", "0600", "forever"}));
  }
  const std::string json = segment({"ls", "--json"}).out;
  EXPECT_EQ(json_text(json, "/segments/0/name"), name);
  EXPECT_EQ(json_number(json, "/segments/0/shape/1"), 2);

  const std::string metrics = daemon_.metrics();
  const std::string label = R"(segment="../\"täble\" \\1")";
  EXPECT_EQ(metric(metrics, "vrampool_segment_size_bytes", label), 24);
  EXPECT_EQ(metric(metrics, "vrampool_segment_held_bytes", label), 2 << 20);
  EXPECT_EQ(metric(metrics, "vrampool_device_named_bytes"), 2 << 20);
  EXPECT_EQ(metric(metrics, "vrampool_segments"), 1);
  EXPECT_TRUE(exits(segment({"rm", name}), 0));
}

}  // namespace
}  // namespace vrampool::test
