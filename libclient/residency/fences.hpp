// One device's events: who must have finished before memory is reused or unmapped.
//
// The library is not told of every capture, nor of the end of every stream. So the reclaimer, which
// runs at any moment, names no stream that may be gone and never waits for the whole context: that
// breaks every open capture. Those are left to the program's own calls, at the points where
// cudaFree would wait for the context too.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "base/shared_mutex.hpp"
#include "device/backend.hpp"
#include "libclient/heap/heap.hpp"

namespace vrampool {

// The handle cudaStreamPerThread means another stream on each thread. Each gets a name that no real
// handle has, since those are aligned.
Stream this_threads_stream();
constexpr bool is_per_thread(Stream stream) { return number(stream) % 4 == 2; }
// Stands for all the streams of a device.
constexpr Stream every_stream{UINTPTR_MAX};

// Whose thread a call is on. A warm malloc is on the program's, but may come at any moment, as the
// reclaimer may.
enum class Caller : uint8_t { program, reclaimer, warm_malloc };

// Thread-safe.
class Fences {
 public:
  // A point in the GPU's work. Null where a capture was in the way.
  using Mark = std::shared_ptr<Event>;
  enum class Progress : uint8_t {
    passed,
    running,
    unplaced,  // it waits for the program's next malloc on an external stream
    blocked,   // by a capture
  };

  Fences(Backend& backend, int device) : backend_(backend), device_(device) {}

  // Around a capture that we are told of. They nest. begin_capture() returns once no event call or
  // unmap is under way, and there is none until end_capture().
  void begin_capture() EXCLUDES(capture_gate_, mutex_);
  void end_capture() EXCLUDES(context_mutex_, capture_gate_, mutex_);
  bool capturing() const { return open_captures_ != 0; }
  // Runs `body` and returns true, unless a capture is open. None opens meanwhile.
  bool unless_capturing(const std::function<void()>& body) EXCLUDES(capture_gate_);

  // ---- Streams

  // The stream may be destroyed at any time after the call that names it.
  void note_external(StreamUse use, bool blocking);
  // Whether the stream, which exists now, is a blocking one. Nothing if a capture forbids asking.
  std::optional<bool> ask_if_blocking(StreamUse use);
  bool is_external(StreamUse use);
  // The program names the stream now, so it exists.
  void meet(StreamUse use);
  // The stream has no work left.
  void forget(StreamUse use);

  // ---- Freed blocks that other streams use

  // Records the events that the blocks must wait for, now or when that can be done. True if one of
  // them is of every_stream, which takes a mark_context().
  [[nodiscard]] bool add(const std::vector<PendingBlock>& blocks);
  // The blocks whose events have all passed.
  std::vector<Range*> collect(Caller caller);
  // The driver's error, if it kept the latest collect() from finding out about a block.
  Result<> collect_outcome();
  bool has_pending() const { return pending_count_ != 0; }

  // ---- Marks

  // Behind the work that is queued on the stream now. The legacy one waits for all blocking ones.
  Result<Mark> mark(StreamUse use);
  // Behind the work on every stream, for the program's threads alone. Drivers before 555 wait for
  // that work here. A capture that is in the way leaves the mark due.
  Result<Mark> mark_context() EXCLUDES(context_mutex_, capture_gate_, mutex_);
  Result<> mark_context_if_due() EXCLUDES(context_mutex_, capture_gate_, mutex_);
  // The latest of those, or null while one is due.
  Mark context_mark();
  bool is_placed(const Mark& mark);
  Result<Progress> progress_of(const Mark& mark);

  // Waits for the work that is queued on the stream now. False if `keep_waiting` said no first, or
  // a capture is in the way. For the program's threads alone.
  Result<bool> drain(StreamUse use, const std::function<bool()>& keep_waiting);

 private:
  // Shared between a block's events: the last one to go releases the block.
  using SharedBlock = std::shared_ptr<Range*>;
  struct Waiting {
    Mark mark;
    SharedBlock block;
  };
  struct External {
    // The legacy stream waits for it, even once it is destroyed.
    bool blocking;
    Mark wanted;
  };

  Result<Mark> record(StreamUse use) REQUIRES(mutex_);
  // Unless it is true, it has to be tried again.
  Result<bool> wait_for(StreamUse use, const SharedBlock& block) REQUIRES(mutex_);
  void await_context(SharedBlock block) REQUIRES(mutex_);

  Backend& backend_;
  const int device_;
  std::atomic<size_t> pending_count_ = 0;
  std::atomic<bool> context_is_due_ = false;

  // Locks are taken in this order. The first two may be held over a wait for the GPU. The third is
  // held over event calls, which do not wait.
  Mutex context_mutex_;
  // Shared by the calls that a capture must not overlap, and taken alone to open or close one.
  SharedMutex capture_gate_;
  Mutex mutex_;
  // It changes only under both the gate and mutex_, so either keeps it still.
  std::atomic<int> open_captures_ = 0;
  std::map<StreamUse, External> externals_ GUARDED_BY(mutex_);
  std::vector<std::pair<StreamUse, SharedBlock>> deferred_ GUARDED_BY(mutex_);
  std::vector<SharedBlock> awaiting_context_ GUARDED_BY(mutex_);
  Mark context_mark_ GUARDED_BY(mutex_);
  // A stream's events pass in order, so only the first of each queue is worth a query.
  std::map<StreamUse, std::deque<Waiting>> waiting_ GUARDED_BY(mutex_);
  std::vector<Range*> released_ GUARDED_BY(mutex_);
  Result<> collect_outcome_ GUARDED_BY(mutex_);
};

// Sleeps a little longer each time. Events are polled, not waited on, so that a wait can be given
// up.
class Backoff {
 public:
  void sleep();

 private:
  Duration delay_ = 10us;
};

}  // namespace vrampool
