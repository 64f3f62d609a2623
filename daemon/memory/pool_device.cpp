#include "daemon/memory/pool_device.hpp"

#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

constexpr Duration slow_call = 2s;
constexpr int failures_of_a_lost_device = 3;
constexpr Duration longest_retry_pause = 100ms;

}  // namespace

PoolDevice::PoolDevice(Scheduler& scheduler, Backend& backend, int ordinal)
    : scheduler_(scheduler),
      backend_(backend),
      ordinal_(ordinal),
      store_(backend, ordinal),
      worker_(scheduler, text("vrampoold-gpu{}", ordinal)) {}

void PoolDevice::identify(std::vector<int> others, std::function<void(uint32_t)> then) {
  const auto ask = [this, others = std::move(others)] {
    uint32_t links = 0;
    for (size_t bit = 0; bit < others.size(); ++bit) {
      const auto reaches = backend_.can_access(ordinal_, others[bit]);
      if (!reaches) {
        log_warning("Jobs are placed as if {} lacked a link: {}", info().uuid,
                    reaches.error().message);
      }
      if (reaches && *reaches) links |= 1U << bit;
    }
    return std::pair{backend_.index_of(ordinal_), links};
  };
  worker_.run(ask, [this, then = std::move(then)](const auto& found) {
    index_ = found.first;
    then(found.second);
  });
}

void PoolDevice::apply(const PoolPolicy& policy) {
  const Bytes total = info().total;
  headroom_ = policy.headroom.of(total);
  size_ = policy.capacity ? policy.capacity->of(total).round_down(info().granularity) : whole();
  // Pages of the host that nobody touches cost nothing, so its pool may be larger than its memory.
  if (backend_.kind() == BackendKind::cuda) size_ = std::min(size_, whole());
}

Bytes PoolDevice::capacity() const {
  if (backend_.kind() == BackendKind::host) return size_;
  return std::min(size_,
                  info().total.beyond(outside_.total() + headroom_).round_down(info().granularity));
}

Card PoolDevice::card(TimePoint now) const {
  if (backend_.kind() == BackendKind::host) return {};
  Card card = outside_.card(info().total, now);
  card.headroom = headroom_;
  // Room that can never be had is not worth anybody's chunks, nor anybody's wait.
  if (assumed_context >= info().total.beyond(headroom_)) card.context = card.spare = 0_B;
  return card;
}

void PoolDevice::create(ClientId owner, Batch batch, BallastUse ballast, OnFds then) {
  worker_.run([this, owner, batch = std::move(batch),
               ballast] { return store_.create(owner, batch, ballast); },
              [this, then = std::move(then)](Result<std::vector<UniqueFd>> fds) {
                note_outcome(fds ? nullptr : &fds.error());
                if (fds.status() != Status::out_of_memory) return then(std::move(fds));
                measure([then, failure = fds.error()] { then(failure); });
              });
}

// A second try is always worth it, since the ledger now knows of whatever has grown outside the
// pool. More are only while the driver may still be freeing memory that NVML does not show.
std::optional<TimePoint> PoolDevice::retry_at(Attempts& attempts, Duration wait) {
  const TimePoint now = scheduler_.now();
  if (attempts.count++ == 0) {
    attempts.first = now;
  } else if (!outside_.is_unsettled(now) ||
             now >= attempts.first + std::max(wait, driver_patience)) {
    return std::nullopt;
  }
  const Duration pause = std::min<Duration>(now - attempts.first, longest_retry_pause);
  retrying_until_ = std::max(retrying_until_, now + pause + longest_retry_pause);
  return now + pause;
}

void PoolDevice::export_fds(ClientId owner, std::vector<SizedChunk> chunks, OnFds then) {
  worker_.run(
      [this, owner, chunks = std::move(chunks)] { return store_.export_fds(owner, chunks); },
      std::move(then));
}

void PoolDevice::release(ClientId owner, Batch batch, std::vector<UniqueFd> fds) {
  if (batch.kind == ChunkKind::named) {
    // systemd closes its copies of the fds a moment later.
    note_departure(batch.bytes(), /*had_context=*/false);
  } else {
    outside_.note_release(batch.bytes(), scheduler_.now());
  }
  worker_.run([this, owner, batch = std::move(batch),
               closing = std::make_shared<std::vector<UniqueFd>>(std::move(fds))] {
    store_.release(owner, batch, std::move(*closing));
  });
}

void PoolDevice::forget(ClientId owner, Batch batch) {
  worker_.run([this, owner, batch = std::move(batch)] { store_.release(owner, batch, {}); });
}

void PoolDevice::adopt(Bytes size) {
  worker_.run([this, size] { store_.adopt(size); });
}

void PoolDevice::keep_ballast(Bytes size) {
  size = size.round_down(info().granularity);
  if (size == ballast_ || (size > ballast_ && scheduler_.now() < retrying_until_)) return;
  outside_.note_release(std::exchange(ballast_, size).beyond(size), scheduler_.now());
  make_ballast({});
}

