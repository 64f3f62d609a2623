// bench_give_up TRACE: what the heap would hold, and remap, if it gave up idle chunks before each
// new high-water mark. It does not: docs/performance.md. This drives the heap's logic alone.
#include <iostream>
#include <set>

#include "libclient/heap/heap.hpp"
#include "tests/bench/script.hpp"

namespace vrampool {
namespace {

constexpr Bytes card = 80_GiB;
constexpr int repeats = 20;

enum class GiveUp : uint8_t {
  never,
  always,
  once,  // a place that had to be mapped again is kept from then on
};

class Experiment {
 public:
  explicit Experiment(GiveUp rule) : rule_(rule) {}

  void* allocate(size_t bytes, void* stream) {
    const LaneKey key{Stream{reinterpret_cast<uintptr_t>(stream)}};
    const Address found = heap_.allocate(Bytes{bytes}, key);
    return reinterpret_cast<void*>(found != 0 ? found : grow(Bytes{bytes}, key));
  }
  void free(void* block) { heap_.free(reinterpret_cast<Address>(block)); }
  HeapStats stats() const { return heap_.stats(); }

 private:
  Address grow(Bytes size, LaneKey key) {
    std::optional<Growth> growth;
    while (!(growth = heap_.begin_growth(size, key, Heap::Fit::roomy, card))) {
      const Bytes segment_size = heap_.segment_size_for(size, key, card);
      heap_.add_segment(SegmentId{next_base_}, next_base_, segment_size, size, key);
      next_base_ += segment_size.count();
    }
    if (rule_ != GiveUp::never)
      give_up((heap_.usage().held + growth->bytes).beyond(stats().peak_held));
    return heap_.finish_growth(*growth);
  }

  void give_up(Bytes wanted) {
    for (const IdleChunk& chunk : heap_.take_idle(max_size)) {
      if (wanted && (rule_ == GiveUp::always || given_up_.insert(chunk.place.base).second)) {
        heap_.drop(chunk);
        wanted = wanted.beyond(chunk.place.size);
      } else {
        heap_.restore(chunk);
      }
    }
  }

  const GiveUp rule_;
  Heap heap_{2_MiB};
  Address next_base_ = (1_TiB).count();
  std::set<Address> given_up_;
};

std::string measure(const Trace& trace, GiveUp rule) {
  uintptr_t streams = 0;
  Script script{trace, [&] { return reinterpret_cast<void*>(++streams); }};
  Experiment heap{rule};
  const auto held = [&] {
    return static_cast<double>(heap.stats().peak_held.count()) /
           static_cast<double>(trace.peak_live.count());
  };
  const auto chunks_of_a_pass = [&] {
    const uint64_t before = heap.stats().chunks_mapped;
    script.play(heap);
    return heap.stats().chunks_mapped - before;
  };
  script.play(heap);
  const double first_held = held();
  const uint64_t second_maps = chunks_of_a_pass();
  for (int pass = 3; pass < repeats; ++pass) script.play(heap);
  const uint64_t last_maps = chunks_of_a_pass();
  return text(R"({{"first_held": {}, "last_held": {}, "second_maps": {}, "last_maps": {}}})",
              first_held, held(), second_maps, last_maps);
}

}  // namespace
}  // namespace vrampool

int main(int argc, char** argv) try {
  using namespace vrampool;
  if (argc != 2) throw std::runtime_error{"Usage: bench_give_up TRACE"};
  const auto trace = read_trace(argv[1]);
  if (!trace) throw std::runtime_error{trace.error().message};
  std::cout << text(R"({{"never": {}, "always": {}, "once": {}}})", measure(*trace, GiveUp::never),
                    measure(*trace, GiveUp::always), measure(*trace, GiveUp::once))
            << '\n';
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
