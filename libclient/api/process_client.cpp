// The one client that a process's libraries share.
#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "base/mutex.hpp"
#include "libclient/api/c_boundary.hpp"

using namespace vrampool;

namespace {

std::atomic<vrampool_client*> connected = nullptr;

Mutex& connecting() {
  // A child may be forked while a thread of its parent connects, so it gets a new lock.
  static Mutex* mutex = [] {
    pthread_atfork(nullptr, nullptr, [] { mutex = new Mutex; });
    return new Mutex;
  }();
  return *mutex;
}

void publish(Exit exit) {
  const vrampool_client* client = connected;
  if (!client->inherited()) client->connection().publish(exit);
}

}  // namespace

vrampool_status vrampool_process_client(vrampool_client** out) {
  if (out == nullptr) return guarded([&] { return require(out, "out"); });
  if (*out = connected; *out != nullptr) return VRAMPOOL_OK;

  const Lock lock{connecting()};
  if (*out = connected; *out != nullptr) return VRAMPOOL_OK;
  const vrampool_status status = vrampool_connect(nullptr, out);
  connected = *out;
  if (status != VRAMPOOL_OK) return status;
  publish(Exit::untold);
  on_exit([](int code, void*) { publish(code == 0 ? Exit::success : Exit::failure); }, nullptr);
  return VRAMPOOL_OK;
}
