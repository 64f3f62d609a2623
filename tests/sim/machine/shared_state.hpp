// What all the processes of a machine share: the file `state` in its folder, mapped by each.
//
// It holds no lock. Tables only grow, and an entry is written before the flag that publishes it,
// so a process can be killed or stopped anywhere without harm to the others.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tests/sim/call.hpp"
#include "tests/sim/costs.hpp"
#include "tests/sim/machine/holds.hpp"
#include "tests/sim/machine/queue.hpp"

namespace vrampool::sim {

inline constexpr const char* folder_variable = "VRAMPOOL_SIM_DIR";
inline constexpr int max_gpus = 16;
inline constexpr int host_node = max_gpus;  // the bank of host NUMA node 0
inline constexpr int no_gpu = -1;
inline constexpr std::uint64_t page_size = 4096;
inline constexpr int driver_version = 13000;
inline constexpr const char* gpu_name = "vrampool simulated GPU";
inline constexpr std::chrono::microseconds poll_interval{500};

using Counter = std::atomic<std::int64_t>;

struct Hardware {
  int gpus;
  std::uint64_t memory_per_gpu;
  std::uint64_t granularity;
  bool rdma;
  bool host_numa;
  bool mig;
  bool reexport;
  bool lenient_vmm;
  Costs costs;
  std::array<std::array<bool, max_gpus>, max_gpus> linked;
  std::array<std::uint64_t, max_gpus + 1> other_memory;  // by bank. 0: memory_per_gpu

  [[nodiscard]] std::uint64_t memory_of(int bank) const {
    return other_memory.at(bank) != 0 ? other_memory.at(bank) : memory_per_gpu;
  }
};

// The memory of one GPU, or of the host node.
struct Bank {
  std::atomic<std::uint64_t> charged_bytes;  // never less than what is allocated
  std::atomic<std::uint64_t> outside_bytes;
  Queue scrubber;
};

// One library in one process. It stays after the process, to show what that left behind.
struct ProcessRecord {
  std::atomic<pid_t> pid;
  Counter contexts_made, handles, mappings, reservations, reserved_bytes, events, streams;
  std::array<Counter, call_kinds> calls;
};

// An event that several processes have open.
struct SharedEvent {
  Counter recorded;
  Counter completed;
};

struct RuleTerms {
  Call call;
  pid_t pid;  // 0: any
  int gpu;    // no_gpu: any
  std::int64_t skip;
  std::int64_t times;
  int result;
  std::chrono::nanoseconds delay;
  bool blocks;
};

struct Rule {
  std::atomic<bool> in_force;
  RuleTerms terms;
  Counter matches;
  Counter hits;
};

class SharedState {
 public:
  static std::shared_ptr<SharedState> create(const std::filesystem::path& folder,
                                             const Hardware& hardware);
  static std::shared_ptr<SharedState> open(const std::filesystem::path& folder);
  // The machine that VRAMPOOL_SIM_DIR names, or null; if it names a bad one, stderr says why.
  static std::shared_ptr<SharedState> from_environment();

  SharedState(std::filesystem::path folder, int fd);
  SharedState(const SharedState&) = delete;
  SharedState& operator=(const SharedState&) = delete;
  ~SharedState();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] std::string bank_folder(int bank) const;
  [[nodiscard]] const Hardware& hardware() const;
  [[nodiscard]] std::uint64_t machine_id() const;
  Bank& bank(int index);
  std::uint64_t next_allocation_id();
  // The lock that every export and import takes, in whichever process.
  Queue& driver_lock();
  Holds& holds() { return holds_; }

  ProcessRecord& add_process();
  [[nodiscard]] std::span<const ProcessRecord> processes() const;

  std::size_t add_event();
  SharedEvent& event(std::size_t index);
  // How many kernels have come to the meeting with this number, in all its rounds.
  Counter& meeting(std::uint64_t number);

  Rule& add_rule(const RuleTerms& terms);
  void lift(Rule& rule);
  [[nodiscard]] bool has_rules(Call call) const;
  // Waits as the rules say, then gives the error that the call must return, or 0.
  int apply_rules(Call call, pid_t pid, int gpu);

  void record_violation(const std::string& message);
  std::vector<std::string> violations(bool forget);

 private:
  struct Layout;

  std::filesystem::path folder_;
  Holds holds_;
  Layout* layout_;
};

// This process's pid as the test sees it, also from inside a PID namespace.
pid_t outer_pid();

constexpr int pci_bus(int gpu) { return gpu + 1; }
std::array<unsigned char, 16> uuid_bytes(int gpu);
std::string uuid_text(int gpu, bool mig);

}  // namespace vrampool::sim