void PoolDevice::keep_ballast(Bytes size, Duration wait, std::function<void(Result<>)> then) {
  size = size.round_down(info().granularity);
  outside_.note_release(std::exchange(ballast_, size).beyond(size), scheduler_.now());
  make_ballast({{wait, std::move(then)}});
}

void PoolDevice::make_ballast(std::vector<BallastWaiter> waiters) {
  const auto then = [this, waiters = std::move(waiters)](const Result<>& kept) {
    if (!kept && !ballast_is_short_) {
      log_warning("Cannot set aside all the memory of eager guarantees on {}: {}", label(),
                  kept.error().message);
    }
    ballast_is_short_ = !kept;
    for (BallastWaiter waiter : waiters) {
      if (kept.status() == Status::out_of_memory && retry_at(waiter.attempts, waiter.wait)) {
        ballast_waiters_.push_back(std::move(waiter));
      } else {
        waiter.then(kept);
      }
    }
  };
  worker_.run([this, size = ballast_] { return store_.keep_ballast(size); }, then);
}

void PoolDevice::note_departure(Bytes held, bool had_context) {
  if (backend_.kind() == BackendKind::cuda)
    outside_.note_departure(held, had_context, scheduler_.now());
}

// Ballast that is short is tried again with each measurement.
void PoolDevice::measure(std::function<void()> then) {
  ++measuring_;
  if (!ballast_waiters_.empty() || (ballast_is_short_ && scheduler_.now() >= retrying_until_)) {
    make_ballast(std::exchange(ballast_waiters_, {}));
  }
  const auto look = [this, now = scheduler_.now()] {
    const auto used = store_.used_by_others();
    return std::pair{used, used && *used ? outsiders_.list_if_due(**used, now) : std::nullopt};
  };
  worker_.run(look, [this, mark = outside_.mark(), inherited = inherited_, credit = watch_credit_(),
                     then = std::move(then)](auto seen) {
    --measuring_;
    measured_at_ = scheduler_.now();
    note_measurement(seen.first, mark, inherited - credit.granted, credit.end());
    if (seen.second) processes_ = std::move(*seen.second);
    then();
  });
}

TimePoint PoolDevice::measurement_due(Duration period) const {
  if (measuring_ != 0) return TimePoint::max();
  if (outside_.total() != outside_.measured()) return measured_at_;
  return measured_at_ + (ballast_waiters_.empty() ? period : std::min(period, longest_retry_pause));
}

void PoolDevice::note_measurement(const Result<std::optional<Bytes>>& used,
                                  const Outside::Mark& mark, Bytes inherited,
                                  CreditWatch::Use credit) {
  if (!used) {
    outside_.note_no_measurement(mark);
    if (std::exchange(measure_failure_, used.error().message).empty()) {
      log_warning("Cannot measure the memory outside the pool on {}, and will take it to be {}: {}",
                  label(), outside_.measured(), measure_failure_);
    }
    return;
  }
  measurable_ = true;
  measure_failure_.clear();
  // In doubt, nothing has changed outside the pool.
  const Bytes rest = used->value_or(0_B).beyond(inherited);
  outside_.note_measurement(
      std::clamp(outside_.measured(), rest.beyond(credit.most), rest.beyond(credit.least)), mark,
      measured_at_);
}

void PoolDevice::note_outcome(const Error* failure) {
  if (failure == nullptr || failure->status != Status::driver) {
    failures_in_a_row_ = 0;
    return;
  }
  last_failure_ = failure->message;
  last_failure_at_ = scheduler_.now();
  if (++failures_in_a_row_ == failures_of_a_lost_device) {
    log_line(Severity::error, text("{} keeps failing: {}", label(), last_failure_));
  }
}

// Only a grant can show that grants work again, so one job must be risked now and then.
bool PoolDevice::is_shunned(TimePoint now) const {
  return (failures_in_a_row_ >= failures_of_a_lost_device && now < last_failure_at_ + 5min) ||
         (measurable_ && !measure_failure_.empty());
}

void PoolDevice::describe(DeviceSnapshot& snapshot) const {
  snapshot.uuid = info().uuid;
  snapshot.index = index_;
  snapshot.name = info().name;
  snapshot.total = info().total;
  snapshot.outside = outside_.measured();
  snapshot.grant_latency = grant_latency;
  snapshot.driver_latency = store_.latencies();
  const bool failing = failures_in_a_row_ >= failures_of_a_lost_device;
  if (failing || (measurable_ && !measure_failure_.empty())) {
    snapshot.health = Health::lost;
    snapshot.trouble = failing ? last_failure_ : measure_failure_;
  } else if (const Duration busy = store_.busy_for(scheduler_.now()); busy >= slow_call) {
    snapshot.health = Health::slow;
    snapshot.trouble = text("A driver call has been running for {}. Check `nvidia-smi`.", busy);
  }
}

}  // namespace vrampool
