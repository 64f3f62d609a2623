// A client's link to the daemon: requests from any thread, and one socket thread that receives.
//
// It outlives daemons. When the socket closes, the thread reconnects and declares what the client
// holds, which also settles every reply that was lost.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "base/timeline.hpp"
#include "device/backend.hpp"
#include "ipc/job_options.hpp"
#include "ipc/socket.hpp"
#include "ipc/stats_page.hpp"
#include "libclient/link/kept_fds.hpp"

namespace vrampool {

struct ClientOptions {
  std::string socket;
  JobChoice job;
};

// How long a restart may take: a stuck daemon is ended after 30 s, and the next opens every GPU.
constexpr Duration successor_patience = 60s;

struct Reply {
  Message message;
  ClosedOnFork fds;
};

// Socket::greet(), with the patience for a daemon that systemd has yet to start. Ctrl-C ends it if
// it is a call of the program's that waits.
Result<wire::WelcomeT> await_welcome(const Socket& socket, bool interruptible);

class Connection {
 public:
  // Called on the socket thread, so it must not block.
  using OnReclaim = std::function<void(const std::string& uuid, Bytes bytes)>;

  // Connects, opens the backend that the daemon uses, and joins the job.
  static Result<std::unique_ptr<Connection>> open(const ClientOptions& options);
  ~Connection();

  void start(OnReclaim on_reclaim);
  // After this, calls fail and nothing more is received. The lease lasts until destruction.
  void stop();

  Backend& backend() const { return *backend_; }
  const std::string& job_name() const { return job_name_; }
  std::string lease_name() const;
  StatsSlot& stats_slot(int device) const { return stats_page_.slot(device); }
  // The socket thread answers a Recall from these.
  KeptFds& kept_fds() { return kept_fds_; }

  // Waits for the reply, as long as the daemon keeps saying that the request is queued. With no
  // daemon, waits for one for the job's `wait`, or longer if one is on its way. If the daemon goes
  // away after the request was sent, the reply is empty, and the caller may try again.
  Result<std::optional<Reply>> call(Message request);
  // call(), tried again until one daemon answers.
  Result<Reply> ask(const std::function<Message()>& request);
  // For messages with no reply. They are dropped while there is no daemon.
  void post(const Message& message);
  // The same, and dropped rather than waited for if the socket is full.
  void post_if_possible(const Message& message);

  // What the daemon has said. A device outside the pool has a size of 0.
  Bytes pool_size(int device) const;
  void set_pool_size(int device, Bytes size);
  Bytes ceiling(int device) const;
  Duration idle_timeout() const;
  bool take_yield() { return yield_wanted_.exchange(false); }

 private:
  struct Pending {
    // What the client will have to give back or close if the request succeeds.
    std::optional<Message> undo;
    std::optional<Reply> reply;
    Duration silence{};
    std::string queued_for;
    std::optional<TimelineRange> turn_queue;
    bool lost = false;
    bool abandoned = false;
  };

  Connection() = default;

  Result<> greet();
  Result<> greet_successor();
  Result<> join();
  Message join_message(std::vector<std::string> starting) const;
  Result<> await_admission();
  Result<> accept_joined(Reply reply);
  Result<std::optional<Reply>> try_receive();

  void run();
  void dispatch(Reply received);
  void answer(const wire::RecallT& recall);
  Result<> reconnect();
  // These need mutex_.
  void send(const Message& message);
  void settle(Pending& pending, Reply reply);
  void count(const Message& undo, bool acquired);
  void replace_socket(Socket socket);
  Result<> await_daemon(std::unique_lock<std::mutex>& lock);

  ClientOptions options_;
  std::unique_ptr<Backend> backend_;
  std::string job_name_;
  ClosedOnFork lease_;
  std::vector<ClosedOnFork> renewed_leases_;
  ClosedOnFork stats_fd_;
  StatsPage stats_page_;
  KeptFds kept_fds_;
  OnReclaim on_reclaim_;
  std::atomic<bool> yield_wanted_ = false;
  std::thread thread_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // Only the socket thread replaces it, so that thread reads it without the lock.
  Socket socket_;
  // Posts go out once Join is sent. Calls wait until it has succeeded, or a daemon that refuses
  // every Join would keep them trying for ever.
  bool connected_ = false;
  bool admitted_ = false;
  // Until a reconnect fails, and while the socket has taken one: systemd's does between daemons.
  bool successor_expected_ = false;
  bool stopping_ = false;
  std::string why_disconnected_;
  std::string lease_name_;
  uint64_t last_request_ = 0;
  std::map<RequestId, Pending> pending_;
  // What a new daemon is told.
  std::map<std::string, Bytes> held_;
  std::set<uint64_t> segments_;
  std::set<uint64_t> holds_;
  std::map<std::string, Bytes> pool_sizes_;
  std::map<std::string, Bytes> ceilings_;
  std::optional<JobOptions> job_options_;
  Duration wait_{};
  Duration idle_timeout_{};
};

}  // namespace vrampool
