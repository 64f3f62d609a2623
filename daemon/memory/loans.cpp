#include "daemon/memory/loans.hpp"

#include <fcntl.h>

#include <cerrno>

namespace vrampool {
namespace {

// A job that waits for no memory must still give a lender the time to reconnect.
constexpr Duration least_patience = 10s;

Error not_there() { return error(Status::not_found, "The lender no longer has these chunks."); }

Message granted_with(std::span<const UniqueFd> fds) {
  Message reply{wire::GrantedT{}};
  for (const UniqueFd& fd : fds) {
    if (!reply.fds.emplace_back(fcntl(fd.get(), F_DUPFD_CLOEXEC, 0))) {
      return os_error(errno, "The daemon cannot pass on a chunk");
    }
  }
  return reply;
}

}  // namespace

void Recalls::add(const Asker& asker, const wire::FetchT& fetch, Duration wait) {
  const TimePoint now = Clock::now();
  pending_.emplace(++last_number_, Pending{.asker = asker,
                                           .fetch = fetch,
                                           .since = now,
                                           .patience = std::max(wait, least_patience),
                                           .told_at = now});
}

void Recalls::on_recalled(const Session& from, uint64_t number, std::span<const UniqueFd> fds) {
  const auto entry = pending_.find(number);
  if (entry == pending_.end() || entry->second.asked.lock().get() != &from) return;
  const Pending& pending = entry->second;
  pending.asker.answer(fds.size() == pending.fetch.chunks.size() ? granted_with(fds)
                                                                 : Message{not_there()});
  pending_.erase(entry);
}

void Recalls::cancel(const Session& session, std::optional<RequestId> request) {
  std::erase_if(pending_, [&](const auto& entry) {
    const Asker& asker = entry.second.asker;
    if (asker.session.get() != &session || (request && asker.request != *request)) return false;
    asker.answer(error(Status::interrupted, "The request was cancelled."));
    return true;
  });
}

void Recalls::settle(TimePoint now) {
  for (auto entry = pending_.begin(); entry != pending_.end();) {
    entry = advance(entry->first, entry->second, now) ? std::next(entry) : pending_.erase(entry);
  }
}

bool Recalls::advance(uint64_t number, Pending& pending, TimePoint now) {
  const Client* lender = roster_.find_lease(pending.fetch.lender);
  if (lender == nullptr) {
    pending.asker.answer(not_there());
    return false;
  }
  if (now - pending.since >= pending.patience) {
    pending.asker.answer(
        error(Status::no_daemon,
              "This block is older than the daemon, so its sender must hand it on, "
              "and pid {} has not in {}. If that is stopped, continue it.",
              lender->pid, pending.patience));
    return false;
  }
  if (lender->session && lender->session != pending.asked.lock()) {
    pending.asked = lender->session;
    lender->session->send(wire::RecallT{
        .number = number, .device = pending.fetch.device, .chunks = pending.fetch.chunks});
  }
  if (now >= pending.told_at + 1s) {
    pending.told_at = now;
    Message queued{wire::QueuedT{.reason = text("Its sender, pid {}, is silent.", lender->pid)}};
    queued.request = pending.asker.request;
    pending.asker.session->send_if_possible(std::move(queued));
  }
  return true;
}

}  // namespace vrampool
