// What `vrampool segment put` reads of a checkpoint, and `get` of a segment.
#include "cli/formats/state_index.hpp"
#include "tests/fuzz/target.hpp"

using namespace vrampool;
using namespace vrampool::cli;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input = fuzz::as_text(data, size);
  if (const auto files = parse_shard_index(input)) {
    for (const auto& [key, name] : *files) {
      fuzz::require(name.find('/') == std::string::npos && name != "..", "a shard is beside it");
    }
  }
  if (const auto index = parse_state_index(input, 1_MiB)) {
    fuzz::require(extent_of(index->tensors) <= 1_MiB, "the tensors lie in the segment");
  }
  const auto tensors = parse_safetensors_header(input);
  if (!tensors) return 0;
  Bytes sum;
  for (const StoredTensor& tensor : *tensors) sum += tensor.size;
  fuzz::require(sum == extent_of(*tensors), "there is no gap and no overlap");
  const auto again = parse_safetensors_header(*make_safetensors_header(*tensors));
  fuzz::require(again && again->size() == tensors->size() && extent_of(*again) == sum,
                "a header survives a round trip");
  const auto start = make_state_index({*tensors, {{"model.safetensors", std::string{input}}}});
  const auto stored = parse_state_index(
      start->substr(state_head_size.count(), state_index_length(*start).value_or(0_B).count()),
      sum);
  fuzz::require(stored && stored->files.at(0).text == input, "a segment keeps the header whole");
  return 0;
}
