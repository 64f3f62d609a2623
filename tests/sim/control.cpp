#include "tests/sim/control.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <limits>
#include <thread>

#include "tests/sim/hooks.hpp"
#include "tests/sim/machine/allocation.hpp"
#include "tests/sim/machine/shared_state.hpp"
#include "tests/sim/machine/text.hpp"

namespace vrampool::sim {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t for_ever = std::numeric_limits<std::int64_t>::max();

// Memory files are much quicker on tmpfs, but a container's /dev/shm is often too small for them.
fs::path make_temporary_folder() {
  std::error_code error;
  const auto shm = fs::space("/dev/shm", error);
  const bool roomy = !error && shm.available >= 4 * gib && access("/dev/shm", W_OK) == 0;
  std::string name = (roomy ? "/dev/shm" : fs::temp_directory_path()) / "vrampool-sim-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_errno("cannot create " + name);
  fs::permissions(name, static_cast<fs::perms>(0755));
  return name;
}

void require_gpu(int gpu, int gpus) {
  if (gpu < 0 || gpu >= gpus) {
    throw std::out_of_range(text("there is no GPU ", gpu, " on a machine with ", gpus));
  }
}

Hardware to_hardware(const Config& config) {
  if (config.gpus < 0 || config.gpus > max_gpus) {
    throw std::invalid_argument(text("a machine has 0 to ", max_gpus, " GPUs, not ", config.gpus));
  }
  if (config.granularity < page_size || (config.granularity & (config.granularity - 1)) != 0) {
    throw std::invalid_argument(
        text("the granularity must be a power of two from 4096, not ", config.granularity));
  }
  Hardware hardware{.gpus = config.gpus,
                    .memory_per_gpu = config.memory_per_gpu,
                    .granularity = config.granularity,
                    .rdma = config.rdma,
                    .host_numa = config.host_numa,
                    .mig = config.mig,
                    .reexport = config.reexport,
                    .lenient_vmm = config.lenient_vmm,
                    .costs = config.costs};
  hardware.costs.context_bytes = config.context_bytes.value_or(config.costs.context_bytes);
  for (const auto& [gpu, memory] : config.other_memory) hardware.other_memory.at(gpu) = memory;
  if (hardware.costs.context_bytes > config.memory_per_gpu) {
    throw std::invalid_argument(text("a context of ", hardware.costs.context_bytes / mib,
                                     " MiB does not fit a GPU of ", config.memory_per_gpu / mib,
                                     " MiB. Give more memory, or a smaller context."));
  }
  if (!config.peer_links) {
    for (auto& row : hardware.linked) row.fill(true);
    return hardware;
  }
  for (const auto& [a, b] : *config.peer_links) {
    require_gpu(a, config.gpus);
    require_gpu(b, config.gpus);
    hardware.linked[a][b] = hardware.linked[b][a] = true;
  }
  return hardware;
}

std::shared_ptr<SharedState> create_temporary(const Hardware& hardware) {
  return SharedState::create(make_temporary_folder(), hardware);
}

void* find_symbol(const char* library, const char* name) {
  void* handle = dlopen((library_folder() / library).c_str(), RTLD_NOW);
  void* symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  return symbol;
}

#define SIM_FUNCTION(library, name) reinterpret_cast<decltype(&(name))>(find_symbol(library, #name))
#define DRIVER_FUNCTION(name) SIM_FUNCTION("libcuda.so.1", name)

void reset_libraries() {
  DRIVER_FUNCTION(vrampool_sim_reset)();
  SIM_FUNCTION("libnvidia-ml.so.1", vrampool_sim_reset_nvml)();
}

Injection inject(const std::shared_ptr<SharedState>& state, Filter filter, RuleTerms terms) {
  terms.pid = filter.pid;
  terms.gpu = filter.gpu;
  terms.skip = filter.nth - 1;
  return {state, state->add_rule(terms)};
}

template <class Field>
std::int64_t sum(const SharedState& state, pid_t pid, Field field) {
  std::int64_t total = 0;
  for (const ProcessRecord& process : state.processes()) {
    if (pid == any_process || process.pid == pid) total += std::invoke(field, process);
  }
  return total;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Resources& resources) {
  return out << resources.handles << " handles, " << resources.mappings << " mappings, "
             << resources.reservations << " reservations (" << resources.reserved_bytes
             << " bytes), " << resources.events << " events, " << resources.streams << " streams";
}

Injection::Injection(std::shared_ptr<SharedState> state, Rule& rule)
    : state_(std::move(state)), rule_(&rule) {}

void Injection::lift() { state_->lift(*rule_); }

std::int64_t Injection::hits() const { return rule_->hits; }

bool Gate::wait_for_callers(std::int64_t callers, std::chrono::milliseconds limit) const {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (injection_.hits() < callers) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(poll_interval);
  }
  return true;
}

Machine::Machine(std::shared_ptr<SharedState> state, bool temporary)
    : state_(std::move(state)), temporary_(temporary), owner_(getpid()) {}

