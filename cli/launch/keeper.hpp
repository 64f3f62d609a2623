#pragma once

#include "cli/launch/seating.hpp"
#include "ipc/successor.hpp"
#include "libclient/link/membership.hpp"

namespace vrampool::cli {

// What a job with no name is named after.
struct Program {
  std::string name;
  // It is only the command's first word, which may be a shell or a wrapper.
  bool is_vague = false;
  std::string command_line;
};

// A client with no memory. It keeps a job, with its options and its guarantee, in being from before
// the command starts until after it ends, whichever of the command's processes come and go.
//
// Until the command has ended it never waits for the daemon, so that its caller can always attend
// to signals and to that end.
class Keeper {
 public:
  // The daemon chooses the job's GPUs, unless `gpus` is 0.
  Keeper(std::string socket, JobChoice job, Program program, size_t gpus);

  Result<> connect();
  // Call it when fd() is readable, or rest() has passed. It finds a restarted daemon, and fails
  // only before the job is admitted.
  Result<> advance();
  // In a forked process, which goes on in the place of the one that was admitted.
  Result<> take_over() { return membership_.lock_lease_again(); }
  // Tells the daemon the command's wait status, and gives it a moment to put that on record.
  void leave(std::optional<int> status);

  // What to add when it tells of a process that is outside the pool.
  void advise_on_strays(std::string advice) { stray_advice_ = std::move(advice); }

  // -1 while there is no daemon.
  int fd() const { return socket_.fd(); }
  // In milliseconds, or -1 for no limit.
  int rest() const;
  // By any daemon.
  bool admitted() const { return membership_.job_options().has_value(); }
  const std::string& socket_path() const { return path_; }
  // These six are there once it is admitted.
  const std::string& job_name() const { return membership_.job_name(); }
  JobOptions job_options() const;
  const std::string& backend() const { return welcome_.backend; }
  bool preloads_by_default() const { return welcome_.preload; }
  bool pauses_by_default() const { return welcome_.pause_idle; }
  Result<> check_credit() const;
  const Seating& seating() const { return seating_; }

 private:
  bool welcomed() const { return !backend().empty(); }
  // Once it has a lease, its seats are in that.
  bool needs_seats() const { return seating_.is_wanted() && job_name().empty(); }
  Result<> receive_all();
  Result<> handle(Received received);
  Result<> on_welcome(const wire::WelcomeT& welcome);
  Result<> ask_for_seats();
  Result<> join();
  Result<> recover_from(const Error& failure);
  void report(const std::string& news);

  const std::string path_;
  const Program program_;
  Membership membership_;
  Seating seating_;
  Socket socket_;
  // The last one.
  wire::WelcomeT welcome_;
  // Empty until a daemon has taken a connection.
  std::optional<TimePoint> connected_at_;
  // Whether the one that took the last has sent a Welcome, and has admitted the job.
  bool served_ = false;
  bool is_in_ = false;
  // It has refused the connection itself, and no request.
  bool turned_away_ = false;
  int times_turned_away_ = 0;
  bool has_left_ = false;
  bool told_of_stray_ = false;
  std::string stray_advice_;
  SuccessorSearch search_;
  TimePoint next_attempt_;
  std::string reported_;
  TimePoint next_report_;
};

}  // namespace vrampool::cli
