// The way from a request for chunks to its answer, for a client and for a named segment alike:
// ask the arbiter, record the charge, call the driver, and try again or roll back if it refuses.
#pragma once

#include "daemon/jobs/tickets.hpp"
#include "daemon/memory/chunks.hpp"

namespace vrampool {

// With any but the first, nothing is left of the order.
namespace outcome {
struct Granted {
  // Those of a client's first chunks.
  std::vector<UniqueFd> fds;
  // With the driver, in the last try.
  Duration took{};
};
// For an order that does not wait.
struct Full {
  Bytes available;
};
struct Refused {
  Batch batch;
  Cause cause;
};
struct NotMade {
  Batch batch;
  Error failure;
};
}  // namespace outcome

// An Error: it was withdrawn, or its charge could not be recorded.
using Outcome =
    std::variant<outcome::Granted, outcome::Full, outcome::Refused, outcome::NotMade, Error>;

// All its batches are granted, or none.
struct Order {
  // That of the request which waits for it. If that is cancelled, the order is withdrawn.
  Reply reply;
  ClientId owner{};
  std::vector<Batch> batches;
  // Whether to reclaim and queue for it.
  bool wait = true;
  // For a named segment: the client that asked for the growth.
  std::optional<ClientId> on_behalf_of;
  bool regains = false;
  // Of the first try, and the next, if the driver has refused what an earlier order was for.
  std::optional<std::pair<TimePoint, TimePoint>> tries;
  // Follows each change to the owner's charge, and comes before the driver is called: a daemon that
  // is killed leaves bytes charged that do not exist, and never the reverse.
  std::function<Result<>()> record = [] { return Result<>{}; };
  std::function<void(Outcome)> then;
};

enum class OrderId : uint64_t {};

class Grants {
 public:
  Grants(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Tickets& tickets,
         Devices& devices, Chunks& chunks);

  // The outcome comes later, if this succeeds.
  Result<OrderId> place(Order order);
  // Ends it now or, if the driver is at work on it, spares that a second try.
  void withdraw(OrderId id, const Error& reason);
  // The owner's chunks are disowned, so its orders will have no outcome.
  void abandon(ClientId owner);

 private:
  enum class Stage : uint8_t { queued, charged, with_driver, made, failed };

  // How far one batch has come.
  struct Progress {
    Ticket ticket{};
    Stage stage = Stage::charged;
    Attempts attempts;
    std::optional<Error> failure;
  };

  struct OpenOrder : Order {
    std::vector<Progress> progress;
    std::vector<UniqueFd> fds;
    std::optional<Error> withdrawn;
    TimePoint with_driver_since;

    bool has(Stage stage) const;
  };

  void queue(OrderId id, size_t index, TimePoint since, TimePoint not_before = {});
  void on_answer(OrderId id, size_t index, const Action& answer);
  void create(OrderId id);
  void on_created(OrderId id, size_t index, Result<std::vector<UniqueFd>> fds);
  bool retry(OrderId id);
  void deliver(OrderId id);
  void roll_back(OrderId id, Outcome outcome);
  void leave_queue(const Order& order, const Batch& batch, Ticket ticket);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Tickets& tickets_;
  Devices& devices_;
  Chunks& chunks_;
  uint64_t last_id_ = 0;
  std::map<OrderId, OpenOrder> orders_;
};

}  // namespace vrampool
