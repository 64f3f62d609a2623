// Follows what changes under a running daemon: the system's accounts, and the state folder.
#include "base/text.hpp"
#include "daemon/server.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {

Caps Server::caps_of(JobId job) const {
  const User& user = roster_.job(job).user;
  return policy_.caps_of(user.uid, user.name);
}

void Server::apply_accounts() {
  std::map<JobId, Caps> before;
  for (const auto& [ticket, proposal] : proposals_) before[proposal.job] = caps_of(proposal.job);
  policy_.uids = accounts_.uids();
  sessions_.rename_users();
  roster_.update_all_terms();
  named_.update_owners();
  for (const auto& [id, client] : roster_.clients()) send_policy(client);
  propose_again([&](const Proposal& each) { return before.at(each.job) != caps_of(each.job); });
}

void Server::refresh_accounts() {
  std::set<uid_t> present = named_.owners();
  for (const auto& [id, job] : roster_.jobs()) present.insert(job.user.uid);
  accounts_.refresh(present);
}

void Server::mend_state() {
  const bool gone = !state_.is_whole();
  Result<> usable = gone ? state_.reopen() : Result<>{};
  if (usable) usable = state_.probe();
  if (!usable) {
    if (std::exchange(
            state_trouble_,
            text("The state folder is full or gone, so new jobs cannot join and a restart "
                 "could lose track of running ones. {}. Make room there, or restart the "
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
  renew_leases();
}

void Server::write_state() {
  for (const auto& [id, client] : roster_.clients()) (void)roster_.write_lease(client);
  named_.save_or_warn();
  failures_.rewrite();
  state_.save_job_number(last_job_number_);
  (void)accounts_.save();
}

void Server::renew_leases() {
  if (!state_trouble_.empty()) return;
  for (auto& [id, client] : roster_.clients()) {
    if (!client.lease || client.lease->is_in_place() || !client.lease->renew()) continue;
    (void)roster_.write_lease(client);
    send_renewal(client);
  }
}

// Only the client can lock it.
void Server::send_renewal(const Client& client) {
  auto fd = client.lease->fd_for_client();
  if (!client.session || !fd) return;
  Message renewal{wire::RenewLeaseT{}};
  renewal.fds.push_back(std::move(*fd));
  client.session->send(std::move(renewal));
}

}  // namespace vrampool
