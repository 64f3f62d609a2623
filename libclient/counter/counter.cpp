#include "libclient/counter/counter.hpp"

#include "base/thread.hpp"

namespace vrampool::counter {
namespace {

constexpr Duration period = 1s;
// A pool gives its memory back at any synchronisation.
constexpr Duration period_with_pools = 100ms;

std::vector<Books::Device> devices_of(Connection& connection) {
  std::vector<Books::Device> devices;
  for (const DeviceInfo& device : connection.backend().devices()) {
    devices.push_back(
        {&connection.stats_slot(static_cast<int>(devices.size())), device.granularity});
  }
  return devices;
}

}  // namespace

Counter::Counter(const Queries& queries, std::unique_ptr<Connection> connection)
    : connection_(std::move(connection)), driver(queries), books(devices_of(*connection_)) {
  for (const DeviceInfo& device : connection_->backend().devices()) {
    const PoolTerms& terms = connection_->terms();
    // A limit of 0 must still be a total.
    const Bytes total = std::clamp(terms.bound(device.uuid).value_or(max_size), 1_B, device.total);
    totals_.push_back(terms.pool_size(device.uuid) ? total : 0_B);
    granules_.push_back(device.granularity);
  }
}

Result<std::unique_ptr<Counter>> Counter::join() {
  TRY_VALUE(queries, Queries::open());
  TRY_VALUE(options, ClientOptions::from_environment());
  options.counter = true;
  TRY_VALUE(connection, Connection::open(options));
  return std::unique_ptr<Counter>{new Counter{queries, std::move(connection)}};
}

void Counter::start(std::atomic<bool>& stirred, void (*on_own_thread)()) {
  connection_->publish(Exit::untold);
  connection_->start(std::bind_front(&Counter::on_reclaim, this));
  start_thread("vrampool-credit", [this, &stirred, on_own_thread] {
    on_own_thread();
    watch(stirred);
  }).detach();
}

void Counter::on_exit(int status) {
  connection_->publish(status == 0 ? Exit::success : Exit::failure);
  const Lock lock{exit_mutex_};
  is_exiting_ = true;
}

bool Counter::obtain(const Creditor::Need& need, CUmemoryPool from) {
  return creditor.obtain(need, [&] {
    pools.read_all();
    pools.trim(need.device, from);
  });
}

// Credit is only a number, so the socket's thread can give it back by itself.
void Counter::on_reclaim(const std::string& uuid, Bytes bytes) {
  for (int device = 0; device < device_count(); ++device) {
    if (connection_->uuid(device) == uuid) creditor.give_back(device, bytes);
  }
  connection_->channel().post(wire::ReclaimedT{.device = uuid});
}

// ---- What changes with no call to show it

void Counter::watch(std::atomic<bool>& stirred) {
  TimePoint looked_at = Clock::now();
  TimePoint swept_at = looked_at;
  while (connection_->channel().rest(read_pools() ? period_with_pools : period)) {
    const TimePoint now = Clock::now();
    if (now >= looked_at + period) {
      looked_at = now;
      if (stirred.exchange(false)) books.note_stirring();
      for (const int device : read_devices()) {
        // The job's limit may have been lowered.
        creditor.give_back(device,
                           books.balance(device).credit.beyond(connection_->ceiling(device)));
        creditor.look(device);
      }
    }
    const Duration timeout = connection_->idle_timeout();
    const bool sweeps = timeout > 0s && now >= swept_at + timeout;
    if (sweeps) swept_at = now;
    for (int device = 0; device < device_count(); ++device) {
      creditor.settle(device);
      if (sweeps) creditor.give_back(device, books.always_idle(device));
    }
  }
}

bool Counter::read_pools() {
  const Lock lock{exit_mutex_};
  return !is_exiting_ && pools.read_all();
}

// Those on which the process has a context.
std::vector<int> Counter::read_devices() {
  const Lock lock{exit_mutex_};
  std::vector<int> in_use;
  for (int device = 0; device < device_count() && !is_exiting_; ++device) {
    if (!counts(device) || !contexts.has_any(device)) continue;
    pools.read_graphs(device);
    in_use.push_back(device);
  }
  return in_use;
}

}  // namespace vrampool::counter
