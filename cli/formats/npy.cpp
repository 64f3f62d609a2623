#include "cli/formats/npy.hpp"

#include <algorithm>
#include <bit>

#include "base/text.hpp"

namespace vrampool::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t version_bytes = 2;
constexpr Bytes alignment = 64_B;

std::string code_of(const Dtype& dtype) { return text("{}{}", dtype.kind, dtype.item_bytes); }

// The value of a key in the header's Python dict, with its quotes or brackets. Empty if it has
// none.
std::string_view value_of(std::string_view dict, std::string_view key) {
  const size_t at = std::min(dict.find(text("'{}'", key)), dict.find(text("\"{}\"", key)));
  const size_t colon = dict.find(':', at);
  if (colon == std::string_view::npos) return {};
  const std::string_view rest = trim(dict.substr(colon + 1));
  if (rest.starts_with('(')) return rest.substr(0, rest.find(')') + 1);
  if (rest.starts_with('[')) return rest.substr(0, rest.find(']') + 1);
  return trim(rest.substr(0, rest.find_first_of(",}")));
}

Result<Dtype> dtype_of(std::string_view description) {
  for (const Dtype& dtype : all_dtypes()) {
    // It is like '<f4'.
    if (dtype.kind != 0 && description.size() >= 4 &&
        description.substr(2, description.size() - 3) == code_of(dtype)) {
      return dtype;
    }
  }
  return error(Status::unsupported,
               "its dtype is {}, and a segment holds only plain numbers. Convert it with astype().",
               printable(description));
}

}  // namespace

Result<NpyHeader> parse_npy_header(std::string_view start) {
  const Error damaged{Status::invalid_argument,
                      "its header is cut off or damaged. Save the array again."};
  if (!start.starts_with(magic)) {
    return error(Status::invalid_argument,
                 "it does not begin as an .npy file does. Write it with numpy.save(), or give it "
                 "another suffix to store it as plain bytes.");
  }
  if (start.size() < magic.size() + version_bytes + 4) return damaged;
  const int version = static_cast<uint8_t>(start[magic.size()]);
  if (version < 1 || version > 3) {
    return error(Status::unsupported, "it is of version {}. Save it as version 1 to 3.", version);
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  size_t at = magic.size() + version_bytes;
  size_t length = 0;
  for (size_t i = 0; i < length_bytes; ++i) {
    length |= size_t{static_cast<uint8_t>(start[at++])} << 8 * i;
  }
  const std::string_view dict = start.substr(at, length);
  const std::string_view description = value_of(dict, "descr");
  if (description.empty()) return damaged;
  TRY_VALUE(dtype, dtype_of(description));

  const std::string_view order = value_of(dict, "fortran_order");
  const std::string_view sizes = value_of(dict, "shape");
  if (dict.size() != length || (order != "True" && order != "False") || !sizes.starts_with('(')) {
    return damaged;
  }
  // Files from Python 2 have shapes like (3L, 2L).
  std::string numbers{sizes};
  std::erase(numbers, 'L');
  const auto shape = parse_shape(numbers);
  if (!shape || !size_of(dtype, *shape)) {
    return error(
        Status::unsupported,
        "its shape is {}, and a segment has up to {} dimensions and {}. Reshape or split it.",
        printable(sizes), max_dimensions, max_size);
  }
  return NpyHeader{dtype, *shape, Bytes{at + length}, order == "True", description[1] == '>'};
}

Result<std::string> make_npy_header(const Dtype& dtype, const Shape& shape) {
  if (dtype.kind == 0) {
    return error(Status::unsupported,
                 "NumPy has no {}. Give the file another suffix, to get the plain bytes.",
                 dtype.name);
  }
  const std::string sizes = shape_text(shape);
  std::string dict = text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                          dtype.item_bytes == 1 ? '|' : '<', code_of(dtype),
                          sizes.substr(1, sizes.size() - 2), shape.size() == 1 ? "," : "");
  const size_t before = magic.size() + version_bytes + 2;
  dict.resize(Bytes{before + dict.size() + 1}.round_up(alignment).count() - before, ' ');
  dict.back() = '\n';
  return text("{}{:c}{:c}{:c}{:c}{}", magic, '\1', '\0', static_cast<char>(dict.size() & 0xff),
              static_cast<char>(dict.size() >> 8), dict);
}

}  // namespace vrampool::cli
