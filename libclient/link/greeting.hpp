// The first half of the handshake: Hello, and the daemon's Welcome. Membership is the second.
#pragma once

#include "ipc/socket.hpp"

namespace vrampool {

// How long a restart may take: a stuck daemon is ended after 30 s, and the next opens every GPU.
// Meanwhile systemd's socket takes connections, so a Welcome may take as long.
constexpr Duration successor_patience = 60s;

// It never blocks. `queues`: a Place will follow.
Result<> say_hello(const Socket& socket, bool queues = false);
// Fails once the Welcome is overdue.
Result<> check_patience(Duration since_hello);

// Says Hello, and waits. It is `interruptible`, by Ctrl-C, if a call of the program's waits.
Result<wire::WelcomeT> await_welcome(const Socket& socket, bool interruptible);
// Whether that daemon can take a counter.
Result<> check_credit(const wire::WelcomeT& welcome);

}  // namespace vrampool
