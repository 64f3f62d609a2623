// Weights in safetensors files, one or a folder of shards, and how they lie in a segment.
#pragma once

#include "cli/formats/input_file.hpp"
#include "cli/formats/state_index.hpp"

namespace vrampool::cli {

// They are all open at once.
constexpr size_t max_checkpoint_files = 512;

// A run of bytes in a file, and its place in the segment.
struct Extent {
  Bytes in_file;
  Bytes in_segment;
  Bytes size;
};

struct Checkpoint {
  struct Shard {
    InputFile file;
    std::vector<Extent> extents;
  };

  std::vector<Shard> shards;
  // What the segment begins with.
  std::string start;
  Bytes size;
  size_t tensors = 0;
};

// A file to write: its start, and then these runs of the segment.
struct FileFromSegment {
  std::string name;
  std::string start;
  std::vector<Extent> extents;
};

bool is_safetensors(std::string_view path);
// A folder, a safetensors file or an index of shards.
bool is_checkpoint(const std::string& path);
Result<Checkpoint> open_checkpoint(const std::string& path);

// The files that it was put from, byte for byte. The first tensor lies at `data`.
Result<std::vector<FileFromSegment>> original_files(const StateIndex& index, Bytes data);
// A model.safetensors with all of it.
Result<FileFromSegment> merged_file(const StateIndex& index, Bytes data);

}  // namespace vrampool::cli
