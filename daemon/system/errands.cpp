#include "daemon/system/errands.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/thread.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

constexpr Duration idle_life = 10s;

}  // namespace

struct Errands::State : std::enable_shared_from_this<State> {
  State(Scheduler& events, std::string thread_name)
      : scheduler(&events), name(std::move(thread_name)) {}

  void work() {
    std::unique_lock lock{mutex};
    while (wake.wait_for(lock, idle_life, [this] {
      return scheduler == nullptr || !tasks.empty();
    }) && scheduler != nullptr) {
      Task task = std::move(tasks.front());
      tasks.pop_front();
      ++busy;
      lock.unlock();
      Scheduler::Callback then = std::exchange(task, nullptr)();
      lock.lock();
      --busy;
      if (!then || scheduler == nullptr) continue;
      scheduler->post([self = shared_from_this(), then = std::move(then)] {
        if (self->scheduler != nullptr) then();
      });
    }
    --threads;
  }

  std::mutex mutex;
  std::condition_variable wake;
  // Null once the owner is gone. Only the loop's thread changes it.
  Scheduler* scheduler;
  const std::string name;
  std::deque<Task> tasks;
  size_t threads = 0;
  size_t busy = 0;
};

Errands::Errands(Scheduler& scheduler, std::string name)
    : state_(std::make_shared<State>(scheduler, std::move(name))) {}

Errands::~Errands() {
  const std::lock_guard lock{state_->mutex};
  state_->scheduler = nullptr;
  state_->wake.notify_all();
}

void Errands::run(Task task) {
  const std::lock_guard lock{state_->mutex};
  state_->tasks.push_back(std::move(task));
  state_->wake.notify_one();
  if (state_->threads >= std::min(state_->busy + state_->tasks.size(), max_threads)) return;
  try {
    start_thread(state_->name, [state = state_] { state->work(); }).detach();
    ++state_->threads;
  } catch (const std::system_error& failure) {
    // The task stays in line, for a thread that ends its own or starts later.
    log_warning("Cannot start a thread: {}. Raise the daemon's limit on tasks.", failure.what());
  }
}

}  // namespace vrampool
