// A process's place in a job, from one daemon to the next: the second half of the handshake.
//
//   Join ->
//        <- Queued, now and then while the job's guarantee or the process's context must wait
//        <- Joined, with a lease and a stats page unless the process has them
//        <- Policy
//
// It has no socket and never waits, so the library and `vrampool run` each drive it in their way.
#pragma once

#include <functional>

#include "ipc/job_options.hpp"
#include "libclient/link/lease.hpp"
#include "libclient/link/received.hpp"

namespace vrampool {

// For the thread that receives, but for job_name() and lease_name().
class Membership {
 public:
  // With the daemon that was last sent a Join.
  enum class Stage : uint8_t { asking, queued, joined, admitted };
  // Passes the daemon's notice on to the user.
  using Tell = std::function<void(std::string_view)>;

  Membership(JobChoice job, Tell tell) : job_(std::move(job)), tell_(std::move(tell)) {}

  // Begins a handshake. `join` has what only the caller knows: its devices and what it holds there,
  // and of a launcher the command that it will start.
  Message ask_to_join(wire::JoinT join);
  // Is shown every message, and takes the fds that are its own. Fails if the Join was refused.
  Result<> hear(Received& received);

  Result<> lock_lease_again() const { return lease_.lock_again(); }

  Stage stage() const { return stage_; }
  const JobChoice& choice() const { return job_; }
  // As a daemon last had them, if one has admitted this process.
  const std::optional<JobOptions>& job_options() const { return job_options_; }

  // These three are there from the first Joined on, and only the last ever changes.
  const std::string& job_name() const { return job_name_; }
  const UniqueFd& stats_page() const { return stats_page_[0]; }
  std::string lease_name() const { return lease_.name(); }

 private:
  bool is_answer(const Message& message) const;
  Result<> accept(const wire::JoinedT& joined, ClosedOnFork fds);

  const JobChoice job_;
  const Tell tell_;
  Stage stage_ = Stage::asking;
  std::string job_name_;
  std::optional<JobOptions> job_options_;
  Lease lease_;
  ClosedOnFork stats_page_;
};

}  // namespace vrampool
