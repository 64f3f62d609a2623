#include "libclient/link/connection.hpp"

#include <cstdio>

#include "base/thread.hpp"

namespace vrampool {
namespace {

void tell(std::string_view notice) {
  std::fprintf(stderr, "vrampool: %.*s\n", static_cast<int>(notice.size()), notice.data());
}

}  // namespace

Connection::Connection(const ClientOptions& options)
    : membership_(options.job, tell), joiner_(options, channel_, membership_, terms_, inbox_) {}

Result<std::unique_ptr<Connection>> Connection::open(const ClientOptions& options) {
  std::unique_ptr<Connection> connection{new Connection{options}};
  TRY_VALUE(backend, connection->joiner_.join());
  connection->backend_ = std::move(backend);
  TRY_VALUE(page, StatsPage::map(connection->membership_.stats_page()));
  connection->stats_page_ = std::move(page);
  return connection;
}

void Connection::start(Inbox::OnReclaim on_reclaim, Inbox::OnPause on_pause) {
  inbox_.on_reclaim(std::move(on_reclaim));
  inbox_.on_pause(std::move(on_pause));
  thread_ = start_thread("vrampool-socket", [this] { run(); });
}

void Connection::stop() {
  channel_.stop();
  if (thread_.joinable()) thread_.join();
}

void Connection::publish(Exit exit) const {
  for (int device = 0; device < std::ssize(backend_->devices()); ++device) {
    stats_slot(device).publish(exit);
  }
}

void Connection::run() {
  for (;;) {
    const auto heard = inbox_.dispatch_one(1h);
    if (!heard && !reconnect(heard.error())) return;
  }
}

bool Connection::reconnect(Error failure) {
  bool successor_expected = true;
  for (Duration delay = 5ms;; delay = std::min<Duration>(delay * 2, 250ms)) {
    terms_.take(wire::YieldT{.wanted = false});
    channel_.lose_daemon(failure, std::exchange(successor_expected, false));
    if (!channel_.rest(delay)) return false;
    const auto joined = joiner_.rejoin(*backend_);
    if (joined) return true;
    failure = joined.error();
  }
}

}  // namespace vrampool
