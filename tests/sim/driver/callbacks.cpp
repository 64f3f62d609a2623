// Host functions, which a stream calls when it gets to them.
#include <mutex>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

// One at a time, on a thread that is not the program's. The stream waits until it returns.
Operation callback(std::function<void()> function) {
  using Done = std::atomic<bool>;
  return {.step =
              [function = std::move(function), done = std::shared_ptr<Done>{}](AddressSpace&,
                                                                               TimePoint) mutable {
                if (done) return done->load();
                done = std::make_shared<Done>();
                start_driver_thread([function, done] {
                  static std::mutex turn;
                  const std::lock_guard lock(turn);
                  function();
                  *done = true;
                });
                return false;
              },
          .eager = true,
          .signals = true};
}

}  // namespace

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return serve(__func__, Call::other, handle, [&](Driver& driver) {
    require(function != nullptr, "the function is null");
    driver.submit(driver.stream(handle), callback([=] { function(argument); }));
  });
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback function, void* argument,
                             unsigned flags) {
  return serve(__func__, Call::other, handle, [&](Driver& driver) {
    require(function != nullptr && flags == 0, "the function is null, or flags are not 0");
    Stream& stream = driver.stream(handle);
    if (stream.capture != nullptr) {
      refuse_against(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "a callback cannot be captured");
    }
    driver.submit(stream, callback([=] { function(handle, CUDA_SUCCESS, argument); }));
  });
}
