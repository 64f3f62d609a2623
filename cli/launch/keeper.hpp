#pragma once

#include "ipc/job_options.hpp"
#include "ipc/socket.hpp"

namespace vrampool::cli {

// A client with no memory. It keeps a job, with its options and its guarantee, in being from before
// the command starts until after it ends, whichever of the command's processes come and go.
//
// It never waits for the daemon, so that its caller can always attend to signals.
class Keeper {
 public:
  // A job with no name is named after `program`.
  Keeper(std::string socket, JobChoice job, std::string program)
      : path_(std::move(socket)), job_(std::move(job)), program_(std::move(program)) {}

  Result<> connect();
  // Call it when fd() is readable, and a few times a second. It finds a restarted daemon, and fails
  // only before the job is admitted.
  Result<> advance();

  // -1 while there is no daemon.
  int fd() const { return socket_.fd(); }
  bool admitted() const { return options_.has_value(); }
  const std::string& socket_path() const { return path_; }
  const std::string& job_name() const { return job_.name; }
  // Once it is admitted.
  const JobOptions& job_options() const { return options_.value(); }
  const std::string& backend() const { return backend_; }

 private:
  Result<> receive_all();
  Result<> handle(Message message);
  Result<> join(const wire::WelcomeT& welcome);
  Result<> accept(Message reply);
  void report(const std::string& news);

  std::string path_;
  JobChoice job_;
  // As the daemon has them. They follow the first Joined.
  std::optional<JobOptions> options_;
  std::string program_;
  Socket socket_;
  // By any daemon, and by the one that was last connected.
  bool welcomed_ = false;
  bool served_ = false;
  std::string backend_;
  std::string lease_name_;
  UniqueFd lease_;
  std::vector<UniqueFd> renewed_leases_;
  UniqueFd stats_page_;
  TimePoint heard_;
  TimePoint next_attempt_;
  TimePoint give_up_at_ = TimePoint::max();
  std::string reported_;
  TimePoint next_report_;
};

}  // namespace vrampool::cli
