#include "daemon/named/fd_store.hpp"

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
  if (const auto sent = notify_systemd(state, fd.get()); !sent) {
    log_warning("{}. A chunk's segment will not outlive this daemon.", sent.error().message);
  }
}

void remove_from_store(StoreKey key) {
  notify_systemd(text("FDSTOREREMOVE=1\nFDNAME={}", name_of(key)));
}

std::map<StoreKey, UniqueFd> take_stored_fds() {
  std::map<StoreKey, UniqueFd> stored;
  for (const auto& [fd, name] : passed_fds()) {
    if (const auto key = parse_name(name)) stored[*key] = UniqueFd{fd};
  }
  return stored;
}

size_t store_capacity() {
  // From release 254 on, systemd says how large the store is.
  const char* variable = std::getenv("FDSTORE");
  const auto size = parse_integer(variable != nullptr ? variable : "", 1, max_named_chunks);
  return size ? *size : max_named_chunks;
}

}  // namespace vrampool
