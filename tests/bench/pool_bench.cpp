// What the pool costs apart from any trace. Each needs a daemon, which bench.py starts.
#include <benchmark/benchmark.h>
#include <vrampool/segment.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <thread>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "tests/bench/churn.hpp"

namespace vrampool {
namespace {

using Client = std::unique_ptr<vrampool_client, decltype(&vrampool_close)>;

void must(vrampool_status status) {
  if (status == VRAMPOOL_OK) return;
  std::cerr << vrampool_last_error() << '\n';
  std::_Exit(1);
}

Client connect() {
  vrampool_client* client = nullptr;
  must(vrampool_connect(nullptr, &client));
  return {client, vrampool_close};
}

void* allocate(const Client& client, int device, Bytes size) {
  void* block = nullptr;
  must(vrampool_malloc(client.get(), device, size.count(), nullptr, &block));
  return block;
}

// The arguments are the live blocks, and how many of them come and go.
void live_blocks(benchmark::State& state) {
  PoolAllocator allocator;
  Churn churn{allocator, 0, static_cast<size_t>(state.range(0))};
  for (int64_t i = 0; i < state.range(1); ++i) churn.replace_one(state.range(1));
  while (state.KeepRunningBatch(2)) churn.replace_one(state.range(1));
}
BENCHMARK(live_blocks)
    ->Args({100'000, 1000})
    ->Args({1'000'000, 1000})
    ->Args({100'000, 100'000})
    ->Args({1'000'000, 1'000'000})
    ->Iterations(2'000'000);

void report_spread(benchmark::State& state, std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  state.counters["median"] = seconds[seconds.size() / 2];
  state.counters["p99"] = seconds[seconds.size() * 99 / 100];
}

// One client grows chunk after chunk, as in a first training step.
void growth(benchmark::State& state) {
  std::vector<double> seconds;
  while (state.KeepRunning()) {
    const Client client = connect();
    for (int chunk = 0; chunk < 100; ++chunk) {
      const TimePoint start = Clock::now();
      allocate(client, 0, 16_MiB);
      seconds.push_back(to_seconds(Clock::now() - start));
    }
  }
  report_spread(state, std::move(seconds));
}
BENCHMARK(growth)->Iterations(30);

// Clients take turns to grow by one chunk, a thousand times a second in all. The argument is their
// number. A grant's time runs from the call of malloc to its return.
void grants(benchmark::State& state) {
  std::vector<Client> clients;
  for (int64_t i = 0; i < state.range(0); ++i) clients.push_back(connect());
  const auto device_of = [&](size_t i) {
    return static_cast<int>(i) % vrampool_device_count(clients[0].get());
  };
  // This block keeps the segment open.
  for (size_t i = 0; i < clients.size(); ++i) allocate(clients[i], device_of(i), 16_MiB);

  const auto grow_and_trim = [&](size_t i) {
    const TimePoint start = Clock::now();
    void* block = allocate(clients[i], device_of(i), 16_MiB);
    const Duration taken = Clock::now() - start;
    must(vrampool_free(clients[i].get(), block));
    must(vrampool_trim(clients[i].get(), device_of(i)));
    return to_seconds(taken);
  };

  // Several threads, so that one slow grant does not hold back the requests after it.
  std::vector<double> seconds(state.max_iterations);
  const size_t thread_count = std::min<size_t>(clients.size(), 16);
  const TimePoint begin = Clock::now();
  while (state.KeepRunningBatch(state.max_iterations)) {
    std::vector<std::jthread> askers(thread_count);
    for (size_t asker = 0; asker < thread_count; ++asker) {
      askers[asker] = std::jthread{[&, asker] {
        for (size_t n = 0; n < seconds.size(); ++n) {
          if (n % clients.size() % thread_count != asker) continue;
          std::this_thread::sleep_until(begin + 1ms * n);
          seconds[n] = grow_and_trim(n % clients.size());
        }
      }};
    }
  }
  state.counters["per_second"] =
      static_cast<double>(seconds.size()) / to_seconds(Clock::now() - begin);
  report_spread(state, std::move(seconds));
}
BENCHMARK(grants)->Arg(1)->Arg(25)->Arg(256)->Iterations(3000);

// A new client joins the pool, and maps a named segment of that many GiB.
void attach(benchmark::State& state) {
  const Client owner = connect();
  vrampool_segment_options* options = nullptr;
  must(vrampool_segment_options_create(&options));
  must(vrampool_segment_options_set(options, "create", "true"));
  must(vrampool_segment_options_set(options, "keep", "forever"));
  vrampool_segment* segment = nullptr;
  must(vrampool_segment_open(owner.get(), "table", options, &segment));
  vrampool_segment_options_destroy(options);
  const uint64_t bytes = (1_GiB * state.range(0)).count();
  must(vrampool_segment_allocate(segment, "uint8", &bytes, 1));
  must(vrampool_segment_publish(segment, nullptr));
  vrampool_segment_close(segment);

  std::vector<double> seconds;
  vrampool_segment_info info{.size = sizeof info};
  while (state.KeepRunning()) {
    const TimePoint start = Clock::now();
    const Client reader = connect();
    must(vrampool_segment_open(reader.get(), "table", nullptr, &segment));
    seconds.push_back(to_seconds(Clock::now() - start));
    must(vrampool_segment_get_info(segment, &info));
  }
  must(vrampool_segment_remove(owner.get(), "table"));
  std::sort(seconds.begin(), seconds.end());
  state.counters["median"] = seconds[seconds.size() / 2];
  state.counters["slowest"] = seconds.back();
  state.counters["handles"] = static_cast<double>(info.chunks_mapped);
}
BENCHMARK(attach)->Arg(32)->Iterations(100);

// Keeps 256 clients connected, each with a block, from the line that it prints to the end of its
// input. bench.py looks at the daemon meanwhile.
void idle_clients(benchmark::State& state) {
  std::vector<Client> clients;
  for (int i = 0; i < 256; ++i) {
    const Client& client = clients.emplace_back(connect());
    allocate(client, i % vrampool_device_count(client.get()), 64_MiB);
  }
  std::cout << "idle" << std::endl;
  while (state.KeepRunning()) std::cin.ignore();
}
BENCHMARK(idle_clients)->Iterations(1);

}  // namespace
}  // namespace vrampool
