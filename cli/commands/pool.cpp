#include "cli/commands/pool.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <thread>

namespace vrampool::cli {
namespace {

constexpr Duration successor_patience = 10s;

Result<Message> ask_once(const wire::BodyUnion& body, const std::string& path) {
  TRY_VALUE(socket, Socket::connect(path));
  TRY(socket.greet());
  Message request;
  request.body = body;
  TRY_VALUE(reply, socket.call(std::move(request)));
  TRY(reply.expect<wire::DoneT>());
  return std::move(reply);
}

}  // namespace

Result<Message> ask_daemon(const Message& request, const std::string& path) {
  auto reply = ask_once(request.body, path);
  if (reply || !was_cut_off(reply.error())) return reply;
  const TimePoint deadline = Clock::now() + successor_patience;
  while (reply.status() == Status::no_daemon && Clock::now() < deadline) {
    std::this_thread::sleep_for(100ms);
    reply = ask_once(request.body, path);
  }
  return reply;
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
