// Where named segments' chunks and addresses go, and the file that records it.
#include "daemon/named/layout.hpp"

#include <gtest/gtest.h>

#include <random>

#include "daemon/named/state_file.hpp"

namespace vrampool {
namespace {

SegmentRecord empty_segment(size_t devices, bool replicated, Bytes host_after) {
  return {.name = "table",
          .devices = std::vector<std::string>(devices, "GPU"),
          .replicated = replicated,
          .max_bytes = (1_TiB).count(),
          .host_after = host_after.count(),
          .granule = (2_MiB).count()};
}

void grow(SegmentRecord& segment, Bytes size) {
  for (const wire::NamedChunk& chunk : plan_chunks(segment, size)) segment.chunks.push_back(chunk);
}

TEST(Layout, AnyGrowthCoversTheSizeExactlyAndKeepsTheDevicesEven) {
  std::mt19937_64 random{1};
  const auto any_bytes = [&] { return Bytes{random() % (uint64_t{1} << random() % 36)}; };
  for (int round = 0; round < 500; ++round) {
    const int32_t devices = 1 + round % 8;
    const Bytes border = round % 3 == 0 ? any_bytes().round_down(2_MiB) : max_size;
    SegmentRecord segment = empty_segment(devices, random() % 2 == 0, border);
    Bytes size;
    for (int step = 0; step < 6; ++step) {
      grow(segment, size += any_bytes());
      SCOPED_TRACE(text("round {}, step {}", round, step));
      ASSERT_TRUE(is_sound(segment));
      ASSERT_EQ(extent(segment), size.round_up(2_MiB));
      ASSERT_EQ(bytes_on(segment.chunks, in_host_memory), extent(segment).beyond(border));
      std::vector<Bytes> shares(devices);
      for (int32_t index = 0; index < devices; ++index) {
        shares[index] = bytes_on(segment.chunks, index);
      }
      ASSERT_LE(std::ranges::max(shares) - std::ranges::min(shares), 2_MiB);
    }
    for (const wire::NamedChunk& chunk : segment.chunks) {
      ASSERT_LE(Bytes{chunk.size()}, max_named_chunk);
    }
  }
}

TEST(Layout, ASegmentTakesTheLowestGapThatFitsOrNoAddress) {
  const RawReservation window{(1_TiB).count(), 4_GiB};
  const RawReservation other{window.base + (1_GiB).count(), 1_GiB};
  EXPECT_EQ(place_in(window, 512_MiB, {other}), window.base);
  EXPECT_GT(place_in(window, 1_GiB, {other}), other.base + other.size.count());
  EXPECT_EQ(place_in(window, 2_GiB, {other}), 0);
}

TEST(NamedState, NoChangedOrMissingByteGoesUnnoticed) {
  SegmentRecord segment = empty_segment(2, /*replicated=*/false, 4_MiB);
  grow(segment, 7_MiB);
  const std::string file = encode_named_state("boot", {&segment});
  std::vector<uint8_t> bytes{file.begin(), file.end()};
  const auto state = decode_named_state(bytes);
  ASSERT_TRUE(state);
  EXPECT_EQ(encode_named_state(state->boot_id, {state->segments.at(0).get()}), file);
  for (size_t at = 0; at < bytes.size(); ++at) {
    EXPECT_FALSE(decode_named_state(std::span{bytes}.first(at)));
    bytes[at] ^= 4;
    EXPECT_FALSE(decode_named_state(bytes));
    bytes[at] ^= 4;
  }
}

TEST(NamedState, ChunksWithAHoleBetweenThemAreRefused) {
  SegmentRecord segment = empty_segment(2, /*replicated=*/false, max_size);
  grow(segment, 8_MiB);
  segment.chunks.erase(segment.chunks.begin());
  const std::string file = encode_named_state("boot", {&segment});
  EXPECT_FALSE(decode_named_state(std::vector<uint8_t>{file.begin(), file.end()}));
}

}  // namespace
}  // namespace vrampool
