#pragma once

#include <string>

namespace vrampool {

// An enum's value, kept as its name, since a newer daemon may send one that is not known here.
template <class Enum, const auto& Names>
struct OpenEnum {
  OpenEnum(Enum value) : name(Names[static_cast<size_t>(value)]) {}
  bool operator==(const OpenEnum&) const = default;
  friend std::string to_text(const OpenEnum& value) { return value.name; }

  std::string name;
};

}  // namespace vrampool
