// Writes and reads any struct that has a fields(), as in schema.hpp.
//
// nlohmann/json is slow to compile, so each program includes this in one file, and no header does
// but schema.hpp.
#pragma once

#include <concepts>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/format.hpp"
#include "metrics/open_enum.hpp"

namespace vrampool {

using Json = nlohmann::json;

// A struct is const when it is written, and not when it is read.
template <class T, class Struct>
concept Is = std::same_as<std::remove_const_t<T>, Struct>;

// A field has this form unless it names another. Sizes are in bytes, and durations in seconds.
struct Plain {
  template <class T>
  static Json write(const T& value);
  template <class T>
  static void read(const Json& json, T& value);

  static Json write(Bytes size) { return size.count(); }
  static void read(const Json& json, Bytes& size) { size = Bytes{json.get<uint64_t>()}; }

  static Json write(Duration duration) { return to_seconds(duration); }
  static void read(const Json& json, Duration& duration) {
    duration = std::chrono::round<Duration>(std::chrono::duration<double>{json.get<double>()});
  }

  template <class Enum, const auto& Names>
  static Json write(const OpenEnum<Enum, Names>& value) {
    return value.name;
  }
  template <class Enum, const auto& Names>
  static void read(const Json& json, OpenEnum<Enum, Names>& value) {
    json.get_to(value.name);
  }

  template <class T>
  static Json write(const std::optional<T>& value) {
    return value ? write(*value) : Json{};
  }
  template <class T>
  static void read(const Json& json, std::optional<T>& value) {
    if (!json.is_null()) read(json, value.emplace());
  }

  template <class T>
  static Json write(const std::vector<T>& items) {
    Json list = Json::array();
    for (const T& item : items) list.push_back(write(item));
    return list;
  }
  template <class T>
  static void read(const Json& json, std::vector<T>& items) {
    for (const Json& item : json.get_ref<const Json::array_t&>()) read(item, items.emplace_back());
  }
};

// A file mode, as "0640".
struct Octal {
  static Json write(mode_t mode) { return text("{:04o}", mode); }
  static void read(const Json& json, mode_t& mode) {
    mode = std::strtoul(json.get<std::string>().c_str(), nullptr, 8);
  }
};

// A map, as a list of objects that have these two fields.
struct Pairs {
  Json write(const auto& map) const {
    Json list = Json::array();
    for (const auto& [first, second] : map) {
      list.push_back({{key, first}, {value, Plain::write(second)}});
    }
    return list;
  }
  void read(const Json& json, auto& map) const {
    for (const Json& pair : json) Plain::read(pair.at(value), map[pair.at(key).get<std::string>()]);
  }

  const char* key;
  const char* value;
};

struct FieldWriter {
  static constexpr bool writes = true;

  template <class Form = Plain>
  void operator()(const char* name, const auto& member, Form form = {}) const {
    object[name] = form.write(member);
  }

  Json& object;
};

// A field that an older writer lacks keeps its default, and one that a newer adds is passed over.
struct FieldReader {
  static constexpr bool writes = false;

  template <class Form = Plain>
  void operator()(const char* name, auto& member, Form form = {}) const {
    if (const auto found = object.find(name); found != object.end()) {
      form.read(found->second, member);
    }
  }

  const Json::object_t& object;
};

template <class T>
Json Plain::write(const T& value) {
  if constexpr (requires(FieldWriter field) { fields(field, value); }) {
    Json object;
    fields(FieldWriter{object}, value);
    return object;
  } else {
    return value;
  }
}

// Throws a Json::exception if a value has the wrong type.
template <class T>
void Plain::read(const Json& json, T& value) {
  if constexpr (requires(FieldReader field) { fields(field, value); }) {
    fields(FieldReader{json.get_ref<const Json::object_t&>()}, value);
  } else {
    json.get_to(value);
  }
}

// On one line. Bytes that are not UTF-8 are replaced.
inline std::string to_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace vrampool
