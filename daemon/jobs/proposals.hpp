// How a job's options change, whether a client brings them or an operator sets them.
#pragma once

#include "daemon/jobs/explainer.hpp"
#include "daemon/jobs/roster.hpp"
#include "daemon/jobs/tickets.hpp"

namespace vrampool {

// New options for a job, until they are in force or refused.
struct Proposal {
  // A refusal goes there, and ends a client that is joining.
  Reply reply;
  JobId job{};
  JobOptions options;
  // Unset for an operator's.
  std::optional<ClientId> joining;
  // How long it may queue for a guarantee.
  TimePoint deadline;
  std::function<void()> on_accepted;
  // Those for which the arbiter has admitted it, though it may have cut a share.
  std::optional<Terms> admitted;
};

class Proposals {
 public:
  // Makes the memory of a device's eager guarantees, trying for as long as a job waits.
  using SetAside = std::function<void(DeviceId, Duration wait, std::function<void(Result<>)> then)>;

  Proposals(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
            Tickets& tickets, const PoolPolicy& policy, Explainer& explainer, SetAside set_aside);

  void propose(Proposal proposal);
  // For those that are queued, after a change to what their terms come from. They lose their place.
  void propose_again(const std::function<bool(const Proposal&)>& is_outdated);
  // The same, for those whose user has other caps by now.
  void follow_caps();
  // The job's options, with those that its joining clients are still queued for.
  JobOptions expected_options(const Job& job) const;

 private:
  struct Queued : Proposal {
    Caps caps;
  };

  Result<JobOptions> options_after(const Proposal& proposal) const;
  Terms terms_after(const Proposal& proposal, const JobOptions& options) const;
  void queue(Proposal proposal, Terms terms);
  std::vector<Proposal> take_from_queue(const std::function<bool(const Queued&)>& is_meant);
  void propose_each(std::vector<Proposal> proposals);
  void commit_eagerly(const Proposal& proposal, const JobOptions& before, uint32_t next_device);
  void reject(const Proposal& proposal, const Error& failure);
  void refuse_guarantee(const Proposal& proposal);
  ClientId client_to_name(const Proposal& proposal) const;

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
  Tickets& tickets_;
  const PoolPolicy& policy_;
  Explainer& explainer_;
  const SetAside set_aside_;
  std::map<Ticket, Queued> queued_;
};

}  // namespace vrampool
