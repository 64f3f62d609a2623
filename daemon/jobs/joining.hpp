// How a connection becomes a client, or comes back as one.
#pragma once

#include "daemon/jobs/entry.hpp"
#include "daemon/jobs/leases.hpp"
#include "daemon/jobs/proposals.hpp"
#include "device/backend.hpp"

namespace vrampool {

class Joining {
 public:
  // `window` is the addresses of named segments.
  Joining(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
          Tickets& tickets, Leases& leases, Proposals& proposals, StateFolder& state,
          BackendKind backend, RawReservation window);

  // Until then only clients that come back may join.
  void hold_back_newcomers(TimePoint until) { newcomers_from_ = until; }

 private:
  // A client from its first Join until the answer.
  struct Newcomer {
    Reply reply;
    // Where it, or the command that it launches, has no context yet.
    std::vector<DeviceId> starting;
    // For the user, if it has other terms than it may expect.
    std::string notice;
  };

  Result<> greet(const Reply& reply, const wire::HelloT& hello);
  Result<> join(const Reply& reply, const wire::JoinT& join, Fds fds);

  Result<> admit(const Reply& reply, const wire::JoinT& join);
  static wire::JoinT numbered(wire::JoinT join);
  Result<> check_seats(const Job& job, const wire::JoinT& join) const;
  Result<> check_beside_outer(uid_t uid, const wire::JoinT& join, const JobOptions& options);
  void await_room(ClientId client, const Newcomer& newcomer);
  Result<> start(const Reply& reply, const wire::StartingT& starting);
  void await_room(ClientId client, std::vector<DeviceId> devices, const Reply& reply,
                  std::function<void()> then);

  Result<> resume(const Reply& reply, const wire::JoinT& join, Fds fds);
  void declare(Client& client, const wire::JoinT& join, bool known);

  Result<Client*> add_client(Session& session, const wire::JoinT& join);
  // "train-7" for "train".
  std::string new_job_name(uid_t uid, const std::string& program);
  Result<> welcome(Client& client, const Reply& reply, const std::string& notice = {});

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
  const DeviceList& devices_;
  Tickets& tickets_;
  Leases& leases_;
  Proposals& proposals_;
  const StateFolder& state_;
  const BackendKind backend_;
  const RawReservation window_;
  uint64_t last_job_number_ = state_.last_job_number();
  TimePoint newcomers_from_;
};

}  // namespace vrampool
