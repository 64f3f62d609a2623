#include "daemon/named/fd_store.hpp"

#include <systemd/sd-daemon.h>

#include <charconv>
#include <cstdlib>

#include "base/quantity.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"
#include "daemon/system/service.hpp"

namespace vrampool {
namespace {

// Short, since all the names come back in one variable of at most 128 KiB. A later release must
// still read them.
std::string name_of(StoreKey key) { return text("n{:x}.{}", key.segment, key.index); }

std::optional<StoreKey> parse_name(std::string_view name) {
  const size_t dot = name.find('.');
  if (dot == 0 || dot == std::string_view::npos) return std::nullopt;
  StoreKey key;
  std::from_chars(name.data() + 1, name.data() + dot, key.segment, 16);
  std::from_chars(name.data() + dot + 1, name.data() + name.size(), key.index);
  return name_of(key) == name ? std::optional{key} : std::nullopt;
}

}  // namespace

void put_in_store(StoreKey key, const UniqueFd& fd) {
  // Without FDPOLL=0, systemd evicts an fd on which the driver signals an error.
  const std::string state = text("FDSTORE=1\nFDPOLL=0\nFDNAME={}", name_of(key));
  const int raw = fd.get();
  if (const int sent = sd_pid_notify_with_fds(0, 0, state.c_str(), &raw, 1); sent < 0) {
    log_warning("{}. Its segment will not outlive this daemon.",
                os_error(-sent, "Cannot give a chunk to systemd").message);
  }
}

void remove_from_store(StoreKey key) {
  notify_systemd(text("FDSTOREREMOVE=1\nFDNAME={}", name_of(key)));
}

std::map<StoreKey, UniqueFd> take_stored_fds() {
  std::map<StoreKey, UniqueFd> stored;
  char** names = nullptr;
  const int count = sd_listen_fds_with_names(0, &names);
  for (int i = 0; i < count; ++i) {
    if (const auto key = parse_name(names[i])) stored[*key] = UniqueFd{SD_LISTEN_FDS_START + i};
    std::free(names[i]);
  }
  std::free(static_cast<void*>(names));
  return stored;
}

size_t store_capacity() {
  // From release 254 on, systemd says how large the store is.
  const char* variable = std::getenv("FDSTORE");
  const auto size = parse_integer(variable != nullptr ? variable : "", 1, max_named_chunks);
  return size ? *size : max_named_chunks;
}

}  // namespace vrampool
