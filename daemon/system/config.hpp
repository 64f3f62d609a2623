// The daemon's settings: a TOML file, and flags over it. docs/configuration.md describes each.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "device/backend.hpp"
#include "ipc/job_options.hpp"
#include "ipc/socket.hpp"

namespace vrampool {

// What all of a user's jobs may have together, on each device.
struct Caps {
  std::optional<Amount> limit;
  std::optional<Amount> guarantee;
  std::optional<int> priority;
  // They are the strictest that may be the user's, whose name is not known.
  bool in_doubt = false;

  bool operator==(const Caps&) const = default;
};

// The settings that SIGHUP reloads.
struct PoolPolicy {
  std::optional<Amount> capacity;
  // Left to what the pool does not manage: above all, the CUDA context of the next process.
  Amount headroom{.share = 0.02};
  // Of the machine's memory, for the tails of all named segments together.
  Amount pinned_limit{.share = 0.5};
  Commit commit = Commit::lazy;
  // For the turns of jobs that give no `peak`: 0 to learn it, and unset for no turns.
  std::optional<Amount> peak = Amount{};
  // For a `vrampool run` that does not say.
  bool preload = false;
  Pause pause = Pause::never;
  Duration pause_after = 10s;
  // Of the machine's memory, for all paused jobs together.
  Amount paused_capacity{.share = 0.5};
  Duration wait = 60s;
  Duration idle_timeout = 60s;
  // By name or gid.
  std::string admin_group;
  Caps each_user;
  // By name or uid.
  std::map<std::string, Caps> users;
  // Of those names, the ones that have been found.
  std::map<std::string, uid_t> uids;

  // `name` is the uid as text, while no name is known. `whole` is what shares are compared by.
  Caps caps_of(uid_t uid, const std::string& name, Bytes whole = max_size) const;
};

// The settings that need a restart.
struct Setup {
  std::string socket = socket_path_from_environment();
  std::string state_dir;
  std::string history_file;
  BackendKind backend = BackendKind::cuda;
  // Unset: the default address, if it is free. Empty: none.
  std::optional<std::string> metrics_listen;
  std::vector<std::string> devices;

  bool operator==(const Setup&) const = default;
};

struct Config {
  Setup setup;
  PoolPolicy policy;
};

constexpr const char* default_metrics_address = "127.0.0.1:9477";
constexpr Bytes max_config_size = 1_MiB;

// What a share of the machine's memory is of.
Bytes machine_memory();

// `file_name` is for messages.
Result<Config> parse_config(std::string_view toml, const std::string& file_name);

// `flags` has the file's keys. With no `file`, there are only the flags and the defaults.
Result<Config> load_config(const std::string& file,
                           const std::map<std::string, std::string>& flags);

}  // namespace vrampool
