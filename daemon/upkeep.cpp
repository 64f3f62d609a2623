// Follows what changes under a running daemon: the system's accounts, and the state folder.
#include "base/text.hpp"
#include "daemon/log.hpp"
#include "daemon/server.hpp"

namespace vrampool {

void Server::apply_accounts() {
  policy_.uids = accounts_.uids();
  sessions_.rename_users();
  roster_.update_all_terms();
  named_.update_owners();
  for (const auto& [id, client] : roster_.clients()) send_policy(client);
}

void Server::refresh_accounts() {
  std::set<uid_t> present = named_.owners();
  for (const auto& [id, job] : roster_.jobs()) present.insert(job.user.uid);
  accounts_.refresh(present);
}

void Server::mend_state() {
  const bool gone = !state_.is_in_place();
  Result<> usable = gone ? state_.reopen() : Result<>{};
  if (usable) usable = state_.probe();
  if (!usable) {
    if (std::exchange(
            state_trouble_,
            text("The state folder is full or gone, so new jobs cannot join and a restart "
                 "could lose track of running ones. {} Make room there, or restart the "
                 "daemon if it cannot make the folder again.",
                 usable.error().message))
            .empty()) {
      log_line(Severity::error, state_trouble_);
    }
    return;
  }
  if (std::exchange(state_trouble_, {}).empty() && !gone) return;
  log_warning("The state folder {} was full or gone, and is written again.",
              quote(state_.path().native()));
  write_state();
}

void Server::write_state() {
  for (const auto& [id, client] : roster_.clients()) (void)roster_.write_lease(client);
  named_.save_or_warn();
  failures_.rewrite();
  state_.save_job_number(last_job_number_);
  (void)accounts_.save();
}

// A lock cannot move to another file. But a client that comes back takes a new lease.
void Server::renew_leases() {
  if (!state_trouble_.empty()) return;
  std::vector<std::shared_ptr<Session>> lapsed;
  for (const auto& [id, client] : roster_.clients()) {
    if (client.session && client.lease && !client.lease->is_in_place())
      lapsed.push_back(client.session);
  }
  for (const auto& session : lapsed) sessions_.close(*session);
}

}  // namespace vrampool
