#include "cli/commands/caveats.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "base/uuid.hpp"
#include "device/nvml.hpp"
#include "device/wsl.hpp"

namespace vrampool::cli {
namespace {

std::string describe(const MigGpu& gpu, const std::optional<Snapshot>& pool) {
  if (gpu.instances.empty()) {
    return text(
        "{} is in MIG mode with no instance here, so CUDA cannot use it. Make one with "
        "`nvidia-smi mig -cgi PROFILE -C`, or leave the mode with `nvidia-smi -i {} -mig 0`.",
        gpu.uuid, gpu.uuid);
  }
  std::string finding = text(
      "{} is in MIG mode, on which vrampool has not run. Each instance counts as a GPU, and no "
      "memory moves between them.",
      gpu.uuid);
  if (!pool) return finding;
  bool all_pooled = true;
  for (const std::string& instance : gpu.instances) {
    const bool pooled =
        std::ranges::count(pool->devices, as_gpu_uuid(instance), &DeviceSnapshot::uuid) != 0;
    finding += text("\n{} is {}in the pool.", instance, pooled ? "" : "not ");
    all_pooled &= pooled;
  }
  if (all_pooled) return finding;
  return finding +
         "\nThe daemon sees one compute instance of each GPU instance, and before driver 570 only "
         "one in all. On any other, use `vrampool run --standalone`.";
}

void add_mig(std::vector<Caveat>& caveats, const std::optional<Snapshot>& pool) {
  // With no NVML there is no driver either, and that has a line of its own.
  const auto nvml = Nvml::open();
  if (!nvml) return;
  const auto gpus = (*nvml)->gpus_in_mig_mode();
  if (!gpus) return caveats.push_back({"MIG", "Not checked: " + gpus.error().message});
  for (const MigGpu& gpu : *gpus) caveats.push_back({"MIG", describe(gpu, pool)});
}

}  // namespace

std::vector<Caveat> find_caveats(const std::optional<Snapshot>& pool) {
  std::vector<Caveat> caveats;
  add_mig(caveats, pool);
  if (on_wsl()) {
    caveats.push_back(
        {"WSL",
         "vrampool has not run on WSL, and NVIDIA does not say whether processes can share this "
         "kind of memory there. With a daemon running, the checks VMM and grant try it.\nThe GPU "
         "is /dev/dxg and its driver is that of Windows: install no Linux driver."});
  }
  const char* registers = std::getenv("NCCL_GRAPH_REGISTER");
  if (registers != nullptr && std::strtol(registers, nullptr, 0) != 0) {
    caveats.push_back(
        {"NCCL", text("NCCL_GRAPH_REGISTER is {}, in the environment or a nccl.conf. A collective "
                      "in a CUDA graph can then hang or write to the wrong memory. Remove it.",
                      quote(registers))});
  }
  return caveats;
}

}  // namespace vrampool::cli
