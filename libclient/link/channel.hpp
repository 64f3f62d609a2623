// Requests from any thread, over whichever socket leads to a daemon now.
//
// One lock covers the socket, the requests under way and the holdings, so that each daemon learns
// of each change to those exactly once: in its Join, or in a message after that. A reply that was
// lost with its daemon never reaches the holdings, and so the next Join settles it.
#pragma once

#include <atomic>
#include <functional>
#include <map>

#include "base/mutex.hpp"
#include "base/timeline.hpp"
#include "libclient/link/holdings.hpp"
#include "libclient/link/received.hpp"

namespace vrampool {

class Channel {
 public:
  // What the client holds if a request succeeds.
  using Gain = std::optional<Holdings::Item>;

  // Whether SIGINT ends a wait.
  enum class Interrupt : uint8_t { ends, ignored };

  ~Channel();

  // ---- For any thread

  // Waits for the reply, as long as the daemon keeps saying that the request is queued. With no
  // daemon, waits for one for the job's `wait`, or longer if one is on its way. If the daemon goes
  // away after the request was sent, the reply is empty, and the caller may try again.
  //
  // If the call fails, the caller owes nothing: a gain that is granted late goes back by itself.
  Result<std::optional<Received>> call(Message request, const Gain& gain = {}) EXCLUDES(mutex_);
  // call(), tried again until one daemon answers.
  Result<Received> ask(Message request, const Gain& gain = {},
                       Interrupt interrupt = Interrupt::ends) EXCLUDES(mutex_);
  // For a request that can go unanswered. It is dropped while there is no daemon.
  void await_briefly(Message request, Duration patience) EXCLUDES(mutex_);
  void give_back(const Holdings::Item& item) EXCLUDES(mutex_);
  void note(const wire::BorrowedT& loan) EXCLUDES(mutex_);
  void note(const wire::EndBorrowT& loan) EXCLUDES(mutex_);
  // For messages with no reply. They are dropped while there is no daemon.
  void post(const Message& message) EXCLUDES(mutex_);
  // The same, and dropped rather than waited for if the socket is full.
  void post_if_possible(const Message& message) EXCLUDES(mutex_);
  // For a daemon, whatever the job's `wait`.
  void always_wait(Duration wait) EXCLUDES(mutex_);
  // How often a daemon has let it in.
  uint64_t joins() const { return joins_; }
  // Ends the socket, and takes no other.
  void stop() EXCLUDES(mutex_);

  // ---- For the one thread that receives, in the order of a socket's life

  // From here on a fork closes it, and stop() ends a wait on it.
  Result<> use(Socket socket) EXCLUDES(mutex_);
  // Unchecked: only this thread replaces the socket, so it alone may read it without the lock.
  const Socket& socket() const LOCKS_UNCHECKED { return socket_; }
  // Whether this daemon is to be told of loans.
  void set_counts_loans(bool counts) EXCLUDES(mutex_);
  // Posts go out from here on.
  Result<> send_join(const std::function<Message(const Holdings&)>& join) EXCLUDES(mutex_);
  void set_wait(Duration wait) EXCLUDES(mutex_);
  // Calls wait until here, or a daemon that refuses every Join would keep them trying for ever.
  void open_for_calls() EXCLUDES(mutex_);
  // Hands a reply, or word that a request is queued, to its caller. Anything else is dropped.
  void deliver(Received received) EXCLUDES(mutex_);
  // The requests under way get empty replies.
  void lose_daemon(const Error& why, bool successor_expected) EXCLUDES(mutex_);
  // Waits that long. False as soon as stop() has been called.
  bool rest(Duration time) EXCLUDES(mutex_);

 private:
  enum class Stage : uint8_t { no_daemon, joining, open };

  struct Call {
    Gain gain;
    Interrupt interrupt{};
    std::optional<Received> reply;
    Duration silence{};
    std::string queued_for;
    std::optional<TimelineRange> turn_queue;
    bool lost = false;
    // Its caller has left, and it stays for the sake of its gain.
    bool abandoned = false;
  };

  // Gives `request` a new id.
  Result<std::optional<Received>> attempt(Message& request, const Gain& gain, Interrupt interrupt)
      EXCLUDES(mutex_);
  Result<std::optional<Received>> exchange(Message& request, const Gain& gain, Duration patience,
                                           Interrupt interrupt) REQUIRES(mutex_);
  Result<> await_daemon(Interrupt interrupt) REQUIRES(mutex_);
  Result<> await_reply(Call& call, Duration patience) REQUIRES(mutex_);
  // Without the lock, until the bell rings. Each change to what it guards does that.
  void sleep(uint32_t rings, Duration most) REQUIRES(mutex_);
  void send(const Message& message) REQUIRES(mutex_);
  void settle(Call& call, Received reply) REQUIRES(mutex_);

  std::atomic<uint64_t> joins_ = 0;
  Mutex mutex_;
  Socket socket_ GUARDED_BY(mutex_);
  Stage stage_ GUARDED_BY(mutex_) = Stage::no_daemon;
  bool wait_is_fixed_ GUARDED_BY(mutex_) = false;
  bool stopping_ GUARDED_BY(mutex_) = false;
  bool counts_loans_ GUARDED_BY(mutex_) = false;
  // Until a reconnect fails, and while the socket has taken one: systemd's does between daemons.
  bool successor_expected_ GUARDED_BY(mutex_) = false;
  std::string why_no_daemon_ GUARDED_BY(mutex_);
  Duration wait_ GUARDED_BY(mutex_){};
  uint64_t last_request_ GUARDED_BY(mutex_) = 0;
  std::map<RequestId, Call> calls_ GUARDED_BY(mutex_);
  Holdings holdings_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
