// One process's simulated driver. serve() holds one mutex around every use of it.
#pragma once

#include <cuda.h>

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "tests/sim/driver/address_space.hpp"
#include "tests/sim/driver/engine.hpp"
#include "tests/sim/driver/graph_memory.hpp"
#include "tests/sim/driver/pool.hpp"
#include "tests/sim/driver/refusal.hpp"

namespace vrampool::sim {

// A device's primary context, which also stands for the device, or one from cuCtxCreate.
struct Context {
  CUdevice device;
  int gpu;
  CUcontext handle;
  int retains = 0;      // of a primary context. A reset leaves them.
  bool active = false;  // it has begun, and not ended
  bool broken = false;  // by a kernel's fault
  std::shared_ptr<Allocation> memory;
  CUstream legacy_stream = nullptr;
  std::map<std::uint64_t, CUstream> thread_streams;  // by the thread's id
  Frontier all_work;
  Frontier blocking_work;  // what the legacy stream waits for
  std::array<bool, max_gpus> peer_enabled{};
};

// For each stream of a capture, how many of its operations lie behind some point.
using CapturePoint = std::map<CUstream, std::size_t>;
using Graph = std::vector<Operation>;

struct Capture {
  std::uint64_t id;
  CUstreamCaptureMode mode;
  std::uint64_t thread;
  CUstream origin;
  CapturePoint members;
  Graph graph;
  CUgraph graph_handle;
  bool invalidated = false;
};

struct Stream {
  enum class Kind { created, legacy, per_thread };

  CUstream handle;
  Context* context;
  Kind kind;
  bool blocking;
  int priority;
  std::shared_ptr<Timeline> timeline = std::make_shared<Timeline>();
  Frontier work;  // its own, and all that it waits for
  Capture* capture = nullptr;
  CapturePoint captured;
};

struct Event {
  Context* context;
  unsigned flags;
  bool recorded = false;
  Frontier work;
  std::uint64_t capture_id = 0;  // of the capture in which it was last recorded
  CapturePoint captured;
  std::shared_ptr<TimePoint> time;    // set when the work has run, if it is timed
  std::optional<std::size_t> shared;  // its SharedEvent, if it is for several processes
};

struct Handle {
  std::shared_ptr<Allocation> allocation;
  bool imported;
  int references = 1;
};

struct Pinned {
  std::size_t size;
  bool registered;  // the program allocated it
  CUcontext context;
};

struct Array {
  Context* context;
  bool mipmapped;
  std::shared_ptr<Allocation> memory;  // null if the program is to map its own
};

// Trivial, so that it is still there for calls from destructors at a thread's end.
struct Thread {
  std::uint64_t driver_id;
  std::uint64_t id;
  std::array<Context*, 64> contexts;
  std::size_t depth;
  CUstreamCaptureMode capture_mode;
  TimePoint busy_until;  // its call does not return before
};

class Driver {
 public:
  explicit Driver(std::shared_ptr<SharedState> machine);

  // A value that no handle of any kind has had in this process, so stale ones are always noticed.
  static std::uint64_t new_id();
  template <class Pointer>
  static Pointer new_handle() {
    return reinterpret_cast<Pointer>(new_id());
  }

  [[nodiscard]] const Hardware& hardware() const { return state->hardware(); }
  [[nodiscard]] const Costs& costs() const { return hardware().costs; }
  [[nodiscard]] bool reaches(int gpu, int bank) const;
  Thread& thread() const;
  void record_violation(std::string_view call, const std::string& reason) const;

  // These make the call return later. The time passes without the mutex.
  void spend(Microseconds time) const;
  void spend_until(TimePoint end) const;
  // Null when the bank is full, even without what this process's pools and graphs have spare.
  // Spends the time of scrubbing or pinning the bytes.
  std::shared_ptr<Allocation> allocate(const Label& label);
  [[nodiscard]] std::size_t granular(std::size_t size) const {
    return size + -size % hardware().granularity;
  }

  // Look-ups. Each refuses what it does not find, and what belongs to a broken context.
  Context& device(CUdevice ordinal);
  Context& context(CUcontext handle);
  Context& current_context();
  Stream& stream(CUstream handle);
  Event& event(CUevent handle);
  Handle& handle(CUmemGenericAllocationHandle value);
  Pool& pool(CUmemoryPool handle);
  int bank_at(const CUmemLocation& location);
  // Null when CUDA_VISIBLE_DEVICES hides the GPU.
  Context* device_of_gpu(int gpu);

