#include "libclient/link/greeting.hpp"

#include "libclient/link/interrupt.hpp"

namespace vrampool {

Result<> say_hello(const Socket& socket, bool queues) {
  Message hello{
      wire::HelloT{.oldest_version = 1, .newest_version = wire_version, .queues = queues}};
  hello.request = RequestId{1};
  // A daemon that refuses the connection has left its reason to be read.
  const auto sent = socket.try_send(hello);
  if (!sent && !was_cut_off(sent.error())) return sent.error();
  return {};
}

Result<> check_patience(Duration since_hello) {
  if (since_hello < successor_patience) return {};
  return error(Status::no_daemon,
               "The daemon did not answer in {}. Check it with `systemctl status vrampoold`.",
               successor_patience);
}

Result<> check_credit(const wire::WelcomeT& welcome) {
  if (welcome.backend != "cuda") {
    return error(Status::unsupported,
                 "The daemon has the host backend. Use one with `--backend cuda`.");
  }
  if (welcome.gives_credit) return {};
  return error(
      Status::unsupported,
      "The daemon is older than the preload. Upgrade it, and `systemctl restart vrampoold`.");
}

Result<wire::WelcomeT> await_welcome(const Socket& socket, bool interruptible) {
  TRY(say_hello(socket));
  std::optional<InterruptWatch> interrupt;
  for (Duration waited{}; !socket.wait_readable(interrupt_poll); waited += interrupt_poll) {
    if (interruptible && !interrupt) interrupt.emplace();
    if (interrupt && interrupt->fired()) {
      return error(Status::interrupted, "Interrupted while waiting for the daemon to answer.");
    }
    TRY(check_patience(waited));
  }
  TRY_VALUE(reply, socket.receive(0s));
  TRY(reply.expect<wire::WelcomeT>());
  return std::move(*reply.body.AsWelcome());
}

}  // namespace vrampool
