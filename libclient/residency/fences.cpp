#include "libclient/residency/fences.hpp"

#include <thread>

namespace vrampool {
namespace {

// Lets go of one of a block's events.
void let_go(std::shared_ptr<Range*>& block, std::vector<Range*>& released) {
  if (block.use_count() == 1) released.push_back(*block);
  block.reset();
}

Result<Fences::Mark> to_mark(Result<Event> event) {
  if (!event) return event.error();
  return *event ? std::make_shared<Event>(std::move(*event)) : nullptr;
}

}  // namespace

Stream this_threads_stream() {
  static std::atomic<uintptr_t> threads = 0;
  thread_local const Stream stream{++threads * 4 + 2};
  return stream;
}

void Backoff::sleep() {
  std::this_thread::sleep_for(delay_);
  delay_ = std::min<Duration>(delay_ * 2, 1ms);
}

void Fences::begin_capture() {
  const Lock gate{capture_gate_};
  const Lock lock{mutex_};
  ++open_captures_;
}

void Fences::end_capture() {
  {
    const Lock gate{capture_gate_};
    const Lock lock{mutex_};
    --open_captures_;
  }
  // After a driver error it stays due.
  (void)mark_context_if_due();
}

bool Fences::unless_capturing(const std::function<void()>& body) {
  const SharedLock gate{capture_gate_};
  if (capturing()) return false;
  body();
  return true;
}

// ---- Streams

void Fences::note_external(StreamUse use, bool blocking) {
  const Lock lock{mutex_};
  externals_.try_emplace(use, External{blocking});
}

std::optional<bool> Fences::ask_if_blocking(StreamUse use) {
  const auto capture = backend_.capture_of(use.device, use.stream);
  if (capture && *capture != 0) return std::nullopt;
  const auto blocking = backend_.is_blocking(use.device, use.stream);
  return blocking && *blocking;
}

bool Fences::is_external(StreamUse use) {
  const Lock lock{mutex_};
  return externals_.contains(use);
}

void Fences::meet(StreamUse use) {
  const Lock lock{mutex_};
  const auto entry = externals_.find(use);
  if (entry == externals_.end()) return;
  External& external = entry->second;
  // Each time, since the handle may have passed to a new stream.
  if (external.blocking) external.blocking = ask_if_blocking(use).value_or(true);
  if (!external.wanted || capturing()) return;
  if (auto event = backend_.record(use.device, use.stream); event && *event) {
    *std::exchange(external.wanted, nullptr) = std::move(*event);
  }
}

void Fences::forget(StreamUse use) {
  const Lock lock{mutex_};
  for (auto& [other, block] : deferred_) {
    if (other == use) let_go(block, released_);
  }
  std::erase_if(deferred_, [](const auto& entry) { return !entry.second; });
  for (Waiting& waiting : waiting_[use]) let_go(waiting.block, released_);
  waiting_.erase(use);
}

Result<Fences::Mark> Fences::record(StreamUse use) {
  if (capturing()) return Mark{};
  // Another thread's own stream has no handle here.
  const bool nameless = backend_.kind() == BackendKind::cuda && is_per_thread(use.stream);
  return to_mark(nameless ? backend_.record_blocking_streams(use.device)
                          : backend_.record(use.device, use.stream));
}

// ---- Freed blocks that other streams use

bool Fences::add(const std::vector<PendingBlock>& blocks) {
  const Lock lock{mutex_};
  bool needs_context = false;
  for (const PendingBlock& pending : blocks) {
    ++pending_count_;
    if (pending.uses.empty()) released_.push_back(pending.range);
    const auto block = std::make_shared<Range*>(pending.range);
    for (const StreamUse use : pending.uses) {
      needs_context |= use.stream == every_stream;
      const auto waits = use.stream == every_stream ? Result<bool>{false} : wait_for(use, block);
      if (waits && *waits) continue;
      // By the end of the capture that is in the way, an external stream may be gone.
      if (waits && use.device == device_ &&
          (use.stream == every_stream || externals_.contains(use))) {
        await_context(block);
      } else {
        deferred_.emplace_back(use, block);
      }
    }
  }
  return needs_context;
}

Result<bool> Fences::wait_for(StreamUse use, const SharedBlock& block) {
  TRY_VALUE(mark, record(use));
  if (mark) waiting_[use].push_back({mark, block});
  return mark != nullptr;
}

void Fences::await_context(SharedBlock block) {
  awaiting_context_.push_back(std::move(block));
  context_is_due_ = true;
}

std::vector<Range*> Fences::collect(Caller caller) {
  const Lock lock{mutex_};
  collect_outcome_ = {};
  if (capturing()) return {};
  // What cannot be recorded stays here: a block that is never reused does no harm.
  std::erase_if(deferred_, [&](const auto& entry) REQUIRES(mutex_) {
    if (caller != Caller::program && externals_.contains(entry.first)) return false;
    const auto waits = wait_for(entry.first, entry.second);
    if (!waits) collect_outcome_ = waits.error();
    return waits && *waits;
  });
  for (auto& [use, queue] : waiting_) {
    for (; !queue.empty(); queue.pop_front()) {
      const auto passed = backend_.has_passed(*queue.front().mark);
      if (passed && *passed) {
        let_go(queue.front().block, released_);
        continue;
      }
      if (!passed) collect_outcome_ = passed.error();
      if (passed || use.device != device_) break;
      // An event that a whole capture came and went around can never be queried.
      await_context(std::move(queue.front().block));
    }
  }
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.empty(); });
  pending_count_ -= released_.size();
  return std::exchange(released_, {});
}

