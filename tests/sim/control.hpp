// Makes a simulated GPU machine and controls it from a test.
//
//   sim::Machine machine({.gpus = 2, .memory_per_gpu = 1 * sim::gib});
//   spawn("vrampoold", machine.environment());    // any number of processes can use it
//   machine.enter();                              // and so can this one
//
//   machine.fail(Call::map, CUDA_ERROR_OUT_OF_MEMORY, {.nth = 3});
//   ...
//   EXPECT_EQ(machine.bytes_in_use(0), 0);
//   EXPECT_THAT(machine.violations(), IsEmpty());
//
// A `gpu` here is always the machine's own index, whatever CUDA_VISIBLE_DEVICES says.
// Errors of the set-up itself are exceptions. docs/simulation.md lists what is refused.
#pragma once

#include <cuda.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/sim/call.hpp"
#include "tests/sim/costs.hpp"

namespace vrampool::sim {

class SharedState;
struct Rule;

inline constexpr std::uint64_t mib = 1 << 20;
inline constexpr std::uint64_t gib = 1 << 30;
inline constexpr pid_t any_process = 0;
inline constexpr int any_gpu = -1;

struct Config {
  int gpus = 4;  // 0 to 16
  std::uint64_t memory_per_gpu = 80 * gib;
  std::uint64_t granularity = 2 * mib;
  // Pairs of GPUs that reach each other's memory. Unset: every pair.
  std::optional<std::vector<std::pair<int, int>>> peer_links;
  bool rdma = true;       // allocations may ask for gpuDirectRDMACapable
  bool host_numa = true;  // allocations may lie on host NUMA node 0
  bool mig = false;       // the GPUs are the instances of one GPU in MIG mode

  // What no document promises is refused, unless it is switched on here.
  bool reexport = false;  // exporting an imported handle
  // What PyTorch's own expandable segments do: mapping with no current context, and growing during
  // a capture outside relaxed mode.
  bool lenient_vmm = false;

  // What a context takes of its GPU's memory. Unset: what `costs` say.
  std::optional<std::uint64_t> context_bytes;
  Costs costs;
  // By GPU, for those that do not have `memory_per_gpu`.
  std::map<int, std::uint64_t> other_memory;
};

// Which calls a fault, a delay or a gate applies to. The GPU of a call is that of its handle,
// address, stream or event, or else that of the current context.
struct Filter {
  pid_t pid = any_process;
  int gpu = any_gpu;
  std::int64_t nth = 1;  // the first nth - 1 matching calls pass untouched
};

// What a process holds in the driver, or held when it ended.
struct Resources {
  std::int64_t handles = 0;
  std::int64_t mappings = 0;
  std::int64_t reservations = 0;
  std::int64_t reserved_bytes = 0;
  std::int64_t events = 0;
  std::int64_t streams = 0;

  bool operator==(const Resources&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Resources& resources);

// A fault or a delay in force. It stays so until lift(), whatever becomes of this object.
class Injection {
 public:
  Injection(std::shared_ptr<SharedState> state, Rule& rule);

  void lift();
  // How many calls it has failed, delayed or blocked so far.
  [[nodiscard]] std::int64_t hits() const;

 private:
  std::shared_ptr<SharedState> state_;
  Rule* rule_;
};

// Matching calls wait inside the driver, before they take effect, until release() or the gate's
// end. The process's other threads can still call the driver.
class [[nodiscard]] Gate {
 public:
  explicit Gate(Injection injection) : injection_(std::move(injection)) {}
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { release(); }

  // Whether `callers` calls have reached the gate within the time.
  [[nodiscard]] bool wait_for_callers(
      std::int64_t callers = 1, std::chrono::milliseconds limit = std::chrono::seconds(60)) const;
  void release() { injection_.lift(); }

 private:
  Injection injection_;
};

class Machine {
 public:
  // A new machine in a temporary folder, which goes with this object.
  explicit Machine(const Config& config = {});
  // A new machine in `folder`, and an existing one. Both leave the folder in place.
  static Machine create(const std::filesystem::path& folder, const Config& config);
  static Machine open(const std::filesystem::path& folder);

  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  // --- Putting processes on it

