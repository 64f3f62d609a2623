// Text that comes from users.
#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"

namespace vrampool {

constexpr size_t max_name_bytes = 128;

std::string_view trim(std::string_view input);
std::string lowercase(std::string_view input);

// `input`, safe for a terminal, a log and JSON: control characters and invalid UTF-8 become \xNN,
// and what is past `most_bytes` becomes "...".
std::string printable(std::string_view input, size_t most_bytes = 200);
// printable(), in single quotes.
std::string quote(std::string_view input);

// A name is 1 to max_name_bytes of printable UTF-8. `kind` is for the message: "job name".
Result<> check_name(std::string_view kind, std::string_view name);
// "train" for "train-7", and any name with no such number as it is.
std::string_view stem_of(std::string_view name);
// Whether a person who types `wanted` means the job `name`.
inline bool goes_by(std::string_view name, std::string_view wanted) {
  return name == wanted || stem_of(name) == wanted;
}

}  // namespace vrampool
