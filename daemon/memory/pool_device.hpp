// One device of the pool, as the event loop sees it: its worker, its capacity and its health.
#pragma once

#include "daemon/memory/chunk_store.hpp"
#include "daemon/memory/outside.hpp"
#include "daemon/memory/outsiders.hpp"
#include "daemon/system/config.hpp"
#include "daemon/system/worker.hpp"

namespace vrampool {

// How often the driver has said "out of memory" to one request.
struct Attempts {
  int count = 0;
  TimePoint first;
};

// The credit on a device, from the start of a measurement to its end.
struct CreditWatch {
  // How much of it the driver can have had in use.
  struct Use {
    Bytes least;
    Bytes most;
  };

  Bytes granted;
  std::function<Use()> end = [] { return Use{}; };
};

// Its calls reach the driver in their order, and their callbacks run on the event loop. One that
// gets "out of memory" runs after a measurement, so that the capacity may explain it.
class PoolDevice {
 public:
  using OnFds = std::function<void(Result<std::vector<UniqueFd>>)>;

  PoolDevice(Scheduler& scheduler, Backend& backend, int ordinal);

  const DeviceInfo& info() const { return backend_.devices()[ordinal_]; }
  int ordinal() const { return ordinal_; }
  // Learns its index, and which of `others` it reaches: a bit for each.
  void identify(std::vector<int> others, std::function<void(uint32_t links)> then);
  std::optional<unsigned> index() const { return index_; }
  std::string label() const { return gpu_label(index_, info().uuid); }
  void apply(const PoolPolicy& policy);
  // The capacity when nothing outside the pool is in the way, and now.
  Bytes size() const { return size_; }
  Bytes capacity() const;
  // All but the headroom.
  Bytes whole() const { return info().total.beyond(headroom_).round_down(info().granularity); }
  Card card(TimePoint now) const;

  void create(ClientId owner, Batch batch, BallastUse ballast, OnFds then);
  void export_fds(ClientId owner, std::vector<SizedChunk> chunks, OnFds then);
  // For chunks that nobody maps.
  void release(ClientId owner, Batch batch, std::vector<UniqueFd> fds);
  // For those that their client may still map, and that so stay in use.
  void forget(ClientId owner, Batch batch);
  // Takes over an earlier daemon's named chunks.
  void adopt(Bytes size);
  // Counts an attempt that failed, and says when to try again, if at all. `wait` is the job's.
  std::optional<TimePoint> retry_at(Attempts& attempts, Duration wait);

  void keep_ballast(Bytes size);
  // Calls back once it is whole, or the driver has refused it for good.
  void keep_ballast(Bytes size, Duration wait, std::function<void(Result<>)> then);

  // Bytes on the ledger that this daemon has no handle on: credit, an earlier daemon's grants, and
  // those of clients that are ending.
  void change_inherited(Bytes from, Bytes to) { inherited_ = inherited_ + to - from; }
  void watch_credit_with(std::function<CreditWatch()> begin) { watch_credit_ = std::move(begin); }
  // A client is known to have a context here, and one has ended.
  void expect_context(bool expected) { outside_.expect_context(expected); }
  void note_context() { outside_.note_context(); }
  void note_departure(Bytes held, bool had_context);

  // Measures the memory outside the pool.
  void measure(std::function<void()> then);
  // When that is next due, if it should be done every `period`.
  TimePoint measurement_due(Duration period) const;
  bool is_unsettled(TimePoint now) const { return outside_.is_unsettled(now); }
  // As of a recent measurement. The pool's clients are among them.
  const std::vector<Outsider>& processes() const { return processes_; }

  // Whether to place no job here.
  bool is_shunned(TimePoint now) const;
  // Fills in what it knows.
  void describe(DeviceSnapshot& snapshot) const;
  Latencies grant_latency;

 private:
  struct BallastWaiter {
    Duration wait;
    std::function<void(Result<>)> then;
    Attempts attempts;
  };

  void make_ballast(std::vector<BallastWaiter> waiters);
  void note_measurement(const Result<std::optional<Bytes>>& used, const Outside::Mark& mark,
                        Bytes inherited, CreditWatch::Use credit);
  void note_outcome(const Error* failure);

  Scheduler& scheduler_;
  Backend& backend_;
  const int ordinal_;
  std::optional<unsigned> index_;
  Bytes size_;
  Bytes headroom_;
  Outside outside_;
  Bytes inherited_;
  std::function<CreditWatch()> watch_credit_ = [] { return CreditWatch{}; };
  Bytes ballast_;
  bool ballast_is_short_ = false;
  std::vector<BallastWaiter> ballast_waiters_;
  // Until then a refused request may come back, for the very ballast that was shed for it.
  TimePoint retrying_until_;
  int measuring_ = 0;
  TimePoint measured_at_;
  bool measurable_ = false;
  std::string measure_failure_;
  int failures_in_a_row_ = 0;
  std::string last_failure_;
  TimePoint last_failure_at_;
  std::vector<Outsider> processes_;
  // In this order, so that the thread ends first.
  Outsiders outsiders_{backend_, ordinal_};
  ChunkStore store_;
  Worker worker_;
};

}  // namespace vrampool
