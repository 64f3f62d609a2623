#include "cli/launch/environment.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <vrampool/vrampool.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "base/text.hpp"

namespace vrampool::cli {
namespace {

constexpr const char* preload_name = "libvrampool-preload.so";
constexpr std::string_view any_link_order = "verify_asan_link_order=0";

std::filesystem::path prefix() {
  std::error_code failure;
  return std::filesystem::read_symlink("/proc/self/exe", failure).parent_path().parent_path();
}

// The loader splits the list at colons and spaces.
std::vector<std::string> preloads_in(const Environment& variables) {
  const auto entry = variables.find("LD_PRELOAD");
  std::string list = entry != variables.end() ? entry->second : "";
  std::ranges::replace(list, ':', ' ');
  std::istringstream words{list};
  return {std::istream_iterator<std::string>{words}, {}};
}

bool is_ours(const std::string& library) {
  return std::filesystem::path{library}.filename() == preload_name;
}

// It lies beside the library, wherever the system keeps those.
Result<std::string> find_preload() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&vrampool_last_error), &library);
  std::error_code failure;
  const std::filesystem::path folder =
      std::filesystem::canonical(library.dli_fname, failure).parent_path();
  for (const char* name : {preload_name, "libvrampool-counter.so"}) {
    if (access((folder / name).c_str(), R_OK) == 0) continue;
    return error(Status::not_found,
                 "{} lacks {}, which is built for x86-64 alone. Install vrampool again, or give "
                 "--no-preload.",
                 quote(folder.native()), name);
  }
  if (folder.native().find_first_of(": \t\n$") != std::string::npos) {
    return error(Status::unsupported,
                 "LD_PRELOAD cannot hold {}. Install vrampool under a path with no space, colon or "
                 "dollar sign, or give --no-preload.",
                 quote(folder.native()));
  }
  return (folder / preload_name).native();
}

}  // namespace

Result<Environment> command_environment(const Keeper& keeper) {
  Environment variables = current_environment();
  // They are the job's now, and not the command's own.
  for (const std::string_view key : JobOptions::keys) {
    variables.erase(JobOptions::variable_of(key));
    variables.erase(JobOptions::variable_of(key, OuterJob::prefix));
  }
  const JobOptions options = keeper.job_options();
  for (const auto& [key, value] : options.given()) {
    variables[JobOptions::variable_of(key, OuterJob::prefix)] = value;
  }
  variables["VRAMPOOL_JOB"] = keeper.job_name();
  variables[JobOptions::variable_of("job", OuterJob::prefix)] = keeper.job_name();
  if (!keeper.seating().mask().empty()) variables[visible_devices] = keeper.seating().mask();
  // These two take most of a GPU at their start, unless they are told not to.
  variables.try_emplace("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
  variables.try_emplace("TF_FORCE_GPU_ALLOW_GROWTH", "true");
  // The command may change its folder.
  std::error_code failure;
  variables["VRAMPOOL_SOCKET"] = std::filesystem::absolute(keeper.socket_path(), failure);
  if (failure) return os_error(failure.value(), "Cannot find the current folder");
  return variables;
}

Result<> add_python_hook(Environment& variables, const std::string& backend) {
  const std::string hook = prefix() / "share/vrampool/hook";
  if (access((hook + "/sitecustomize.py").c_str(), R_OK) != 0) {
    return error(Status::not_found,
                 "{} lacks sitecustomize.py, so Python would run outside the pool. Install "
                 "vrampool again.",
                 quote(hook));
  }
  if (hook.find(':') != std::string::npos) {
    return error(Status::unsupported,
                 "PYTHONPATH cannot hold {}. Install vrampool under a path with no colon.",
                 quote(hook));
  }
  std::string& path = variables["PYTHONPATH"];
  path = path.empty() ? hook : hook + ':' + path;
  variables["VRAMPOOL_HOOK"] = backend;
  return {};
}

bool has_preload(const Environment& variables) {
  return std::ranges::any_of(preloads_in(variables), is_ours);
}

Result<> set_preload(Environment& variables, bool wanted) {
  if (!wanted && !has_preload(variables)) return {};
  std::vector<std::string> libraries = preloads_in(variables);
  std::erase_if(libraries, is_ours);
  if (wanted) {
    TRY_VALUE(ours, find_preload());
    // Last, so that the user's own keep their place.
    libraries.push_back(ours);
    // GCC's AddressSanitizer wants to be the first library, lest another take its malloc.
    std::string& asan = variables["ASAN_OPTIONS"];
    if (!asan.starts_with(any_link_order))
      asan = std::string{any_link_order} + (asan.empty() ? "" : ":") + asan;
  }
  variables.erase("LD_PRELOAD");
  for (const std::string& library : libraries) {
    std::string& list = variables["LD_PRELOAD"];
    list += (list.empty() ? "" : ":") + library;
  }
  return {};
}

void offer_preload_to_hook(Environment& variables, bool allowed) {
  variables.erase("VRAMPOOL_HOOK_PRELOAD");
  if (!allowed) return;
  if (const auto ours = find_preload()) variables["VRAMPOOL_HOOK_PRELOAD"] = *ours;
}

Result<> add_recording(Environment& variables, const std::string& path) {
  const UniqueFd file{open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
  if (!file) return os_error(errno, text("Cannot record to {}", quote(path)));
  variables["VRAMPOOL_RECORD"] = std::filesystem::absolute(path);
  return {};
}

}  // namespace vrampool::cli
