// A thread for calls that can take seconds, and so must stay off the event loop.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

#include "daemon/system/scheduler.hpp"

namespace vrampool {

// Tasks run in the order given. Those that have not begun at its end are dropped.
class Worker {
 public:
  Worker(Scheduler& scheduler, std::string name);
  ~Worker();

  void run(std::function<void()> task);

  // `then` gets the task's result, on the event loop. It is also destroyed there.
  template <class Task, class Then>
  void run(Task task, Then then) {
    run([this, task = std::move(task), then = std::make_shared<Then>(std::move(then))]() mutable {
      scheduler_.post([result = std::make_shared<decltype(task())>(task()),
                       then = std::move(then)] { (*then)(std::move(*result)); });
    });
  }

 private:
  void work();

  Scheduler& scheduler_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace vrampool
