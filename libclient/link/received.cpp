#include "libclient/link/received.hpp"

namespace vrampool {

Result<std::optional<Received>> try_receive(const Socket& socket) {
  Result<std::optional<Message>> message{std::nullopt};
  ClosedOnFork fds = ClosedOnFork::adopt([&] {
    message = socket.try_receive();
    return message && *message ? std::move((*message)->fds) : std::vector<UniqueFd>{};
  });
  if (!message) return message.error();
  if (!*message) return std::optional<Received>{};
  return std::optional{Received{std::move(**message), std::move(fds)}};
}

}  // namespace vrampool
