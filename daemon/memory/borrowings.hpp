// The chunks that clients have borrowed and still map. A chunk is its lender's on the ledger. Once
// the lender has ended or given it back it is an orphan, and its first borrower's.
#pragma once

#include "daemon/jobs/leases.hpp"
#include "daemon/memory/chunks.hpp"

namespace vrampool {

class Borrowings {
 public:
  Borrowings(Dispatcher& dispatcher, Roster& roster, const Leases& leases, Chunks& chunks);

 private:
  // The lender is named by its lease, under its user, since it may have ended before this daemon
  // began.
  using Lender = std::pair<uid_t, std::string>;
  using Key = std::tuple<Lender, DeviceId, ChunkId>;

  struct LentChunk {
    Bytes size;
    // Once for each of its loans.
    std::vector<ClientId> borrowers;
    // Whom it is charged to, if it is an orphan.
    std::optional<ClientId> heir;
  };
  using Lent = std::map<Key, LentChunk>;

  struct Borrower {
    // By the number that it gave each.
    std::map<uint64_t, std::vector<Key>> loans;
    size_t chunks = 0;
    // It has come back, and has yet to tell of this many loans again. Until then, what may be its
    // orphans stays on the ledger.
    uint32_t untold = 0;
    std::map<DeviceId, Bytes> presumed;
  };

  void on_borrowed(Session& session, const wire::BorrowedT& borrowed);
  void add_loan(Client& client, DeviceId device, const wire::BorrowedT& borrowed);
  void on_loan_ended(Session& session, const wire::EndBorrowT& ended);
  void on_returned(Session& session, const wire::ReturnT& returned);
  void on_lender_end(const Client& lender);
  void on_back(Client& client, const wire::JoinT& join);
  void forget(Client& client);
  void end_loan(ClientId borrower, const std::vector<Key>& keys);

  void orphan(Lent::value_type& entry);
  void charge(Client& client, DeviceId device, Bytes bytes);
  void discharge(Client& client, DeviceId device, Bytes bytes);
  void record_heirs();
  Lender lender_of(const Client& client) const;

  Roster& roster_;
  const Leases& leases_;
  Chunks& chunks_;
  Lent lent_;
  std::unordered_map<ClientId, Borrower> borrowers_;
  // Those whose leases have yet to show what they are charged.
  std::set<ClientId> changed_;
};

}  // namespace vrampool
