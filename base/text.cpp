#include "base/text.hpp"

#include <algorithm>
#include <array>

namespace vrampool {
namespace {

// The length of the printable character that starts `input`, or 0.
size_t printable_length(std::string_view input) {
  const auto first = static_cast<unsigned char>(input.front());
  if (first < 0x80) return first >= 0x20 && first != 0x7f ? 1 : 0;
  const size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
  if (first < 0xc0 || first > 0xf4 || input.size() < length) return 0;
  char32_t code = first & (0x7fU >> length);
  for (const char byte : input.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  // 0xa0 also leaves out the C1 controls, which terminals obey.
  constexpr std::array<char32_t, 3> least{0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code >= least.at(length - 2) && code <= 0x10ffff && !surrogate && !reorders ? length : 0;
}

}  // namespace

std::string_view trim(std::string_view input) {
  constexpr std::string_view blank = " \t\r\n";
  const size_t first = input.find_first_not_of(blank);
  if (first == std::string_view::npos) return input.substr(input.size());
  return input.substr(first, input.find_last_not_of(blank) - first + 1);
}

std::string lowercase(std::string_view input) {
  std::string result{input};
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return result;
}

std::string printable(std::string_view input, size_t most_bytes) {
  std::string result;
  while (!input.empty()) {
    const size_t length = printable_length(input);
    const std::string piece = length != 0
                                  ? std::string{input.substr(0, length)}
                                  : text("\\x{:02x}", static_cast<unsigned char>(input.front()));
    if (result.size() + piece.size() > most_bytes) return result + "...";
    result += piece;
    input.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string quote(std::string_view input) { return "'" + printable(input) + "'"; }

Result<> check_name(std::string_view kind, std::string_view name) {
  if (name.empty() || name.size() > max_name_bytes) {
    return error(Status::invalid_argument, "The {} {} has {} bytes. Use 1 to {}.", kind,
                 quote(name), name.size(), max_name_bytes);
  }
  if (printable(name, max_name_bytes) != name) {
    return error(Status::invalid_argument,
                 "The {} {} has a control character or is not UTF-8. Use printable text.", kind,
                 quote(name));
  }
  return {};
}

std::string_view stem_of(std::string_view name) {
  const size_t dash = name.find_last_not_of("0123456789");
  const bool is_numbered =
      dash != std::string_view::npos && dash != 0 && dash + 1 < name.size() && name[dash] == '-';
  return is_numbered ? name.substr(0, dash) : name;
}

}  // namespace vrampool
