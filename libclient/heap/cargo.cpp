#include "libclient/heap/cargo.hpp"

namespace vrampool {
namespace {

// To copy a gap of this size costs about as much as one more call.
constexpr uint64_t widest_gap = (64_KiB).count();

void add_piece(Cargo& cargo, Span piece) {
  Slice* const last = cargo.slices.empty() ? nullptr : &cargo.slices.back();
  const uint64_t gap = last != nullptr ? piece.begin - last->span().end() : UINT64_MAX;
  const bool is_whole = gap == 0 && last->pieces.size() == 1;
  if (gap > widest_gap || Bytes{piece.end() - last->span().begin} >
                              (is_whole ? Slice::largest : Slice::largest_with_gaps)) {
    cargo.slices.push_back({{piece}, cargo.bytes.count()});
  } else if (gap == 0) {
    last->pieces.back().size += piece.size;
  } else {
    last->pieces.push_back(piece);
  }
  cargo.bytes += Bytes{piece.size};
}

}  // namespace

std::vector<Cargo> cargo_of(const Heap& heap) {
  std::vector<Cargo> all;
  heap.for_each_range([&](const Range& range) {
    const auto& chunks = range.segment->chunks;
    const bool is_kept = range.state == Range::State::live ||
                         range.segment->arena->lane->key.graph_pool != GraphPoolId::none;
    // A range that is set aside for a growth may have no chunk yet.
    auto chunk = chunks.upper_bound(range.begin);
    if (chunk != chunks.begin()) --chunk;
    for (; chunk != chunks.end() && chunk->first < range.end(); ++chunk) {
      const auto& [base, known] = *chunk;
      const Address end = std::min(range.end(), base + known.size);
      Address at = std::max(range.begin, base);
      if (at >= end) continue;
      if (all.empty() || all.back().chunk.base != base) {
        all.push_back({{known.id, base, Bytes{known.size}}});
      }
      for (; is_kept && at < end; at += Slice::largest.count()) {
        add_piece(all.back(), {at, std::min(end - at, Slice::largest.count())});
      }
    }
  });
  return all;
}

}  // namespace vrampool
