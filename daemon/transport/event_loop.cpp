#include "daemon/transport/event_loop.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

namespace vrampool {

namespace asio = boost::asio;
using boost::system::error_code;
using Descriptor = asio::posix::stream_descriptor;

struct EventLoop::State {
  asio::io_context context{1};
  asio::steady_timer alarm{context};
  asio::signal_set signals{context};
  std::function<void(int)> on_signal;

  void await_signal() {
    signals.async_wait([this](error_code failure, int signal) {
      if (failure) return;
      await_signal();
      on_signal(signal);
    });
  }
};

struct EventLoop::Watch::State : std::enable_shared_from_this<State> {
  State(asio::io_context& context, int fd) : descriptor(context, fd) {}

  void wait(Descriptor::wait_type until, Callback callback) {
    // A wait that has already ended cannot be cancelled, so its handler looks for the Watch.
    descriptor.async_wait(until,
                          [alive = weak_from_this(), callback = std::move(callback)](error_code) {
                            if (!alive.expired()) callback();
                          });
  }

  Descriptor descriptor;
};

EventLoop::Watch::Watch(EventLoop& loop, int fd)
    : state_(std::make_shared<State>(loop.state_->context, fd)) {}

EventLoop::Watch::~Watch() { state_->descriptor.release(); }

void EventLoop::Watch::when_readable(Callback callback) {
  state_->wait(Descriptor::wait_read, std::move(callback));
}

void EventLoop::Watch::when_writable(Callback callback) {
  state_->wait(Descriptor::wait_write, std::move(callback));
}

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::post(Callback callback) { asio::post(state_->context, std::move(callback)); }

void EventLoop::post_at(TimePoint at, Callback callback) {
  const auto timer = std::make_shared<asio::steady_timer>(state_->context, at);
  timer->async_wait([timer, callback = std::move(callback)](error_code) { callback(); });
}

void EventLoop::set_alarm(TimePoint at, Callback callback) {
  state_->alarm.expires_at(at);
  state_->alarm.async_wait([callback = std::move(callback)](error_code failure) {
    if (!failure) callback();
  });
}

void EventLoop::on_signals(std::initializer_list<int> signals, std::function<void(int)> callback) {
  for (const int signal : signals) state_->signals.add(signal);
  state_->on_signal = std::move(callback);
  state_->await_signal();
}

void EventLoop::run() { state_->context.run(); }
void EventLoop::stop() { state_->context.stop(); }

}  // namespace vrampool
