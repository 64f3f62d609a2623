// The daemon's parts, put together, and the beat that moves them.
//
// All of it runs on the event loop. A message or a worker's result changes the state, and settle()
// then carries out whatever follows from that.
#pragma once

#include "daemon/jobs/joining.hpp"
#include "daemon/jobs/operators.hpp"
#include "daemon/jobs/steps.hpp"
#include "daemon/memory/borrowings.hpp"
#include "daemon/memory/credits.hpp"
#include "daemon/memory/loans.hpp"
#include "daemon/memory/pauses.hpp"
#include "daemon/memory/private_segments.hpp"
#include "daemon/memory/reclaims.hpp"
#include "daemon/memory/rooms.hpp"
#include "daemon/named/filling.hpp"
#include "daemon/named/lifetimes.hpp"
#include "daemon/named/opening.hpp"
#include "daemon/report/queries.hpp"
#include "daemon/report/strays.hpp"
#include "daemon/transport/listener.hpp"
#include "metrics/series_budget.hpp"

namespace vrampool {

// It is its parts' scheduler, so that it can settle after each of their callbacks.
class Server final : private Scheduler {
 public:
  // `ordinals` are the pool's devices, and `window` the addresses of named segments.
  Server(EventLoop& loop, Backend& backend, const std::vector<int>& ordinals, RawReservation window,
         PoolPolicy policy, StateFolder state, std::string history_file, UniqueFd socket);

  // Takes over the last daemon's clients. `on_ready` is called once connections are accepted.
  // `old_socket` is one that earlier daemons may have served.
  Result<> start(std::string metrics_address, bool old_socket, std::function<void()> on_ready);
  void reload(PoolPolicy policy);
  // For the metrics.
  Snapshot snapshot();
  // Leaves the state folder and the history as the next daemon should find them.
  void prepare_to_stop();

 private:
  TimePoint now() const override { return loop_.now(); }
  void post(Callback callback) override { loop_.post(settling(std::move(callback))); }
  void post_at(TimePoint at, Callback callback) override {
    loop_.post_at(at, settling(std::move(callback)));
  }
  Callback settling(Callback callback);

  void settle();
  void carry_out(const Action& action);
  TimePoint next_poll(TimePoint now) const;
  void set_alarm(TimePoint now);
  void on_alarm();
  void each_second();
  void open_for_clients();
  void apply_policy();
  void on_accounts_changed();
  void apply_accounts();
  void refresh_accounts();

  EventLoop& loop_;
  Scheduler& scheduler_ = *this;
  PoolPolicy policy_;
  StateFolder state_;
  Accounts accounts_{scheduler_, state_.accounts_file(), [this] { on_accounts_changed(); }};
  Dispatcher dispatcher_;
  Arbiter arbiter_;
  const Ledger& ledger_ = arbiter_.ledger();
  Devices devices_;

  // What is known
  Roster roster_{scheduler_, arbiter_, devices_.list(), policy_, accounts_};
  Tickets tickets_{scheduler_, dispatcher_, arbiter_};
  Leases leases_{scheduler_, dispatcher_, arbiter_, roster_, state_};
  Hints hints_{scheduler_, arbiter_, roster_};
  Chunks chunks_;
  Catalog catalog_{arbiter_, roster_, policy_, state_};
  Waits waits_{scheduler_, dispatcher_, roster_, catalog_};
  Chronicle chronicle_;
  Placements placements_{scheduler_, dispatcher_, arbiter_, roster_,
                         devices_,   chronicle_,  policy_,  state_};

  // What is told of it
  Blockers blockers_{scheduler_, arbiter_, roster_, devices_, catalog_, waits_};
  Reporter reporter_;
  Failures failures_{scheduler_, dispatcher_, arbiter_, roster_, reporter_, blockers_, state_};
  Queries queries_{dispatcher_, roster_, catalog_, reporter_, failures_, placements_, chronicle_};
  Strays strays_{scheduler_, roster_, devices_};
  SeriesBudget series_;

  // What changes it
  Proposals proposals_;
  Joining joining_;
  Operators operators_{scheduler_, dispatcher_, ledger_, roster_, proposals_};
  Steps steps_{scheduler_, dispatcher_, arbiter_, roster_, leases_};
  Grants grants_{scheduler_, dispatcher_, arbiter_, tickets_, devices_, chunks_};
  Loans loans_{scheduler_, dispatcher_, ledger_, roster_, devices_, chunks_, failures_};
  // Before the private segments, so that it sees a lender end while that still has its bytes.
  Borrowings borrowings_{dispatcher_, roster_, leases_, chunks_};
  PrivateSegments private_segments_{scheduler_, dispatcher_, arbiter_, roster_,  leases_,
                                    devices_,   chunks_,     grants_,  failures_};
  Credits credits_{scheduler_, dispatcher_, ledger_, roster_,  leases_,
                   devices_,   chunks_,     grants_, failures_};
  Reclaims reclaims_{scheduler_, dispatcher_, arbiter_, roster_};
  Pauses pauses_{scheduler_, dispatcher_, arbiter_,
                 roster_,    operators_,  std::bind_front(&Blockers::name_of, &blockers_)};
  Rooms rooms_{scheduler_, dispatcher_, arbiter_, roster_, hints_, devices_};
  Attachments attachments_{dispatcher_, roster_, leases_, chunks_, grants_, catalog_};
  Quotas quotas_{catalog_, policy_};
  Opening opening_{scheduler_, dispatcher_, roster_, catalog_, quotas_, attachments_, waits_};
  Filling filling_;
  Lifetimes lifetimes_{arbiter_, roster_, chunks_, catalog_, attachments_, waits_};

  std::function<void()> on_ready_;
  TimePoint alarm_at_ = TimePoint::max();
  TimePoint next_second_;
  TimePoint next_rotation_ = now() + recent;
  Listener listener_;
};

}  // namespace vrampool
