#include "cli/formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace vrampool::cli {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little);

struct TensorType {
  std::string_view code;
  std::string_view name;
  uint8_t item_bytes;
};

constexpr auto types = std::to_array<TensorType>({{"BOOL", "bool", 1},
                                                  {"U8", "uint8", 1},
                                                  {"I8", "int8", 1},
                                                  {"U16", "uint16", 2},
                                                  {"I16", "int16", 2},
                                                  {"U32", "uint32", 4},
                                                  {"I32", "int32", 4},
                                                  {"U64", "uint64", 8},
                                                  {"I64", "int64", 8},
                                                  {"F16", "float16", 2},
                                                  {"BF16", "bfloat16", 2},
                                                  {"F32", "float32", 4},
                                                  {"F64", "float64", 8},
                                                  {"C64", "complex64", 8},
                                                  {"", "complex128", 16},
                                                  {"F8_E4M3", "float8_e4m3fn", 1},
                                                  {"F8_E4M3FNUZ", "float8_e4m3fnuz", 1},
                                                  {"F8_E5M2", "float8_e5m2", 1},
                                                  {"F8_E5M2FNUZ", "float8_e5m2fnuz", 1},
                                                  {"F8_E8M0", "float8_e8m0fnu", 1}});
constexpr const char* metadata_key = "__metadata__";

template <class... Arguments>
Error damaged(Pattern<Arguments...> clause, const Arguments&... arguments) {
  return error(Status::invalid_argument, "{}. Download or save it again.",
               text(clause, arguments...));
}

// Discarded unless it is an object. The parser would take a NUL for the end.
json object_in(std::string_view input) {
  json parsed = json::parse(input, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object() || input.find('\0') != std::string_view::npos) {
    return json::value_t::discarded;
  }
  return parsed;
}

std::optional<Shape> sizes_at(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::ranges::all_of(*list, &json::is_number_unsigned)) {
    return std::nullopt;
  }
  return list->get<Shape>();
}

Result<StoredTensor> parse_tensor(const std::string& key, const json& entry) {
  const auto shape = sizes_at(entry, "shape");
  const auto offsets = sizes_at(entry, "data_offsets");
  const auto code = entry.find("dtype");
  if (!shape || !offsets || offsets->size() != 2 || code == entry.end() || !code->is_string()) {
    return damaged("its entry {} lacks a dtype, a shape or two data_offsets", quote(key));
  }
  const auto* type = std::ranges::find(types, code->get<std::string>(), &TensorType::code);
  if (type == types.end() || type->code.empty()) {
    return error(Status::unsupported,
                 "its tensor {} has the dtype {}, which a segment cannot hold. Convert it, or give "
                 "the file another suffix to put its plain bytes.",
                 quote(key), quote(code->get<std::string>()));
  }
  const auto size = size_of_tensor(type->name, *shape);
  if (!size) return error(size.status(), "its tensor {}: {}", quote(key), size.error().message);
  const uint64_t first = (*offsets)[0];
  const uint64_t end = (*offsets)[1];
  if (end < first || end - first != size->count() || Bytes{end} > max_size) {
    return damaged("its tensor {}, {} {}, takes {} bytes and is said to lie from {} to {}",
                   quote(key), type->name, shape_text(*shape), size->count(), first, end);
  }
  return StoredTensor{key, std::string{type->name}, *shape, Bytes{first}, *size};
}

}  // namespace

Result<Bytes> size_of_tensor(std::string_view dtype, const Shape& shape) {
  const auto* type = std::ranges::find(types, dtype, &TensorType::name);
  if (type == types.end()) {
    return error(Status::unsupported, "safetensors has no dtype {}. Save it from Python.",
                 quote(dtype));
  }
  return size_of({type->name, type->item_bytes}, shape);
}

Bytes extent_of(const StoredTensors& tensors) {
  Bytes extent;
  for (const StoredTensor& each : tensors) extent = std::max(extent, each.offset + each.size);
  return extent;
}

Result<StoredTensors> parse_safetensors_header(std::string_view header) {
  const json entries = object_in(header);
  if (entries.is_discarded()) return damaged("its header is not an object in JSON");
  StoredTensors tensors;
  for (const auto& [key, entry] : entries.items()) {
    if (key == metadata_key) continue;
    TRY_VALUE(tensor, parse_tensor(key, entry));
    tensors.push_back(std::move(tensor));
  }
  std::ranges::stable_sort(tensors, {}, [](const auto& each) {
    return std::pair{each.offset, each.size};
  });
  Bytes end;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset != end) {
      return damaged("its tensor {} begins at byte {}, and those before it end at {}",
                     quote(tensor.key), tensor.offset.count(), end.count());
    }
    end += tensor.size;
  }
  return tensors;
}

Result<std::string> make_safetensors_header(const StoredTensors& tensors) {
  json entries{{metadata_key, {{"format", "pt"}}}};
  Bytes end;
  for (const StoredTensor& tensor : tensors) {
    const auto* type = std::ranges::find(types, tensor.dtype, &TensorType::name);
    if (type == types.end() || type->code.empty() || tensor.key == metadata_key) {
      return error(Status::unsupported, "safetensors cannot hold {} as {}. Save it from Python.",
                   printable(tensor.dtype), quote(tensor.key));
    }
    entries[tensor.key] = {{"dtype", type->code},
                           {"shape", tensor.shape},
                           {"data_offsets", {end.count(), (end + tensor.size).count()}}};
    end += tensor.size;
  }
  std::string header = entries.dump();
  // So that a reader which maps the file finds the tensors aligned.
  header.resize(Bytes{header.size()}.round_up(header_length_size).count(), ' ');
  return header;
}

std::string with_length(std::string_view header) {
  const auto length = std::bit_cast<std::array<char, sizeof(uint64_t)>>(uint64_t{header.size()});
  return std::string{length.begin(), length.end()}.append(header);
}

Result<Bytes> parse_header_length(std::string_view start, Bytes file_size) {
  if (start == "version ") {
    return error(Status::invalid_argument,
                 "it is a pointer of Git LFS, and not the weights. Run `git lfs pull`.");
  }
  uint64_t length = 0;
  if (start.size() < sizeof length) return damaged("it has only {} bytes", start.size());
  std::memcpy(&length, start.data(), sizeof length);
  if (Bytes{length} > file_size.beyond(header_length_size)) {
    return damaged("it has {} bytes, and begins as if its header alone had {}", file_size.count(),
                   length);
  }
  if (Bytes{length} > max_safetensors_header) {
    return error(Status::invalid_argument, "its header has {}, and may have {}. Save it in shards.",
                 Bytes{length}, max_safetensors_header);
  }
  return Bytes{length};
}

Result<std::map<std::string, std::string>> parse_shard_index(std::string_view index) {
  const json parsed = object_in(index);
  const auto entries = parsed.find("weight_map");
  if (entries == parsed.end() || !entries->is_object() || entries->empty()) {
    return damaged("it is not an object in JSON with a weight_map of one key or more");
  }
  std::map<std::string, std::string> files;
  for (const auto& [key, file] : entries->items()) {
    if (!file.is_string() || !is_plain_file_name(file.get<std::string>())) {
      return damaged("what it gives for {} is not the name of a file beside it", quote(key));
    }
    files.emplace(key, file.get<std::string>());
  }
  return files;
}

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && !name.starts_with('.') &&
         name.find_first_of(std::string_view{"/\0", 2}) == std::string_view::npos;
}

}  // namespace vrampool::cli
