// The one client that a process's libraries share.
#include <pthread.h>

#include <atomic>
#include <mutex>

#include "libclient/api/c_boundary.hpp"

using namespace vrampool;

namespace {

std::atomic<vrampool_client*> connected = nullptr;

std::mutex& connecting() {
  // A child may be forked while a thread of its parent connects, so it gets a new lock.
  static std::mutex* mutex = [] {
    pthread_atfork(nullptr, nullptr, [] { mutex = new std::mutex; });
    return new std::mutex;
  }();
  return *mutex;
}

}  // namespace

vrampool_status vrampool_process_client(vrampool_client** out) {
  if (out == nullptr) return guarded([&] { return require(out, "out"); });
  if (*out = connected; *out != nullptr) return VRAMPOOL_OK;

  const std::lock_guard lock{connecting()};
  if (*out = connected; *out != nullptr) return VRAMPOOL_OK;
  const vrampool_status status = vrampool_connect(nullptr, out);
  connected = *out;
  return status;
}
