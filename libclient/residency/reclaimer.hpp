#pragma once

#include <map>
#include <span>
#include <thread>

#include "base/mutex.hpp"
#include "libclient/residency/device_heap.hpp"

namespace vrampool {

// The thread that gives idle chunks back, when the daemon asks or they have been idle for long. It
// needs nothing of the program, which may be asleep or stuck in Python.
class Reclaimer {
 public:
  Reclaimer(Connection& connection, std::span<const std::unique_ptr<DeviceHeap>> heaps);
  ~Reclaimer();

  // Returns at once.
  void request(const std::string& uuid, Bytes bytes);

 private:
  void run();
  void reclaim(const std::string& uuid, Bytes bytes);

  Connection& connection_;
  const std::span<const std::unique_ptr<DeviceHeap>> heaps_;
  Mutex mutex_;
  Condition wake_;
  std::map<std::string, Bytes> requests_ GUARDED_BY(mutex_);
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace vrampool
