#include "daemon/system/config.hpp"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <set>

#include "base/text.hpp"
#include "daemon/system/toml.hpp"

namespace vrampool {
namespace {

// A Result's value goes into a setting.
template <class Setting, class Value>
Result<> assign(Setting& setting, Result<Value> value) {
  if (!value) return value.error();
  setting = std::move(*value);
  return {};
}

Result<std::string> parse_path(std::string_view value) {
  if (value.empty() || value.find('\0') != std::string_view::npos) {
    return error(Status::invalid_argument, "{} is not a path. Give one.", quote(value));
  }
  return std::string{value};
}

Result<Amount> parse_memory(std::string_view value) {
  TRY(check_unit(value));
  return parse_amount(value);
}

Result<std::optional<Amount>> parse_peak(std::string_view value) {
  const std::string word = lowercase(trim(value));
  if (word == "auto") return std::optional{Amount{}};
  const Result<Amount> size = word == "none" ? Amount{} : parse_memory(value);
  if (!size) return error(size.status(), "{} It may also be auto or none.", size.error().message);
  return *size ? std::optional{*size} : std::nullopt;
}

Result<bool> parse_switch(std::string_view value) {
  const std::string word = lowercase(trim(value));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return error(Status::invalid_argument, "{} is neither true nor false. Use one of those.",
               quote(value));
}

Result<> set(Config& config, const std::string& key, std::string_view value) {
  Setup& setup = config.setup;
  PoolPolicy& policy = config.policy;
  if (key == "socket") return assign(setup.socket, parse_path(value));
  if (key == "state_dir") return assign(setup.state_dir, parse_path(value));
  if (key == "history_file") return assign(setup.history_file, parse_path(value));
  if (key == "backend") return assign(setup.backend, parse_backend(value));
  if (key == "metrics_listen") {
    setup.metrics_listen = lowercase(trim(value)) == "off" ? "" : trim(value);
    return {};
  }
  if (key == "devices") {
    setup.devices.emplace_back(trim(value));
    return {};
  }
  if (key == "capacity") return assign(policy.capacity, parse_memory(value));
  if (key == "headroom") return assign(policy.headroom, parse_memory(value));
  if (key == "pinned_limit") return assign(policy.pinned_limit, parse_memory(value));
  if (key == "commit") return assign(policy.commit, parse_commit(value));
  if (key == "peak") return assign(policy.peak, parse_peak(value));
  if (key == "preload") return assign(policy.preload, parse_switch(value));
  if (key == "pause") return assign(policy.pause, parse_pause(value));
  if (key == "pause_after") return assign(policy.pause_after, parse_time_limit(value));
  if (key == "paused_capacity") return assign(policy.paused_capacity, parse_memory(value));
  if (key == "wait") return assign(policy.wait, parse_time_limit(value));
  if (key == "idle_timeout") return assign(policy.idle_timeout, parse_time_limit(value));
  if (key == "admin_group") {
    policy.admin_group = trim(value);
    return {};
  }
  return error(
      Status::invalid_argument,
      "there is no such key. The keys are socket, state_dir, history_file, backend, "
      "metrics_listen, "
      "devices, capacity, headroom, pinned_limit, commit, peak, preload, pause, pause_after, "
      "paused_capacity, wait, idle_timeout and admin_group, and the tables [each_user] and "
      "[users.NAME].");
}

Result<> set(Caps& caps, const std::string& key, std::string_view value) {
  const bool none = lowercase(trim(value)) == "none";
  if (key == "limit") return assign(caps.limit, none ? Amount{max_size} : parse_memory(value));
  if (key == "guarantee") return assign(caps.guarantee, parse_memory(value));
  if (key == "priority") {
    constexpr int most = JobOptions::max_priority;
    return assign(caps.priority, parse_integer(value, -most, most));
  }
  return error(Status::invalid_argument,
               "a user has no such cap. The caps are limit, guarantee and priority. Other keys "
               "belong above the first table.");
}

Result<std::string> text_of(const toml::node& node) {
  if (const auto* string = node.as_string()) return string->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* real = node.as_floating_point()) return text("{}", real->get());
  // TOML takes 01:30:00 with no quotes for a time of day.
  if (const auto* clock = node.as_time()) {
    const toml::time& time = clock->get();
    return text("{:02}:{:02}:{:02}.{:09}", time.hour, time.minute, time.second, time.nanosecond);
  }
  return error(Status::invalid_argument,
               "the key is unknown, or its value is not text or a number.");
}

// TOML reads [users.john.doe] as a table `doe` within `john`. This puts the name together again.
std::string dotted_name(std::string name, const toml::node& caps) {
  if (const toml::table* table = caps.as_table()) {
    for (const auto& [part, node] : *table) {
      if (node.is_table()) return dotted_name(text("{}.{}", name, part.str()), node);
    }
  }
  return name;
}

class FileReader {
 public:
  explicit FileReader(const std::string& file_name) : file_name_(printable(file_name)) {}

  Error at(const toml::source_region& place, std::string_view what) const {
    return error(Status::invalid_argument, "{}, line {}: {}", file_name_, place.begin.line, what);
  }

  Result<> read(const toml::table& table, Config& config) const {
    return each_key(table, [&](const std::string& key, const toml::node& node) -> Result<> {
      if (key == "each_user") return read_caps(node, config.policy.each_user);
      if (key == "users") return read_users(node, config.policy);
      if (key != "devices" || !node.is_array()) return read_value(config, key, node);
      if (node.as_array()->empty()) {
        return at(node.source(), "'devices' is empty. Name a GPU, or drop the key to pool all.");
      }
      for (const toml::node& device : *node.as_array()) TRY(read_value(config, key, device));
      return {};
    });
  }

