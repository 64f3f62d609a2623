// Writes a client's allocations as a trace for `vrampool replay`.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "base/bytes.hpp"
#include "base/ids.hpp"
#include "base/mutex.hpp"
#include "base/unique_fd.hpp"

namespace vrampool {

// Thread-safe. Each line is written at once, so the trace of a job that is killed is whole.
//
// A trace is of one heap. The job's first heap to allocate writes to the path, if that file is
// empty or missing. Each other one writes to PATH.PID.DEVICE.
class Recorder {
 public:
  // Null unless VRAMPOOL_RECORD names a path.
  static std::unique_ptr<Recorder> from_environment();
  explicit Recorder(std::string path) : path_(std::move(path)) {}

  void allocated(int device, Address block, Bytes size, void* stream);
  // Comes before the free, after which another thread could be given the same address.
  void freeing(Address block);
  void stepped();

 private:
  struct Trace {
    UniqueFd file;
    uint64_t blocks = 0;
    std::map<void*, size_t> streams{{nullptr, 0}};
  };

  Trace& trace_of(int device) REQUIRES(mutex_);
  void write(Trace& trace, const std::string& line) REQUIRES(mutex_);
  void give_up(Trace& trace, int code) const REQUIRES(mutex_);

  const std::string path_;
  // Held over the writes to the files.
  Mutex mutex_;
  std::map<int, Trace> traces_ GUARDED_BY(mutex_);
  std::unordered_map<Address, std::pair<Trace*, uint64_t>> live_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
