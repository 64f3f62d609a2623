// Loads that no trace has, on one allocator: many threads, and a million live blocks. replay.py
// loads this into a process of its own.
#include <barrier>
#include <iostream>
#include <thread>

#include "base/time.hpp"
#include "tests/bench/churn.hpp"
#include "tests/bench/torch_allocator.hpp"

// From the simulated runtime, which is preloaded.
extern "C" int cudaSetDevice(int device);

namespace vrampool {
namespace {

constexpr int calls_a_round = 400'000;
constexpr size_t many_blocks = 1'000'000;
// Long enough for whatever an allocator does once a second.
constexpr Duration watch_time = 2500ms;

// The nanoseconds from one call to the next, of all threads together. Each has a GPU in turn.
template <class Allocator>
double time_threads(Allocator& allocator, int count, int devices) {
  std::vector<TimePoint> marks;
  std::barrier together{count, [&]() noexcept { marks.push_back(Clock::now()); }};
  std::vector<std::jthread> threads(count);
  for (int index = 0; index < count; ++index) {
    threads[index] = std::jthread{[&, device = index % devices] {
      cudaSetDevice(device);
      Churn churn{allocator, device, 1000};
      for (int call = 0; call < 10'000; ++call) churn.replace_one();
      together.arrive_and_wait();
      for (int call = 0; call < calls_a_round / count; call += 2) churn.replace_one();
      together.arrive_and_wait();
    }};
  }
  threads.clear();
  return to_seconds(marks[1] - marks[0]) * 1e9 / calls_a_round;
}

class Stopwatch {
 public:
  template <class Call>
  void time(Call call) {
    const TimePoint began = Clock::now();
    call();
    longest_ = std::max(longest_, Clock::now() - began);
  }
  double longest() const { return to_seconds(longest_); }

 private:
  Duration longest_{};
};

// The longest malloc on the way to a million live blocks with a gap after each, and once there. A
// call that does nothing is timed as often, to show the stalls that are the machine's.
template <class Allocator>
std::string time_stalls(Allocator& allocator) {
  cudaSetDevice(0);
  // The first one opens the heap.
  allocator.free(allocator.allocate(1024, nullptr));
  Stopwatch growing;
  Stopwatch grown;
  Stopwatch nothing;
  std::vector<void*> blocks(2 * many_blocks);
  for (void*& block : blocks) growing.time([&] { block = allocator.allocate(1024, nullptr); });
  for (size_t i = 0; i < blocks.size(); i += 2) allocator.free(blocks[i]);
  for (const TimePoint end = Clock::now() + watch_time; Clock::now() < end;) {
    grown.time([&] { allocator.free(allocator.allocate(512, nullptr)); });
  }
  for (const TimePoint end = Clock::now() + watch_time; Clock::now() < end;) nothing.time([] {});
  return text(R"({{"growing": {}, "grown": {}, "nothing": {}}})", growing.longest(),
              grown.longest(), nothing.longest());
}

template <class Allocator>
void serve() {
  Allocator allocator;
  for (std::string load; std::cin >> load;) {
    int count = 0;
    int devices = 0;
    if (load == "stalls") {
      std::cout << time_stalls(allocator) << std::endl;
    } else if (std::cin >> count >> devices) {
      std::cout << time_threads(allocator, count, devices) << std::endl;
    }
  }
}

}  // namespace
}  // namespace vrampool

// Answers each line of input, "stalls" or "threads COUNT GPUS", with one of JSON. Returns an exit
// status.
extern "C" VRAMPOOL_API int loads(bool through_torch) try {
  using namespace vrampool;
  (through_torch ? serve<TorchAllocator> : serve<PoolAllocator>)();
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