Result<> Fences::collect_outcome() {
  const Lock lock{mutex_};
  return collect_outcome_;
}

// ---- Marks

Result<Fences::Mark> Fences::mark(StreamUse use) {
  const Lock lock{mutex_};
  const auto entry = externals_.find(use);
  if (entry == externals_.end() || capturing()) return record(use);
  External& external = entry->second;
  if (external.blocking) return to_mark(backend_.record_blocking_streams(use.device));
  if (!external.wanted) external.wanted = std::make_shared<Event>();
  return external.wanted;
}

Result<Fences::Mark> Fences::mark_context() {
  const Lock one_at_a_time{context_mutex_};
  const SharedLock gate{capture_gate_};
  Lock lock{mutex_};
  // Blocks that come while the lock is released may have work that the event does not cover.
  const auto covered = std::ssize(awaiting_context_);
  lock.unlock();
  auto mark = capturing() ? Mark{} : to_mark(backend_.record_all_streams(device_));
  lock.lock();
  context_mark_ = mark ? *mark : nullptr;
  if (context_mark_) {
    for (SharedBlock& block : std::span{awaiting_context_}.first(covered)) {
      waiting_[{device_, every_stream}].push_back({context_mark_, std::move(block)});
    }
    awaiting_context_.erase(awaiting_context_.begin(), awaiting_context_.begin() + covered);
  }
  context_is_due_ = !context_mark_ || !awaiting_context_.empty();
  return mark;
}

Result<> Fences::mark_context_if_due() {
  if (context_is_due_) TRY(mark_context());
  return {};
}

Fences::Mark Fences::context_mark() {
  const Lock lock{mutex_};
  return context_mark_;
}

bool Fences::is_placed(const Mark& mark) {
  const Lock lock{mutex_};
  return static_cast<bool>(*mark);
}

Result<Fences::Progress> Fences::progress_of(const Mark& mark) {
  const Lock lock{mutex_};
  if (!mark || capturing()) return Progress::blocked;
  if (!*mark) return Progress::unplaced;
  TRY_VALUE(passed, backend_.has_passed(*mark));
  return passed ? Progress::passed : Progress::running;
}

Result<bool> Fences::drain(StreamUse use, const std::function<bool()>& keep_waiting) {
  Lock lock{mutex_};
  TRY_VALUE(mark, record(use));
  lock.unlock();
  for (Backoff backoff;; backoff.sleep()) {
    TRY_VALUE(progress, progress_of(mark));
    if (progress != Progress::running) return progress == Progress::passed;
    if (!keep_waiting()) return false;
  }
}

}  // namespace vrampool
