#include "daemon/memory/loans.hpp"

#include "base/text.hpp"

namespace vrampool {
namespace {

// A job that waits for no memory must still give a lender the time to reconnect.
constexpr Duration least_patience = 10s;

Error not_there() { return error(Status::not_found, "The lender no longer has these chunks."); }

Message granted_copies(Fds fds) {
  std::vector<UniqueFd> copies;
  for (const UniqueFd& fd : fds) {
    TRY_VALUE(copy, copy_of(fd));
    copies.push_back(std::move(copy));
  }
  return granted(std::move(copies));
}

}  // namespace

Loans::Loans(Scheduler& scheduler, Dispatcher& dispatcher, const Ledger& ledger, Roster& roster,
             Devices& devices, const Chunks& chunks, Explainer& explainer)
    : scheduler_(scheduler),
      ledger_(ledger),
      roster_(roster),
      devices_(devices),
      chunks_(chunks),
      explainer_(explainer) {
  dispatcher.add(this, &Loans::fetch);
  dispatcher.add(this, &Loans::on_recalled);
  dispatcher.withdrawn.add([this](const Session& session, std::optional<RequestId> request) {
    std::erase_if(recalls_, [&](const auto& entry) {
      if (!entry.second.reply.is_to(session, request)) return false;
      entry.second.reply.send(cancellation());
      return true;
    });
  });
}

Result<> Loans::fetch(const Reply& reply, const wire::FetchT& fetch) {
  TRY_VALUE(place, roster_.client_on(reply.session(), fetch.device));
  const Client& borrower = *place.first;
  const DeviceId device = place.second;
  TRY_VALUE(chunks,
            read_chunks(fetch.chunks, max_message_fds, devices_[device].info().granularity));
  const Client* lender = fetch.lender.empty() ? &borrower : roster_.find_lease(fetch.lender);
  // The answer is the same for another user's lease as for none.
  if (lender == nullptr ||
      roster_.job(lender->job).user.uid != roster_.job(borrower.job).user.uid) {
    return error(Status::not_found, "This user has no client with the lease {}.",
                 quote(fetch.lender));
  }
  if (lender->job != borrower.job) {
    TRY(check_limit(borrower, device, Bytes{fetch.loan_bytes}));
  }
  const auto is_inherited = [&](const SizedChunk& chunk) {
    return chunks_.find(lender->id, device, chunk.id) == nullptr;
  };
  if (fetch.kept && lender->devices.contains(device) && std::ranges::any_of(chunks, is_inherited)) {
    const TimePoint now = scheduler_.now();
    const Duration patience = std::max(ledger_.job(borrower.job).terms.wait, least_patience);
    reply.set_reminder(now + 1s);
    recalls_.emplace(++last_number_, Recall{reply, fetch, now, patience});
    return {};
  }
  devices_[device].export_fds(lender->id, std::move(chunks),
                              [reply](Result<std::vector<UniqueFd>> fds) {
                                reply.send(fds ? granted(std::move(*fds)) : Message{fds.error()});
                              });
  return {};
}

// A loan costs its borrower nothing while the lender lives. But one that has outlived a lender
// could pass any limit in this way, one lender after another.
Result<> Loans::check_limit(const Client& borrower, DeviceId device, Bytes bytes) {
  bytes = std::min(bytes, max_size);
  if (!borrower.devices.at(device).orphaned || bytes <= ledger_.under_limit(borrower.job, device)) {
    return {};
  }
  return explainer_.refuse({borrower.id, device, Cause::limit, bytes});
}

void Loans::advance_recalls(TimePoint now) {
  for (auto entry = recalls_.begin(); entry != recalls_.end();) {
    entry = advance(entry->first, entry->second, now) ? std::next(entry) : recalls_.erase(entry);
  }
}

bool Loans::advance(uint64_t number, Recall& recall, TimePoint now) {
  const Client* lender = roster_.find_lease(recall.fetch.lender);
  if (lender == nullptr) {
    recall.reply.send(not_there());
    return false;
  }
  if (now - recall.since >= recall.patience) {
    recall.reply.send(error(Status::no_daemon,
                            "This block is older than the daemon, so its sender must hand it on, "
                            "and pid {} has not in {}. If that is stopped, continue it.",
                            lender->pid, recall.patience));
    return false;
  }
  if (lender->session && lender->session != recall.asked.lock()) {
    recall.asked = lender->session;
    lender->session->send(wire::RecallT{
        .number = number, .device = recall.fetch.device, .chunks = recall.fetch.chunks});
  }
  if (now >= recall.reply.reminder_due()) {
    recall.reply.remind(now, text("Its sender, pid {}, is silent.", lender->pid));
  }
  return true;
}

void Loans::on_recalled(Session& session, const wire::RecalledT& recalled, Fds fds) {
  const auto entry = recalls_.find(recalled.number);
  if (entry == recalls_.end() || entry->second.asked.lock().get() != &session) return;
  const Recall& recall = entry->second;
  recall.reply.send(fds.size() == recall.fetch.chunks.size() ? granted_copies(fds) : not_there());
  recalls_.erase(entry);
}

}  // namespace vrampool
