#include "libclient/residency/pauser.hpp"

#include <cstdio>

#include "base/text.hpp"
#include "base/thread.hpp"
#include "libclient/residency/host.hpp"

namespace vrampool {
namespace {

// How late the daemon can learn of a GPU call.
constexpr Duration look_period = 200ms;
// Beyond the time that the job's other processes have to drain. The daemon may have died.
constexpr Duration evict_patience = 3s;
constexpr Duration silent_wait = 5s;
// Others take host memory meanwhile, the job's other processes above all.
constexpr Bytes checking_period = 32_MiB;

Error not_idle() { return {Status::denied, not_idle_trouble}; }

}  // namespace

Pauser::Pauser(Connection& connection, Gate& gate,
               std::span<const std::unique_ptr<DeviceHeap>> heaps)
    : connection_(connection),
      gate_(gate),
      heaps_(heaps),
      thread_(start_thread("vrampool-pause", [this] { run(); })) {
  gate_.listen({.on_knock =
                    [this] {
                      const Lock lock{mutex_};
                      is_stirred_ = true;
                      stirred_.notify_all();
                    },
                .on_pin =
                    [this](Address address, Bytes size) {
                      for (const auto& heap : heaps_) heap->source().pin(address, size);
                    }});
}

Pauser::~Pauser() {
  gate_.listen({});
  {
    const Lock lock{mutex_};
    stopping_ = true;
    stirred_.notify_all();
  }
  thread_.join();
}

void Pauser::take(const wire::PauseOrderT& order) {
  const Lock lock{mutex_};
  orders_.push_back(order);
  stirred_.notify_all();
}

void Pauser::run() {
  for (;;) {
    Lock lock{mutex_};
    if (!stopping_ && !is_stirred_ && orders_.empty()) {
      stirred_.wait_until(mutex_, Clock::now() + look_period);
    }
    if (stopping_) return;
    is_stirred_ = false;
    const auto orders = std::exchange(orders_, {});
    lock.unlock();

    note_use();
    for (const wire::PauseOrderT& order : orders) follow(order);
    if (stage_ == PauseStage::drained && Clock::now() >= reopens_at_) (void)wake();
    try {
      for (const auto& heap : heaps_) heap->drop_idle_while_paused();
      explain_wait();
      // No order has come from a daemon that does not know of pauses.
      if (answered_ != 0) report();
    } catch (const std::bad_alloc&) {
      reported_.clear();
    }
  }
}

void Pauser::follow(const wire::PauseOrderT& order) {
  Result<> outcome;
  try {
    outcome = carry_out(order);
  } catch (const std::bad_alloc&) {
    outcome = Error{Status::system, "It is out of host memory."};
  }
  if (!outcome && stage_ != PauseStage::paused) (void)wake();
  if (const auto step = PauseStep{order.step};
      step != PauseStep::report && step != PauseStep::note) {
    trouble_ = outcome ? "" : outcome.error().message;
  }
  answered_ = order.number;
}

Result<> Pauser::carry_out(const wire::PauseOrderT& order) {
  switch (PauseStep{order.step}) {
    case PauseStep::drain:
      return stage_ == PauseStage::running ? drain(order) : Result<>{};
    case PauseStep::evict:
      if (stage_ == PauseStage::running) {
        return error(Status::denied, "The daemon took too long, and it went on. Try again.");
      }
      terms_.held = order.held;
      terms_.reason = order.reason;
      return stage_ == PauseStage::drained ? evict() : Result<>{};
    case PauseStep::wake:
      return wake();
    case PauseStep::note:
      terms_.held = order.held;
      terms_.reason = order.reason;
      return {};
    default:
      return {};
  }
}

// ---- Falling asleep

Result<> Pauser::drain(const wire::PauseOrderT& order) {
  const TimelineRange range{"drain"};
  terms_ = order;
  const TimePoint deadline = Clock::now() + 1ms * order.patience_ms;
  note_use();
  if (order.if_idle && Clock::now() - used_at_ < 1ms * order.idle_ms) return not_idle();
  if (!connection_.backend().can_poll_all_streams()) {
    return error(
        Status::unsupported,
        "With this driver, a wait for its work could not be given up. Install 555 or later.");
  }
  TRY(close_gate(deadline));
  if (const char* call = gate_.controls().escape()) {
    return error(Status::unsupported,
                 "It has called {}, after which not all its work can be seen. Run it with --pause "
                 "never.",
                 call);
  }
  TRY(check_open_devices());
  TRY(await_work(deadline));
  to_keep_ = 0_B;
  for (const auto& heap : heaps_) to_keep_ += heap->bytes_to_keep();
  TRY(check_host_room(to_keep_));
  stage_ = PauseStage::drained;
  reopens_at_ = deadline + evict_patience;
  return {};
}

Result<> Pauser::close_gate(TimePoint deadline) {
  const preload::GateControls& controls = gate_.controls();
  for (Backoff backoff; Clock::now() < deadline; backoff.sleep()) {
    TRY(check_going_on());
    gate_.close();
    TRY(check_not_wanted());
    if (controls.has_calls_in_flight()) continue;
    if (!controls.has_open_capture()) return {};
    // Its thread needs the gate to end it.
    gate_.open();
    if (terms_.if_idle) break;
  }
  if (terms_.if_idle) return not_idle();
  return error(Status::denied, "{} did not end in {}. Try again when it is idle.",
               controls.has_open_capture() ? "Its capture of a CUDA graph" : "A call of the driver",
               Duration{1ms * terms_.patience_ms});
}

Result<> Pauser::await_work(TimePoint deadline) {
  Backend& backend = connection_.backend();
  for (int device = 0; device < std::ssize(heaps_); ++device) {
    // A peer's kernels count too.
    TRY_VALUE(in_use, backend.has_context(device));
    if (!in_use) continue;
    TRY_VALUE(event, backend.record_all_streams(device));
    for (Backoff backoff;; backoff.sleep()) {
      TRY_VALUE(passed, event ? backend.has_passed(event) : Result<bool>{false});
      if (passed) break;
      TRY(check_going_on());
      TRY(check_not_wanted());
      if (Clock::now() < deadline) continue;
      if (terms_.if_idle) return not_idle();
      return error(
          Status::denied,
          "Its work on device {} did not end in {}, and may be waiting for a call that the "
          "pause held back. Try again when it is idle.",
          device, Duration{1ms * terms_.patience_ms});
    }
  }
  return {};
}

Result<> Pauser::evict() {
  stage_ = PauseStage::paused;
  pause_range_.emplace("paused", to_keep_);
  mark_timeline("Paused " + terms_.reason);
  const TimelineRange range{"move out", to_keep_};
  std::atomic<uint64_t> touched = 0;
  const Stash::Permit permit = [&](Bytes bytes) -> Result<> {
    TRY(check_going_on());
    const Bytes before{touched.fetch_add(bytes.count())};
    if (before.round_down(checking_period) == (before + bytes).round_down(checking_period))
      return {};
    return check_host_room(std::min(to_keep_.beyond(before), checking_period * 2));
  };
  for (const auto& heap : heaps_) TRY(heap->move_out(permit));
  return {};
}

// ---- Waking

Result<> Pauser::wake() {
  if (stage_ == PauseStage::paused) {
    Bytes kept;
    for (const auto& heap : heaps_) kept += heap->stash().kept();
    const TimelineRange range{"move in", kept};
    for (const auto& heap : heaps_) TRY(heap->move_in([this](Bytes) { return check_going_on(); }));
  }
  if (stage_ != PauseStage::running) used_at_ = Clock::now();
  stage_ = PauseStage::running;
  pause_range_.reset();
  gate_.open();
  return {};
}

Result<> Pauser::check_going_on() const {
  return stopping_ ? error(Status::interrupted, "It is ending.") : Result<>{};
}

Result<> Pauser::check_not_wanted() const {
  return terms_.if_idle && gate_.is_awaited() ? not_idle() : Result<>{};
}

// ---- Telling

void Pauser::note_use() {
  const preload::GateControls& controls = gate_.controls();
  if (controls.take_use() || controls.has_calls_in_flight() || controls.has_open_capture()) {
    used_at_ = Clock::now();
  }
  for (int device = 0; device < std::ssize(heaps_); ++device) {
    connection_.stats_slot(device).publish_use(used_at_);
  }
}

// The program can be told nothing, and would seem to hang.
void Pauser::explain_wait() {
  if (stage_ != PauseStage::paused || !gate_.is_awaited()) return explains_at_.reset();
  if (!explains_at_) explains_at_ = Clock::now() + silent_wait;
  if (Clock::now() < *explains_at_) return;
  explains_at_ = TimePoint::max();
  const std::string news =
      text("vrampool: job {} was paused {}, and waits {}. {}{}`vrampool status` says more.\n",
           quote(connection_.job_name()), terms_.reason,
           terms_.held ? "for `vrampool resume`" : "for its memory", trouble_,
           trouble_.empty() ? "" : " ");
  std::fputs(news.c_str(), stderr);
}

void Pauser::report() {
  const bool is_paused = stage_ == PauseStage::paused;
  wire::PauseStateT state;
  state.order = answered_;
  state.stage = number(stage_);
  state.wanted = is_paused && gate_.is_awaited();
  state.held = is_paused && terms_.held;
  state.reason = is_paused ? terms_.reason : "";
  state.trouble = trouble_;
  state.host_bytes = stage_ == PauseStage::drained ? to_keep_.count() : 0;
  for (int device = 0; device < std::ssize(heaps_); ++device) {
    DeviceHeap& heap = *heaps_[device];
    state.host_bytes += heap.stash().kept().count();
    append(state.away, connection_.uuid(device), heap.stash().away());
    append(state.pinned, connection_.uuid(device), heap.source().pinned_bytes());
  }
  const Message message{std::move(state)};
  if (auto bytes = encode(message); bytes != reported_) {
    reported_ = std::move(bytes);
    connection_.channel().post(message);
  }
}

}  // namespace vrampool
