#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/backend.hpp"

namespace vrampool {

struct MigGpu {
  std::string uuid;
  std::vector<std::string> instances;  // "MIG-...", for those that this process may use
};

// libnvidia-ml.so.1, opened at run time. Unlike cuMemGetInfo it needs no CUDA context.
class Nvml {
 public:
  static Result<std::unique_ptr<Nvml>> open();
  ~Nvml();

  Result<Bytes> free_memory(const std::string& uuid) const;
  // A MIG instance has none.
  std::optional<unsigned> index_of(const std::string& uuid) const;
  // Those that compute and those that draw, as far as NVML tells.
  std::vector<GpuProcess> processes_on(const std::string& uuid) const;
  Result<std::vector<MigGpu>> gpus_in_mig_mode() const;

 private:
  struct Calls;
  explicit Nvml(std::unique_ptr<Calls> calls);

  std::unique_ptr<Calls> calls_;
};

}  // namespace vrampool
