// An operator's requests to the daemon.
#pragma once

#include "cli/formats/documents.hpp"
#include "ipc/socket.hpp"

namespace vrampool::cli {

// Connects and sends one request. The reply is Done.
Result<Message> ask_daemon(const Message& request,
                           const std::string& path = socket_path_from_environment());
// For one that can queue for any length of time.
Result<> await_daemon(const Message& request, const Socket::OnQueued& on_queued);
// For a request whose reply is a file of JSON. The text ends with a newline.
Result<std::string> fetch_json(const Message& request,
                               const std::string& path = socket_path_from_environment());
Result<Snapshot> fetch_status();

}  // namespace vrampool::cli
