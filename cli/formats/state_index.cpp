#include "cli/formats/state_index.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace vrampool::cli {
namespace {

using nlohmann::json;

constexpr std::string_view mark = "vrampool-state-1";

Error overwritten() {
  return error(Status::invalid_argument, "its index has been overwritten. Create it again.");
}

}  // namespace

Result<std::string> make_state_index(const StateIndex& index) {
  json whole{{"tensors", json::object()},
             {"metadata", nullptr},
             {"files", json::array()},
             {"from_folder", index.from_folder}};
  for (const StoredTensor& each : index.tensors) {
    whole["tensors"][each.key] = json::array({each.offset.count(), each.dtype, each.shape});
  }
  for (const auto& [name, text] : index.files) whole["files"].push_back(json::array({name, text}));
  std::string bytes = whole.dump(-1, ' ', false, json::error_handler_t::replace);
  if (Bytes{bytes.size()} > max_state_index) {
    return error(Status::invalid_argument,
                 "The index of these {} tensors would take {}, and may take {}. Put each file in "
                 "a segment of its own.",
                 index.tensors.size(), Bytes{bytes.size()}, max_state_index);
  }
  bytes = std::string{mark} + with_length(bytes);
  bytes.resize(Bytes{bytes.size()}.round_up(state_alignment).count());
  return bytes;
}

std::optional<Bytes> state_index_length(std::string_view head) {
  if (Bytes{head.size()} < state_head_size || !head.starts_with(mark)) return std::nullopt;
  uint64_t length = 0;
  std::memcpy(&length, head.data() + mark.size(), sizeof length);
  return Bytes{length};
}

Result<StateIndex> parse_state_index(std::string_view input, Bytes data_size) try {
  const json whole = json::parse(input);
  StateIndex index{.from_folder = whole.value("from_folder", false)};
  for (const auto& [key, place] : whole.at("tensors").items()) {
    StoredTensor tensor{key, place.at(1).get<std::string>(), place.at(2).get<Shape>(),
                        Bytes{place.at(0).get<uint64_t>()}};
    TRY_VALUE(size, size_of_tensor(tensor.dtype, tensor.shape));
    tensor.size = size;
    if (tensor.offset > data_size || size > data_size - tensor.offset) return overwritten();
    index.tensors.push_back(std::move(tensor));
  }
  if (!whole.contains("files")) return index;
  for (const json& file : whole.at("files")) {
    index.files.push_back({file.at(0).get<std::string>(), file.at(1).get<std::string>()});
  }
  return index;
} catch (const json::exception&) {
  return overwritten();
}

}  // namespace vrampool::cli
