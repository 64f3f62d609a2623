#include "tests/sim/driver/engine.hpp"

namespace vrampool::sim {
namespace {

// A real stream's queue is about this deep.
constexpr std::size_t most_put_off = 1024;

}  // namespace

void Engine::queue(const std::shared_ptr<Timeline>& timeline, const Frontier& work,
                   Operation operation) {
  for (const Operation::Use& use : operation.uses) {
    for (Mapping* mapping : space_.covering(use.address, use.size)) {
      mapping->work.pending();
      mapping->work.add(timeline, timeline->queued);
    }
    if (Block* block = space_.find_block(use.address)) {
      block->work.pending();
      block->work.add(timeline, timeline->queued);
    }
  }
  if (!operation.step && operation.time == Microseconds::zero()) return;
  if (operation.eager) eager_.add(timeline, timeline->queued);
  std::deque<Task>& tasks = tasks_[timeline];
  tasks.push_back({timeline->queued, work, Clock::now(), std::move(operation)});
  if (tasks.size() > most_put_off) run(timeline, tasks.front().number);
}

Engine::Retry Engine::run(const Frontier& work) {
  Retry soonest = work.held() ? Retry{TimePoint::max()} : std::nullopt;
  for (const auto& [timeline, number] : work.marks()) {
    if (const Retry retry = run(timeline, number)) {
      soonest = std::min(*retry, soonest.value_or(*retry));
    }
  }
  return soonest;
}

void Engine::abandon(CUcontext context, const Frontier& work) {
  for (const auto& [timeline, number] : work.marks()) {
    if (timeline->context != context) continue;
    timeline->observed = timeline->queued;
    tasks_.erase(timeline);
  }
}

Engine::Retry Engine::run_eager() {
  const Retry retry = run(eager_);
  if (!retry) eager_ = {};
  return retry;
}

Engine::Retry Engine::run(const std::shared_ptr<Timeline>& timeline, std::uint64_t number) {
  const auto entry = tasks_.find(timeline);
  if (entry == tasks_.end()) return std::nullopt;
  for (std::deque<Task>& tasks = entry->second; !tasks.empty(); tasks.pop_front()) {
    if (tasks.front().number > number) return std::nullopt;
    if (const Retry retry = run(*timeline, tasks.front())) return retry;
  }
  tasks_.erase(entry);
  return std::nullopt;
}

Engine::Retry Engine::run(Timeline& timeline, Task& task) {
  if (task.work.held()) return TimePoint::max();
  if (!task.start) {
    TimePoint start = std::max(task.queued_at, timeline.free_at);
    for (const auto& [other, number] : task.work.marks()) {
      if (other.get() == &timeline) continue;
      if (const Retry retry = run(other, number)) return retry;
      start = std::max(start, other->free_at);
    }
    task.start = start;
    if (task.operation.signals) task.work.signal();
  }
  const TimePoint end = after(*task.start, task.operation.time);
  if (Clock::now() < end) return end;
  if (task.operation.step && !task.operation.step(space_, *task.start)) {
    timeline.free_at = Clock::now();
    return timeline.free_at + poll_interval;
  }
  timeline.free_at = std::max(timeline.free_at, end);
  return std::nullopt;
}

}  // namespace vrampool::sim
