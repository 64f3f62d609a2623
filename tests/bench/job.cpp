// One training job, as docs/sharing.md models it: a trace's allocations, and sleeps for its time on
// the GPU and on the host. jobs.py runs it, with the same code for either allocator.
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <system_error>
#include <thread>

#include "base/time.hpp"
#include "base/unique_fd.hpp"
#include "tests/bench/script.hpp"
#include "tests/bench/torch_allocator.hpp"

// From the simulated runtime, which is preloaded.
extern "C" int cudaStreamCreate(void** stream);
extern "C" int cudaSetDevice(int device);

namespace vrampool {
namespace {

// The GPU's cores, which serve the jobs of a machine one at a time, in order of arrival. The file
// holds the time at which they are next free, so a job that wakes late wastes none of theirs.
class Cores {
 public:
  explicit Cores(const char* path) {
    const UniqueFd file{open(path, O_RDWR | O_CLOEXEC)};
    void* shared =
        mmap(nullptr, sizeof(TimePoint), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (shared == MAP_FAILED) throw std::system_error{errno, std::generic_category(), path};
    free_at_ = static_cast<std::atomic<TimePoint>*>(shared);
  }

  void compute(Duration time) {
    TimePoint free_at = *free_at_;
    TimePoint done_at;
    do {
      done_at = std::max(free_at, Clock::now()) + time;
    } while (!free_at_->compare_exchange_weak(free_at, done_at));
    std::this_thread::sleep_until(done_at);
  }

 private:
  static_assert(std::atomic<TimePoint>::is_always_lock_free);
  std::atomic<TimePoint>* free_at_;
};

template <class Allocator>
void train(const Trace& trace, Cores& cores, Duration on_gpu, Duration on_host, int steps) {
  if (cudaSetDevice(0) != 0) throw std::runtime_error{"The GPU has no room for a context."};
  Allocator allocator;
  std::vector<void*> blocks(trace.slots);
  std::vector<void*> streams(trace.streams);
  for (size_t i = 1; i < streams.size(); ++i) cudaStreamCreate(&streams[i]);

  const std::vector<size_t> peaks = step_peaks(trace);
  const auto recorded = std::ranges::count(trace.events, TraceEvent::Kind::step, &TraceEvent::kind);
  std::vector<size_t> marks;
  int done = 0;
  for (size_t played = 0; played < trace.events.size(); ++played) {
    if (std::ranges::binary_search(peaks, played)) cores.compute(on_gpu);
    const TraceEvent& event = trace.events[played];
    if (event.kind == TraceEvent::Kind::step) {
      // Before the mark, so within a turn: an unchanged script's step is seen to have ended only
      // when its next batch is there.
      std::this_thread::sleep_for(on_host);
      allocator.end_step();
      std::cout << std::fixed << to_seconds(Clock::now().time_since_epoch()) << std::endl;
      if (++done == steps) return;
      if (done < recorded) marks.push_back(played);
      // The first two steps make what stays, and the last may free it.
      if (steps != 0 && recorded > 3 && done >= recorded - 1 && played == marks.back()) {
        played = marks[1];
      }
      continue;
    }
    // When steps repeat, a slot may still have a block of the last one, or none to free.
    if (blocks[event.slot] != nullptr) allocator.free(std::exchange(blocks[event.slot], nullptr));
    if (event.kind == TraceEvent::Kind::allocate) {
      blocks[event.slot] = allocator.allocate(event.size.count(), streams[event.stream]);
      if (event.size && blocks[event.slot] == nullptr) throw std::bad_alloc{};
    }
  }
}

}  // namespace
}  // namespace vrampool

// Prints an empty line when it has read the trace, and starts at a line of input. Then it prints
// the monotonic time of each step's end. Unless `steps` is 0, the trace's repeat until there have
// been so many. Returns an exit status, which is 2 if the GPU was full.
extern "C" VRAMPOOL_API int job(const char* path, bool through_torch, const char* cores_path,
                                int gpu_us, int host_us, int steps) try {
  using namespace vrampool;
  const auto trace = read_trace(path);
  if (!trace) throw std::runtime_error{trace.error().message};
  Cores cores{cores_path};
  std::cout << std::endl;
  if (std::string line; !std::getline(std::cin, line)) return 0;
  (through_torch ? train<TorchAllocator> : train<PoolAllocator>)(*trace, cores, gpu_us * 1us,
                                                                 host_us * 1us, steps);
  return 0;
} catch (const std::bad_alloc&) {
  return 2;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