Machine::Machine(const Config& config) : Machine(create_temporary(to_hardware(config)), true) {}

Machine Machine::create(const fs::path& folder, const Config& config) {
  return {SharedState::create(fs::absolute(folder), to_hardware(config)), false};
}

Machine Machine::open(const fs::path& folder) {
  return {SharedState::open(fs::absolute(folder)), false};
}

Machine::~Machine() {
  if (getpid() != owner_) return;  // a forked child's copy
  if (entered_) {
    unsetenv(folder_variable);
    reset_libraries();
  }
  std::error_code ignored;
  if (temporary_) fs::remove_all(folder(), ignored);
}

std::vector<std::string> Machine::environment() const {
  std::string libraries = library_folder();
  const char* inherited = std::getenv("LD_LIBRARY_PATH");
  if (inherited != nullptr && *inherited != '\0') libraries += text(':', inherited);
  return {text(folder_variable, '=', folder().string()), "LD_LIBRARY_PATH=" + libraries};
}

void Machine::enter() {
  setenv(folder_variable, folder().c_str(), 1);
  entered_ = true;
  reset_libraries();
  // A failure, such as no visible device, is for the code under test to meet in its own cuInit.
  DRIVER_FUNCTION(cuInit)(0);
}

const fs::path& Machine::folder() const { return state_->folder(); }

int Machine::gpus() const { return state_->hardware().gpus; }

std::uint64_t Machine::memory_per_gpu() const { return state_->hardware().memory_per_gpu; }

std::string Machine::uuid(int gpu) const {
  require_gpu(gpu, gpus());
  return uuid_text(gpu, state_->hardware().mig);
}

std::uint64_t Machine::bytes_in_use(int gpu) const {
  require_gpu(gpu, gpus());
  return allocated_bytes(*state_, gpu);
}

std::uint64_t Machine::bytes_in_use() const {
  std::uint64_t total = allocated_bytes(*state_, host_node);
  for (int gpu = 0; gpu < gpus(); ++gpu) total += bytes_in_use(gpu);
  return total;
}

std::int64_t Machine::calls(Call call, pid_t pid) const {
  return sum(*state_, pid, [call](const ProcessRecord& process) {
    return process.calls[static_cast<std::size_t>(call)].load();
  });
}

bool Machine::made_context(pid_t pid) const {
  return sum(*state_, pid, &ProcessRecord::contexts_made) > 0;
}

Resources Machine::resources(pid_t pid) const {
  return {.handles = sum(*state_, pid, &ProcessRecord::handles),
          .mappings = sum(*state_, pid, &ProcessRecord::mappings),
          .reservations = sum(*state_, pid, &ProcessRecord::reservations),
          .reserved_bytes = sum(*state_, pid, &ProcessRecord::reserved_bytes),
          .events = sum(*state_, pid, &ProcessRecord::events),
          .streams = sum(*state_, pid, &ProcessRecord::streams)};
}

std::vector<std::string> Machine::violations() const { return state_->violations(false); }

std::vector<std::string> Machine::take_violations() { return state_->violations(true); }

void Machine::check_for_leaks(pid_t pid) {
  const Resources left = resources(pid);
  if (left == Resources{}) return;
  const std::string who = pid == any_process ? "all processes" : text("pid ", pid);
  state_->record_violation(text(who, ": leaked ", left));
}

Injection Machine::fail(Call call, CUresult result, Filter filter, std::int64_t times) {
  return inject(state_, filter, {.call = call, .times = times, .result = result});
}

Injection Machine::fail_always(Call call, CUresult result, Filter filter) {
  return fail(call, result, filter, for_ever);
}

Injection Machine::delay(Call call, std::chrono::nanoseconds time, Filter filter) {
  return inject(state_, filter, {.call = call, .times = for_ever, .delay = time});
}

Gate Machine::block(Call call, Filter filter) {
  return Gate(inject(state_, filter, {.call = call, .times = for_ever, .blocks = true}));
}

void Machine::set_outside_bytes(int gpu, std::uint64_t bytes) {
  require_gpu(gpu, gpus());
  state_->bank(gpu).outside_bytes = bytes;
}

CUresult queue_work(CUstream stream, CUdeviceptr address, std::size_t bytes) {
  static const auto queue = DRIVER_FUNCTION(vrampool_sim_queue_work);
  return queue(stream, address, bytes);
}

StreamHold::StreamHold(CUstream stream) {
  const CUresult result = DRIVER_FUNCTION(vrampool_sim_hold)(stream, &hold_);
  if (result != CUDA_SUCCESS) throw std::runtime_error(text("cannot hold: CUDA error ", result));
}

void StreamHold::release() {
  if (hold_ != 0) DRIVER_FUNCTION(vrampool_sim_release_hold)(std::exchange(hold_, 0));
}

std::string preload_runtime() {
  return "LD_PRELOAD=" + (library_folder() / "libvrampool-sim-runtime.so").string();
}

fs::path library_folder() {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "sim";
}

}  // namespace vrampool::sim
