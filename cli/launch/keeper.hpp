#pragma once

#include "ipc/successor.hpp"
#include "libclient/link/membership.hpp"

namespace vrampool::cli {

// A client with no memory. It keeps a job, with its options and its guarantee, in being from before
// the command starts until after it ends, whichever of the command's processes come and go.
//
// It never waits for the daemon, so that its caller can always attend to signals.
class Keeper {
 public:
  // A job with no name is named after `program`.
  Keeper(std::string socket, JobChoice job, std::string program);

  Result<> connect();
  // Call it when fd() is readable, and a few times a second. It finds a restarted daemon, and fails
  // only before the job is admitted.
  Result<> advance();

  // -1 while there is no daemon.
  int fd() const { return socket_.fd(); }
  // By any daemon.
  bool admitted() const { return membership_.job_options().has_value(); }
  // Until its fd is readable, there is then nothing to do.
  bool is_queued() const { return welcomed() && !admitted(); }
  const std::string& socket_path() const { return path_; }
  // These three are there once it is admitted.
  const std::string& job_name() const { return membership_.job_name(); }
  JobOptions job_options() const;
  const std::string& backend() const { return backend_; }

 private:
  bool welcomed() const { return !backend_.empty(); }
  Result<> receive_all();
  Result<> handle(Received received);
  Result<> join(const wire::WelcomeT& welcome);
  Result<> list_devices(wire::JoinT& join) const;
  Result<> recover_from(const Error& failure);
  void report(const std::string& news);

  const std::string path_;
  const std::string program_;
  Membership membership_;
  Socket socket_;
  // As the last Welcome named it.
  std::string backend_;
  // Empty until a daemon has taken a connection.
  std::optional<TimePoint> connected_at_;
  // Whether the one that took the last has sent a Welcome.
  bool served_ = false;
  SuccessorSearch search_;
  TimePoint next_attempt_;
  std::string reported_;
  TimePoint next_report_;
};

}  // namespace vrampool::cli
