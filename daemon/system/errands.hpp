// Threads for calls that may never return, such as a look-up over the network.
#pragma once

#include <memory>
#include <string>

#include "daemon/system/scheduler.hpp"

namespace vrampool {

// Unlike a Worker's, a task that hangs holds up neither the others, until `max_threads` do, nor the
// daemon's end. So a task may outlive this object, and must own all that it uses.
class Errands {
 public:
  static constexpr size_t max_threads = 64;
  // What a task gives is run on the event loop, unless it is empty or this object is gone.
  using Task = std::function<Scheduler::Callback()>;

  Errands(Scheduler& scheduler, std::string name);
  Errands(const Errands&) = delete;
  ~Errands();

  void run(Task task);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace vrampool