 private:
  // Keys are read in any letter case, and with - for _.
  template <class Visit>
  Result<> each_key(const toml::table& table, Visit visit) const {
    std::set<std::string> seen;
    for (const auto& [written, node] : table) {
      std::string key = lowercase(written.str());
      std::replace(key.begin(), key.end(), '-', '_');
      if (!seen.insert(key).second) {
        return at(node.source(), text("{} is set twice. Keep one.", quote(key)));
      }
      TRY(visit(key, node));
    }
    return {};
  }

  template <class Settings>
  Result<> read_value(Settings& settings, const std::string& key, const toml::node& node) const {
    const auto value = key == "preload" && node.is_boolean() ? text("{}", node.as_boolean()->get())
                                                             : text_of(node);
    const Result<> done = value ? set(settings, key, *value) : value.error();
    if (!done) return at(node.source(), text("{}: {}", quote(key), done.error().message));
    return {};
  }

  Result<> read_caps(const toml::node& table, Caps& caps) const {
    if (!table.is_table()) {
      return at(table.source(),
                "Caps go in a table: write [each_user] or [users.NAME] above them.");
    }
    return each_key(*table.as_table(), [&](const std::string& key, const toml::node& node) {
      return read_value(caps, key, node);
    });
  }

  Result<> read_users(const toml::node& table, PoolPolicy& policy) const {
    if (!table.is_table()) return at(table.source(), "Write a table [users.NAME] for each user.");
    for (const auto& [name, caps] : *table.as_table()) {
      const std::string user{name.str()};
      if (const std::string whole = dotted_name(user, caps); whole != user) {
        return at(caps.source(),
                  text("A name with a dot needs quotes. Write [users.\"{}\"].", printable(whole)));
      }
      TRY(read_caps(caps, policy.users[user]));
    }
    return {};
  }

  std::string file_name_;
};

Result<std::string> read_file(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  std::string content(max_config_size.count() + 1, '\0');
  file.read(content.data(), std::ssize(content));
  if (file.good()) {
    return error(Status::invalid_argument, "{} is larger than the {} that a config file may have.",
                 quote(path), max_config_size);
  }
  if (!file.eof()) return os_error(errno, text("Cannot read the config file {}", quote(path)));
  content.resize(file.gcount());
  return content;
}

}  // namespace

Caps PoolPolicy::caps_of(uid_t uid, const std::string& name, Bytes whole) const {
  const std::string number = std::to_string(uid);
  Caps own = each_user;
  const auto take = [&](const std::string& key) {
    const auto table = users.find(key);
    if (table == users.end()) return;
    const Caps& caps = table->second;
    own = {caps.limit ? caps.limit : own.limit, caps.guarantee ? caps.guarantee : own.guarantee,
           caps.priority ? caps.priority : own.priority};
  };
  take(number);
  bool named = name != number;
  for (const auto& [alias, id] : uids) {
    if (id != uid) continue;
    take(alias);
    named = true;
  }
  if (name != number) take(name);
  if (named) return own;

  // It may be any of those who have not been found.
  const auto tighten = [&](auto& cap, const auto& other, auto measure) {
    if (other && (!cap || measure(*other) < measure(*cap))) cap = other;
  };
  const auto bytes = [&](const Amount& amount) { return amount.of(whole); };
  for (const auto& [other, caps] : users) {
    if (uids.contains(other) || parse_integer(other, 0, UINT32_MAX)) continue;
    tighten(own.limit, caps.limit, bytes);
    tighten(own.guarantee, caps.guarantee, bytes);
    tighten(own.priority, caps.priority, std::identity{});
    own.in_doubt = true;
  }
  return own;
}

Bytes machine_memory() {
  return Bytes{static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))};
}

Result<Config> parse_config(std::string_view toml, const std::string& file_name) {
  if (toml.find('\0') != std::string_view::npos) {
    return error(Status::invalid_argument, "{} has zero bytes, as UTF-16 does. Save it as UTF-8.",
                 printable(file_name));
  }
  const FileReader reader{file_name};
  Config config;
  try {
    TRY(reader.read(toml::parse(toml), config));
  } catch (const toml::parse_error& failure) {
    const std::string cause = printable(failure.description());
    const bool in_header = cause.find("table header") != std::string::npos;
    return reader.at(failure.source(),
                     text("{}. The file is UTF-8 TOML, with text in quotes: {}", cause,
                          in_header ? R"([users."ada@example.org"])"
                                    : R"(capacity = "8 GiB" or preload = true)"));
  }
  return config;
}

Result<Config> load_config(const std::string& file,
                           const std::map<std::string, std::string>& flags) {
  TRY_VALUE(content, file.empty() ? std::string{} : read_file(file));
  TRY_VALUE(config, parse_config(content, file));
  for (const auto& [key, value] : flags) {
    if (const auto done = set(config, key, value); !done) {
      std::string flag = key;
      std::replace(flag.begin(), flag.end(), '_', '-');
      return error(done.status(), "--{}: {}", flag, done.error().message);
    }
  }
  if (config.setup.state_dir.empty()) config.setup.state_dir = config.setup.socket + ".state";
  if (config.setup.history_file.empty()) {
    config.setup.history_file = config.setup.state_dir + "/history.db";
  }
  return std::move(config);
}

}  // namespace vrampool
