// A client's link to the pool, which outlives daemons.
//
// It puts the parts of this folder together, and runs the socket thread: that receives until the
// socket closes, and then joins the next daemon.
#pragma once

#include <thread>

#include "ipc/stats_page.hpp"
#include "libclient/link/greeting.hpp"
#include "libclient/link/joiner.hpp"

namespace vrampool {

// Thread-safe.
class Connection {
 public:
  // Connects, opens the backend that the daemon uses, and joins the job.
  static Result<std::unique_ptr<Connection>> open(const ClientOptions& options);
  ~Connection() { stop(); }

  // Both are called on the socket thread.
  void start(Inbox::OnReclaim on_reclaim, Inbox::OnPause on_pause = {});
  // After this, calls fail and nothing more is received. The lease lasts until destruction.
  void stop();
  // By this the daemon tells a program that was refused memory and failed from one that was
  // probing.
  void publish(Exit exit) const;

  Backend& backend() const { return *backend_; }
  const std::string& job_name() const { return membership_.job_name(); }
  std::string lease_name() const { return membership_.lease_name(); }
  StatsSlot& stats_slot(int device) const { return stats_page_.slot(device); }
  Channel& channel() { return channel_; }
  PoolTerms& terms() { return terms_; }
  // The socket thread answers a Recall from these.
  KeptFds& kept_fds() { return kept_fds_; }

  Duration idle_timeout() const { return terms_.idle_timeout(); }
  // By this process's ordinal.
  const std::string& uuid(int device) const { return backend_->devices()[device].uuid; }
  Bytes pool_size(int device) const { return terms_.pool_size(uuid(device)); }
  Bytes ceiling(int device) const { return terms_.ceiling(uuid(device)); }

 private:
  explicit Connection(const ClientOptions& options);

  void run();
  // False if stop() came first.
  bool reconnect(Error failure);

  std::unique_ptr<Backend> backend_;
  // In this order: the socket closes, then the fds that keep chunks in use, then the lease.
  Membership membership_;
  KeptFds kept_fds_;
  Channel channel_;
  StatsPage stats_page_;
  PoolTerms terms_;
  Inbox inbox_{channel_, membership_, terms_, kept_fds_};
  Joiner joiner_;
  std::thread thread_;
};

}  // namespace vrampool
