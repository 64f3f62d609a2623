// Turns off NCCL's registration of the buffers that it meets in a graph capture.
//
// To register one, NCCL exports the handle under it, which for a chunk means exporting an import.
// Its peers then keep that chunk mapped: the memory stays in use after the ledger has it back, and
// they go on writing to it when another chunk has taken its address. Every other kind of
// registration is of buffers that the program names itself.
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>

namespace {

constexpr const char* variable = "NCCL_GRAPH_REGISTER";

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string users_file() {
  if (std::string named = from_environment("NCCL_CONF_FILE"); !named.empty()) return named;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? std::string{found->pw_dir} + "/.nccl.conf" : "";
}

// NCCL lets the environment override these files, so a default there would hide their setting.
std::optional<std::string> from_files() {
  const std::string start = std::string{variable} + '=';
  for (const std::string& path : {users_file(), std::string{"/etc/nccl.conf"}}) {
    std::ifstream file{path};
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(start) && line != start) return line.substr(start.size());
    }
  }
  return std::nullopt;
}

// At load, not at connect: NCCL reads it only once, and by then threads may be reading the
// environment. `vrampool run` loads the library too, and so passes it to all of a job's processes.
[[gnu::constructor]] void choose_default() {
  if (from_environment(variable).empty()) setenv(variable, from_files().value_or("0").c_str(), 1);
}

}  // namespace
