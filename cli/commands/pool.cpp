#include "cli/commands/pool.hpp"

#include <sys/stat.h>

#include <cerrno>

#include "ipc/successor.hpp"

namespace vrampool::cli {
namespace {

// For the daemon after one that went away. Less than a job's, since a person is waiting.
constexpr Duration patience = 10s;

Result<Message> ask_once(const wire::BodyUnion& body, const std::string& path,
                         const Socket::OnQueued& on_queued = {}) {
  TRY_VALUE(socket, Socket::connect(path));
  TRY(socket.greet());
  Message request;
  request.body = body;
  TRY_VALUE(reply, socket.call(std::move(request), on_queued ? 1min : patience, on_queued));
  TRY(reply.expect<wire::DoneT>());
  return std::move(reply);
}

}  // namespace

Result<Message> ask_daemon(const Message& request, const std::string& path) {
  const auto attempt = [&] { return ask_once(request.body, path); };
  return retry_with_successor(attempt(), patience, attempt);
}

Result<> await_daemon(const Message& request, const Socket::OnQueued& on_queued) {
  const auto attempt = [&] {
    return ask_once(request.body, socket_path_from_environment(), on_queued);
  };
  TRY(retry_with_successor(attempt(), patience, attempt));
  return {};
}

Result<std::string> fetch_json(const Message& request, const std::string& path) {
  constexpr std::string_view action = "Cannot read the daemon's answer";
  TRY_VALUE(reply, ask_daemon(request, path));
  if (reply.fds.empty()) return os_error(reply.fds_lost ? EMFILE : EPROTO, action);
  struct stat file {};
  if (fstat(reply.fds[0].get(), &file) != 0) return os_error(errno, action);
  std::string json(file.st_size, '\0');
  if (pread(reply.fds[0].get(), json.data(), json.size(), 0) != file.st_size) {
    return os_error(errno, action);
  }
  if (!json.ends_with('\n')) json += '\n';
  return json;
}

Result<Snapshot> fetch_status() {
  TRY_VALUE(json, fetch_json(wire::GetStatusT{}));
  return parse_status(json);
}

}  // namespace vrampool::cli
