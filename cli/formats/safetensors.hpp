// The safetensors format, as that project describes it: the length of a header in 8 bytes, the
// header in JSON, and the tensors' bytes with no gap. A parser's error is a clause on its input.
#pragma once

#include <map>

#include "base/array.hpp"

namespace vrampool::cli {

constexpr Bytes max_safetensors_header = 32_MiB;
constexpr Bytes header_length_size = 8_B;

struct StoredTensor {
  std::string key;
  std::string dtype;  // as PyTorch spells it
  Shape shape;
  Bytes offset;  // from the first tensor
  Bytes size;
};
using StoredTensors = std::vector<StoredTensor>;

// Of a row-major tensor whose dtype safetensors has, or complex128.
Result<Bytes> size_of_tensor(std::string_view dtype, const Shape& shape);
// Where the last one ends.
Bytes extent_of(const StoredTensors& tensors);

// In the order of their bytes.
Result<StoredTensors> parse_safetensors_header(std::string_view header);
// For those tensors, one after the other.
Result<std::string> make_safetensors_header(const StoredTensors& tensors);
// The header, after its length.
std::string with_length(std::string_view header);
// From a file's first header_length_size bytes.
Result<Bytes> parse_header_length(std::string_view start, Bytes file_size);

// Of a model.safetensors.index.json: the file that has each key.
Result<std::map<std::string, std::string>> parse_shard_index(std::string_view index);
// Whether it is a file's name in a folder, and leads nowhere else.
bool is_plain_file_name(std::string_view name);

}  // namespace vrampool::cli
