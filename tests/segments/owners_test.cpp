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

  // The hold is the reader's like any other, and keeps the segment.
  owner.quit();
  daemon_.restart();
  EXPECT_EQ(checked_size(reader, "table", 2), 2_KiB);
  EXPECT_EQ(daemon_.status().segments.at(0).state, "published");
}

}  // namespace
}  // namespace vrampool::test