  // streams.cpp
  Stream& add_stream(Context& owner, Stream::Kind kind, bool blocking, int priority = 0);
  // Queues the operation as the stream's next work, or adds it to the stream's capture.
  void submit(Stream& on, Operation operation);
  // Adds a piece of work to a stream that is not capturing.
  void advance(Stream& on);
  // What synchronising the stream waits for.
  Frontier work_before(Stream& on);
  // Blocks, without the mutex, until the work is complete. Streams and events may be gone after it.
  void finish(Frontier work);
  // The same, and the program has then seen it complete.
  void wait_for(Frontier work);
  // The same, for a call that synchronises a stream, an event or a context.
  void synchronize(Frontier work);
  // CUDA_ERROR_NOT_READY, unless the program can see the work complete now.
  CUresult query(Frontier work);

  // host_memory.cpp
  [[nodiscard]] bool is_pinned(CUdeviceptr address) const;
  void unpin_all(const Context& owner);

  // legacy_memory.cpp
  // Maps it into a reservation of its own. 0 when the address space is exhausted.
  CUdeviceptr place(Mapping mapping);

  // pool_calls.cpp
  Pool& default_pool(CUdevice ordinal);
  Pool& current_pool(CUdevice ordinal);

  // stream_ordered.cpp
  // cuMemFree of the memory of a pool or a graph.
  void free_stream_ordered(CUdeviceptr start);
  // What a synchronise gives back.
  void release_freed_memory();
  void release_destroyed_pools();
  // Gives back all that the bank's pools and graphs can. False if that is nothing.
  bool reclaim(int bank);

  // graph_memory.cpp
  CUdeviceptr capture_allocation(Stream& on, int gpu, std::size_t size);
  // False when a GPU has no room for what a launch of the graph allocates.
  bool reserve_graph_memory(const Graph& graph);
  // Refuses an operation that uses or frees a graph's allocation outside its life.
  void check_graph_memory(const Operation& operation);
  static void follow_graph_memory(const Operation& operation, const Stream& on);
  // False if nothing was spare.
  bool trim_graph_memory(int gpu);

  // capture.cpp
  // An open capture with a stream of this context, or null.
  Capture* capture_in(const Context& owner, bool blocking_only);
  // Refuses a "potentially unsafe" call if a capture and the thread's mode forbid one.
  void check_capture_mode();
  void check_vmm_during_capture();
  void check_unmap_during_capture(CUdeviceptr start, std::size_t size);
  // Refuses use of the legacy stream while a stream that it waits for is capturing.
  void check_legacy_during_capture(const Stream& on);
  void check_context_during_capture(const Context& synchronized);

  const std::uint64_t id = new_id();
  const std::shared_ptr<SharedState> state;
  ProcessRecord& record;
  bool initialized = false;
  std::vector<Context> devices;  // by ordinal
  std::deque<Context> created;   // kept after their end, since threads may have them current
  AddressSpace space;
  Engine engine{space};
  bool engine_has_thread = false;
  std::map<CUdeviceptr, Pinned> pinned;
  std::unordered_map<CUmemGenericAllocationHandle, Handle> handles;
  std::unordered_map<void*, Array> arrays;  // by CUarray or CUmipmappedArray
  std::list<Pool> pools;
  std::array<Pool*, max_gpus> default_pools{};  // by ordinal, made at their first use
  std::array<Pool*, max_gpus> chosen_pools{};   // by cuDeviceSetMemPool
  std::vector<CUdeviceptr> freed_mappings;
  GraphMemory graph_memory;
  std::unordered_map<CUstream, Stream> streams;
  std::unordered_map<CUevent, Event> events;
  std::map<std::uint64_t, Capture> captures;  // those still open
  std::unordered_map<void*, Graph> graphs;    // by CUgraph or CUgraphExec
  std::map<std::uint64_t, std::shared_ptr<Timeline>> holds;
};

// Spoils the capture, as the real driver does, and refuses the call.
[[noreturn]] void refuse_against(Capture& capture, CUresult result, const char* reason);
// Refuses more work for a spoilt capture.
void require_intact(const Capture& capture);

}  // namespace vrampool::sim
