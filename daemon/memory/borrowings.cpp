#include "daemon/memory/borrowings.hpp"

#include "base/text.hpp"
#include "daemon/system/limits.hpp"

namespace vrampool {

Borrowings::Borrowings(Dispatcher& dispatcher, Roster& roster, const Leases& leases, Chunks& chunks)
    : roster_(roster), leases_(leases), chunks_(chunks) {
  dispatcher.add(this, &Borrowings::on_borrowed);
  dispatcher.add(this, &Borrowings::on_loan_ended);
  dispatcher.add(this, &Borrowings::on_returned);
  roster.client_back.add(
      [this](Client& client, const wire::JoinT& join) { on_back(client, join); });
  roster.client_ends.add([this](Client& client) {
    forget(client);
    if (client.lease) on_lender_end(client);
  });
}

void Borrowings::on_borrowed(Session& session, const wire::BorrowedT& borrowed) {
  const auto client = roster_.client_of(session);
  if (!client) return;
  if (const auto place = roster_.client_on(session, borrowed.device)) {
    add_loan(**client, place->second, borrowed);
  }
  Borrower& borrower = borrowers_[(*client)->id];
  if (borrower.untold != 0 && --borrower.untold == 0) {
    for (const auto& [device, bytes] : std::exchange(borrower.presumed, {})) {
      discharge(**client, device, bytes);
    }
  }
  record_heirs();
}

void Borrowings::add_loan(Client& client, DeviceId device, const wire::BorrowedT& borrowed) {
  const DeviceList::Entry& entry = roster_.devices()[device];
  const auto chunks = read_chunks(borrowed.chunks, max_message_chunks, entry.granularity);
  Borrower& borrower = borrowers_[client.id];
  if (!chunks || borrowed.lender.size() > max_name_bytes ||
      borrower.chunks + chunks->size() > max_borrowed_chunks_per_client) {
    return;
  }
  const Lender lender{roster_.job(client.job).user.uid, borrowed.lender};
  const Client* owner = roster_.find_lease(borrowed.lender);
  const bool lives = owner != nullptr && lender_of(*owner) == lender;
  for (const auto& [id, size] : *chunks) {
    // No client maps more than the pool has.
    if (client.devices.at(device).orphaned + size > entry.size + borrower.presumed[device]) break;
    auto& lent = *lent_.try_emplace({lender, device, id}, LentChunk{size}).first;
    lent.second.borrowers.push_back(client.id);
    borrower.loans[borrowed.number].push_back(lent.first);
    ++borrower.chunks;
    if (!lives) orphan(lent);
  }
}

void Borrowings::on_loan_ended(Session& session, const wire::EndBorrowT& ended) {
  const auto client = roster_.client_of(session);
  if (!client) return;
  Borrower& borrower = borrowers_[(*client)->id];
  if (const auto loan = borrower.loans.extract(ended.number)) {
    borrower.chunks -= loan.mapped().size();
    end_loan((*client)->id, loan.mapped());
    record_heirs();
  }
}

// ---- Orphans

void Borrowings::on_returned(Session& session, const wire::ReturnT& returned) {
  if (lent_.empty()) return;
  const auto place = roster_.client_on(session, returned.device);
  if (!place) return;
  const Lender lender = lender_of(*place->first);
  for (const wire::Chunk& chunk : returned.chunks) {
    const auto entry = lent_.find({lender, place->second, ChunkId{chunk.id()}});
    if (entry != lent_.end()) orphan(*entry);
  }
  record_heirs();
}

// Its bytes are taken off first, or they would be expected back from the driver.
void Borrowings::on_lender_end(const Client& client) {
  const Lender lender = lender_of(client);
  for (auto entry = lent_.lower_bound({lender, {}, {}});
       entry != lent_.end() && std::get<Lender>(entry->first) == lender; ++entry) {
    if (entry->second.heir) continue;
    chunks_.disinherit(client.id, std::get<DeviceId>(entry->first), entry->second.size);
    orphan(*entry);
  }
  record_heirs();
}

void Borrowings::orphan(Lent::value_type& entry) {
  auto& [key, chunk] = entry;
  if (chunk.heir) return;
  const ClientId heir = chunk.heir.emplace(chunk.borrowers.front());
  const DeviceId device = std::get<DeviceId>(key);
  Bytes& presumed = borrowers_[heir].presumed[device];
  charge(roster_.client(heir), device, chunk.size.beyond(presumed));
  presumed = presumed.beyond(chunk.size);
}

void Borrowings::charge(Client& client, DeviceId device, Bytes bytes) {
  if (!bytes) return;
  chunks_.inherit(client.id, device, bytes);
  client.devices.at(device).orphaned += bytes;
  changed_.insert(client.id);
}

void Borrowings::discharge(Client& client, DeviceId device, Bytes bytes) {
  Bytes& orphaned = client.devices.at(device).orphaned;
  bytes = std::min(bytes, orphaned);
  if (!bytes) return;
  chunks_.disinherit(client.id, device, bytes);
  orphaned -= bytes;
  changed_.insert(client.id);
}

// What it has declared leaves its loans out, and it goes on to tell of each again.
void Borrowings::on_back(Client& client, const wire::JoinT& join) {
  forget(client);
  if (join.loans == 0) return;
  Borrower& borrower = borrowers_[client.id];
  borrower.untold = join.loans;
  for (auto& [device, there] : client.devices) {
    charge(client, device, borrower.presumed[device] = std::exchange(there.undeclared, 0_B));
  }
  record_heirs();
}

// ---- The end of a loan

void Borrowings::end_loan(ClientId borrower, const std::vector<Key>& keys) {
  for (const Key& key : keys) {
    const auto entry = lent_.find(key);
    LentChunk& chunk = entry->second;
    chunk.borrowers.erase(std::ranges::find(chunk.borrowers, borrower));
    if (chunk.heir == borrower && std::ranges::count(chunk.borrowers, borrower) == 0) {
      discharge(roster_.client(borrower), std::get<DeviceId>(key), chunk.size);
      chunk.heir.reset();
      if (!chunk.borrowers.empty()) orphan(*entry);
    }
    if (chunk.borrowers.empty()) lent_.erase(entry);
  }
}

// Leaves its own bytes on the ledger as they are.
void Borrowings::forget(Client& client) {
  const auto borrower = borrowers_.extract(client.id);
  if (!borrower) return;
  for (auto& [device, there] : client.devices) there.orphaned = 0_B;
  for (const auto& [number, keys] : borrower.mapped().loans) end_loan(client.id, keys);
  record_heirs();
}

void Borrowings::record_heirs() {
  for (const ClientId id : std::exchange(changed_, {})) (void)leases_.write(roster_.client(id));
}

Borrowings::Lender Borrowings::lender_of(const Client& client) const {
  return {roster_.job(client.job).user.uid, client.lease->name()};
}

}  // namespace vrampool
