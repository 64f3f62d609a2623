#include "libclient/counter/hook.hpp"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>

namespace vrampool::counter {
namespace {

std::atomic<Counter*> joined;
// The process stays uncounted.
std::atomic<bool> is_off;
std::atomic<std::atomic<bool>*> stirred;
std::atomic<bool& (*)()> thread_flag;

void give_up(const char* reason) {
  if (is_off.exchange(true)) return;
  joined = nullptr;
  std::fprintf(stderr, "vrampool: this process's GPU memory is not counted. %s\n", reason);
}

// Joining calls the loader, and a library's constructor may allocate under the loader's lock. So
// threads that come together do not wait for each other: all join, and the first one's stays.
[[gnu::noinline]] Counter* join() try {
  auto own = Counter::join();
  if (!own) {
    if (joined == nullptr) give_up(own.error().message.c_str());
    return joined;
  }
  Counter* first = nullptr;
  if (!joined.compare_exchange_strong(first, own->get())) return first;
  Counter* counter = own->release();
  on_exit(
      [](int status, void*) {
        if (Counter* ending = joined) ending->on_exit(status);
      },
      nullptr);
  counter->start(*stirred, [] { is_inside() = true; });
  return counter;
} catch (const std::exception& failure) {
  give_up(failure.what());
  return nullptr;
}

// CUDA has started by now, so a child can make no use of it.
[[gnu::constructor]] void leave_children_alone() {
  pthread_atfork(nullptr, nullptr, [] {
    is_off = true;
    joined = nullptr;
  });
}

}  // namespace

bool& is_inside() { return thread_flag.load()(); }

Counter* process_counter() {
  Counter* counter = joined.load(std::memory_order_acquire);
  return counter != nullptr || is_off ? counter : join();
}

}  // namespace vrampool::counter

void vrampool_counter_attach(vrampool::preload::Switchboard switchboard) {
  using namespace vrampool::counter;
  stirred = switchboard.stirred;
  thread_flag = switchboard.thread_flag;
  for (const auto hook_some : {hook_blocks, hook_devices, hook_pools, hook_vmm})
    hook_some(switchboard);
}
