// The one thread that owns the daemon's state. Asio is slow to compile, so it stays behind this.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>

#include "daemon/system/scheduler.hpp"

namespace vrampool {

class EventLoop final : public Scheduler {
 public:
  // Each callback runs once, and none runs after the Watch is gone. It does not own the fd.
  class Watch {
   public:
    Watch(EventLoop& loop, int fd);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    void when_readable(Callback callback);
    void when_writable(Callback callback);

   private:
    struct State;
    std::shared_ptr<State> state_;
  };

  EventLoop();
  ~EventLoop() override;

  TimePoint now() const override { return Clock::now(); }
  void post(Callback callback) override;
  void post_at(TimePoint at, Callback callback) override;
  // There is one alarm, and this replaces it.
  void set_alarm(TimePoint at, Callback callback);
  void on_signals(std::initializer_list<int> signals, std::function<void(int)> callback);

  void run();
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace vrampool
