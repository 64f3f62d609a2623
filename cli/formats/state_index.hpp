// The start of a segment that holds a state_dict. libclient/python/vrampool/torch/_state.py reads
// and writes it too, and docs/design.md describes it.
#pragma once

#include "cli/formats/safetensors.hpp"

namespace vrampool::cli {

// A mark of 16 bytes, and the index's length.
constexpr Bytes state_head_size = 24_B;
constexpr Bytes max_state_index = 128_MiB;
// Of each tensor, and of the first from the segment's start.
constexpr Bytes state_alignment = 512_B;

struct StateIndex {
  // All of a file but its tensors: a safetensors file's header, or a whole index of shards.
  struct File {
    std::string name;
    std::string text;
  };

  StoredTensors tensors;
  // What it was put from, if anything. An index of shards comes last.
  std::vector<File> files;
  bool from_folder = false;
};

// With the head, and padded up to the first tensor.
Result<std::string> make_state_index(const StateIndex& index);
// Unset if a segment that begins so holds no state_dict.
std::optional<Bytes> state_index_length(std::string_view head);
// Every tensor lies within `data_size`.
Result<StateIndex> parse_state_index(std::string_view input, Bytes data_size);

}  // namespace vrampool::cli
