#include "libclient/link/holdings.hpp"

#include <gtest/gtest.h>

namespace vrampool {
namespace {

using Ids = std::vector<uint64_t>;

wire::JoinT declared(const Holdings& holdings) {
  const std::vector<DeviceInfo> devices{{.uuid = "GPU-c"}, {.uuid = "GPU-a"}, {.uuid = "GPU-b"}};
  wire::JoinT join;
  holdings.declare(join, devices);
  return join;
}

TEST(Holdings, DeclareTheBytesOfEveryDeviceInTheOrderOfTheOrdinals) {
  Holdings holdings;
  holdings.add(Holdings::Chunks{"GPU-a", {{1, 100}, {2, 20}}});
  holdings.add(Holdings::Chunks{"GPU-b", {{1, 7}}});
  holdings.add(Holdings::Chunks{"GPU-a", {{3, 3}}});
  holdings.remove(Holdings::Chunks{"GPU-a", {{2, 20}}});
  const wire::JoinT join = declared(holdings);
  std::vector<std::pair<std::string, uint64_t>> listed;
  listed.reserve(join.devices.size());
  for (const auto& entry : join.devices) listed.emplace_back(entry->device, entry->bytes);
  EXPECT_EQ(listed, (decltype(listed){{"GPU-c", 0}, {"GPU-a", 103}, {"GPU-b", 7}}));
}

TEST(Holdings, KeepASegmentAndAnAttachmentOfOneNumberApart) {
  Holdings holdings;
  for (const uint64_t id : {1, 2}) {
    holdings.add(SegmentId{id});
    holdings.add(AttachmentId{id});
  }
  holdings.remove(SegmentId{1});
  holdings.remove(AttachmentId{2});
  EXPECT_EQ(declared(holdings).segments, Ids{2});
  EXPECT_EQ(declared(holdings).holds, Ids{1});
}

TEST(Holdings, GainAnItemOnlyByTheReplyThatGrantsItsKind) {
  const Holdings::Chunks chunks{"GPU-a", {{1, 100}}};
  EXPECT_TRUE(Holdings::is_granted(chunks, wire::GrantedT{}));
  EXPECT_TRUE(Holdings::is_granted(SegmentId{1}, wire::DoneT{}));
  EXPECT_TRUE(Holdings::is_granted(AttachmentId{1}, wire::NamedT{}));
  EXPECT_FALSE(Holdings::is_granted(chunks, wire::FullT{}));
  for (const Holdings::Item& item : {Holdings::Item{chunks}, {SegmentId{1}}, {AttachmentId{1}}}) {
    EXPECT_FALSE(Holdings::is_granted(item, error(Status::denied, "No.")));
  }
}

TEST(Holdings, GiveEachKindBackByItsOwnMessage) {
  const auto sent = [](const Holdings::Item& item) {
    return encode(Holdings::message_to_give_back(item));
  };
  EXPECT_EQ(sent(Holdings::Chunks{"GPU-a", {{4, 100}}}),
            encode(wire::ReturnT{.device = "GPU-a", .chunks = {{4, 100}}}));
  EXPECT_EQ(sent(SegmentId{5}), encode(wire::CloseSegmentT{.segment = 5}));
  EXPECT_EQ(sent(AttachmentId{6}), encode(wire::CloseNamedT{.hold = 6}));
}

}  // namespace
}  // namespace vrampool