  // "NAME=value" entries to add to a child's environment: VRAMPOOL_SIM_DIR and LD_LIBRARY_PATH.
  [[nodiscard]] std::vector<std::string> environment() const;

  // Puts this process on the machine, with a fresh driver on which cuInit has run (so it reads
  // CUDA_VISIBLE_DEVICES now), until the machine ends. From here on, dlopen("libcuda.so.1") and
  // dlopen("libnvidia-ml.so.1") give the simulation. It sets VRAMPOOL_SIM_DIR: call it before
  // starting threads.
  void enter();

  // --- Looking

  [[nodiscard]] const std::filesystem::path& folder() const;
  [[nodiscard]] int gpus() const;
  [[nodiscard]] std::uint64_t memory_per_gpu() const;
  [[nodiscard]] std::string uuid(int gpu) const;  // "GPU-..." or "MIG-...", as NVML spells it

  // Contexts, and allocations that some handle, fd or mapping keeps alive. Not the outside bytes.
  [[nodiscard]] std::uint64_t bytes_in_use(int gpu) const;
  [[nodiscard]] std::uint64_t bytes_in_use() const;  // on all GPUs and the host NUMA node

  // Calls begun, failed and blocked ones included.
  [[nodiscard]] std::int64_t calls(Call call, pid_t pid = any_process) const;
  [[nodiscard]] bool made_context(pid_t pid) const;
  [[nodiscard]] Resources resources(pid_t pid = any_process) const;

  // Every refused call so far, as "pid 12: cuMemUnmap: what was wrong". Each was also printed on
  // the stderr of its process.
  [[nodiscard]] std::vector<std::string> violations() const;
  // The same, and forgets them: for a test that provokes one.
  std::vector<std::string> take_violations();
  // Records a violation if the process holds any resource, or ended with one.
  void check_for_leaks(pid_t pid = any_process);

  // --- Interfering

  // The nth next matching call returns `result` and does nothing else; `times` calls in a row do.
  // For NVML's calls, `result` is taken as an nvmlReturn_t. No violation is recorded.
  Injection fail(Call call, CUresult result, Filter filter = {}, std::int64_t times = 1);
  Injection fail_always(Call call, CUresult result, Filter filter = {});
  // Every matching call takes this much longer.
  Injection delay(Call call, std::chrono::nanoseconds time, Filter filter = {});
  Gate block(Call call, Filter filter = {});

  // Memory of programs that are not simulated: NVML reports it, and allocations cannot have it.
  void set_outside_bytes(int gpu, std::uint64_t bytes);

 private:
  Machine(std::shared_ptr<SharedState> state, bool temporary);

  std::shared_ptr<SharedState> state_;
  bool temporary_;
  bool entered_ = false;
  pid_t owner_;
};

// --- Work, in any process that is on a machine
//
// Work is pending from when it is queued until the program has seen it complete: through a query
// or a synchronise of its stream, its context, or an event behind it. Unmapping under it is a
// violation. Asynchronous copies and memsets are work too. The NULL, legacy and per-thread streams
// mean those of the current context.

// A kernel that uses the range, from the stream's GPU, and changes no byte.
CUresult queue_work(CUstream stream, CUdeviceptr address, std::size_t bytes);

// While a stream is held, nothing pending on it completes, nor anything that waits for that:
// queries say CUDA_ERROR_NOT_READY and synchronising blocks.
class [[nodiscard]] StreamHold {
 public:
  explicit StreamHold(CUstream stream);
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;
  ~StreamHold() { release(); }

  void release();  // from any one thread, and also after the stream is destroyed

 private:
  std::uint64_t hold_ = 0;
};

// The "LD_PRELOAD=..." entry that a child needs as well if it uses the CUDA runtime or cuBLAS.
std::string preload_runtime();

// The folder of the simulated libraries: ../sim from the running program.
std::filesystem::path library_folder();

}  // namespace vrampool::sim
