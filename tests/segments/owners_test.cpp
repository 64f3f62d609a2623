// A name is its user's own, and another's segment is reached only by naming the owner.
#include <pwd.h>

#include "tests/segments/fixture.hpp"

namespace vrampool::test {
namespace {

class Owners : public PoolTest {
 protected:
  void SetUp() override { NEEDS_ROOT(); }

  TestClient as(const std::string& user) { return TestClient{daemon_, {{"user", user}}}; }
  Outcome segment(const Words& words) { return daemon_.cli(Words{"segment"} + words); }

  Daemon& daemon_ = start({.backend = BackendKind::host, .fd_store = true});
};

TEST_F(Owners, EachUserFillsAndFindsTheirOwnSegmentOfOneNameThroughARestart) {
  std::array clients{as("61001"), as("61002"), as("0")};
  for (size_t i = 0; i < clients.size(); ++i) {
    ASSERT_NO_FATAL_FAILURE(make(clients[i], "table", 1_KiB * (i + 1), i, "mode=666"));
  }
  daemon_.restart();
  for (size_t i = 0; i < clients.size(); ++i) {
    EXPECT_EQ(clients[i].must("segment open table create=true"), "ready");
    EXPECT_EQ(checked_size(clients[i], "table", i), 1_KiB * (i + 1));
  }
  const std::string metrics = daemon_.metrics();
  EXPECT_EQ(metric(metrics, "vrampool_segment_size_bytes", R"(user="61001")"), 1024);
  EXPECT_EQ(metric(metrics, "vrampool_segment_size_bytes", R"(user="61002")"), 2048);

  clients[2].must("segment remove table");
  EXPECT_TRUE(answers(clients[2].ask("segment remove table"), Status::not_found));
  EXPECT_TRUE(answers(clients[2].ask("segment open table"), Status::not_found,
                      {"'table' of user root", "give 61001 as the `owner`"}));
  EXPECT_EQ(clients[0].must("segment open table"), "ready");
}

TEST_F(Owners, AnOwnerIsNamedByNameOrByNumber) {
  const passwd* const nobody = getpwnam("nobody");
  ASSERT_NE(nobody, nullptr);
  const std::string uid = std::to_string(nobody->pw_uid);
  TestClient owner = as(uid);
  TestClient reader = as("61002");
  make(reader, "table", 1_KiB, 1);
  make(owner, "table", 2_KiB, 2, "mode=644 owner=" + uid);
  ASSERT_EVENTUALLY(mentions(segment({"ls", "--owner", uid}).out, {"nobody"}));
  for (const std::string& name : {uid, std::string{"nobody"}}) {
    reader.must("segment open table owner=" + name);
    EXPECT_EQ(checked_size(reader, "table", 2), 2_KiB);
  }
  EXPECT_TRUE(answers(reader.ask("segment open table owner=nobdy"), Status::not_found, {"nobdy"}));
}

TEST_F(Owners, NobodyCreatesASegmentInAnothersNameNorTakesOverFromItsFiller) {
  TestClient owner = as("61001");
  TestClient root = as("0");
  const std::string open = "segment open table create=true owner=61001";
  EXPECT_TRUE(answers(root.ask(open), Status::not_found, {"Only they can create it"}));

  ASSERT_EQ(owner.must(open), "filling");
  root.send(open);
  ASSERT_EVENTUALLY(daemon_.segment("table").waiters == 1);
  owner.must("segment close table");
  EXPECT_TRUE(answers(root.receive(), Status::not_found));
}

TEST_F(Owners, OneWhoWaitsForAnothersFillerGetsThatSegmentAfterARestart) {
  TestClient owner = as("61001");
  TestClient reader = as("61002");
  make(reader, "table", 1_KiB, 1);
  owner.must("segment open table create=true mode=644");
  reader.send("segment open table owner=61001");
  ASSERT_EVENTUALLY(daemon_.status().segments.at(0).waiters == 1);
  daemon_.restart();
  owner.must("segment fill table 2048 2");
  owner.must("segment publish table");
  EXPECT_EQ(reader.receive().text, "ready");
  EXPECT_EQ(checked_size(reader, "table", 2), 2_KiB);

  // The attachment is the reader's like any other, and keeps the segment.
  owner.quit();
  daemon_.restart();
  EXPECT_EQ(checked_size(reader, "table", 2), 2_KiB);
  EXPECT_EQ(daemon_.status().segments.at(0).state.name, "published");
}

TEST_F(Owners, TheCommandsReachAnothersSegmentOnlyByItsOwner) {
  TestClient owner = as("61001");
  make(owner, "table", 1_KiB, 1);
  EXPECT_TRUE(mentions(segment({"ls"}).out, {"No segments"}));
  EXPECT_TRUE(exits(segment({"get", "table", "-"}), 1, {"no segment", "61001"}));
  EXPECT_TRUE(exits(segment({"rm", "table"}), 1, {"no segment", "61001"}));
  EXPECT_TRUE(exits(segment({"rm", "table", "--owner", ""}), 2));

  const TempFolder folder;
  ASSERT_TRUE(exits(segment({"put", "table", folder.write("in", "mine")}), 0));
  EXPECT_EQ(daemon_.status().segments.size(), 2);
  EXPECT_EQ(json_number(segment({"ls", "--json", "--owner", "61001"}).out, "/segments/0/uid"),
            61001);
  EXPECT_TRUE(segment({"get", "table", "-", "--owner", "61001"}).out == pattern(1, 1_KiB));
  EXPECT_TRUE(exits(segment({"rm", "table", "--owner", " 61001"}), 0));
  EXPECT_EQ(segment({"get", "table", "-"}).out, "mine");
  EXPECT_TRUE(exits(segment({"rm", "table"}), 0));
}

}  // namespace
}  // namespace vrampool::test
