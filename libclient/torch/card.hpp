// One GPU as the program sees it: its total, what is free, and the program's fraction of it.
#pragma once

#include <cuda_runtime_api.h>
#include <vrampool/internal.h>

#include <algorithm>
#include <atomic>

#include "errors.hpp"
#include "heap_view.hpp"

namespace at::cuda {

// <ATen/cuda/CUDAContextLight.h> needs the headers of cuBLAS, cuSPARSE and cuSOLVER.
// NOLINTNEXTLINE(readability-identifier-naming)
C10_IMPORT cudaDeviceProp* getDeviceProperties(c10::DeviceIndex device);

}  // namespace at::cuda

namespace vrampool::adapter {

// Thread-safe, once it is connected.
class Card {
 public:
  static constexpr size_t unbounded = SIZE_MAX;

  void connect(vrampool_client* client, DeviceIndex device) {
    client_ = client;
    device_ = device;
    // PyTorch keeps one copy of the properties, for Python and for extensions alike.
    at::cuda::getDeviceProperties(device)->totalGlobalMem = total_ =
        vrampool_internal_total(client, device, smallest);
  }

  size_t total() const { return total_; }

  // Like cudaMemGetInfo, it makes the context first.
  size_t free() const {
    size_t room = 0;
    require(vrampool_internal_room(client_, device_, &room));
    // The job's limit may have been raised past the total.
    return std::min(room, total_ - std::min<size_t>(total_, stats_of(client_, device_).held_bytes));
  }

  double fraction() const { return fraction_; }
  void set_fraction(double fraction) {
    TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction:", fraction,
                ". Please set within [0, 1].");
    fraction_ = fraction;
  }
  size_t allowed() const {
    const double share = fraction_;
    return share < 1 ? static_cast<size_t>(share * static_cast<double>(total_)) : unbounded;
  }

 private:
  // No GPU has less, and programs subtract margins from the total: Transformers takes 1.2 GiB.
  static constexpr size_t smallest = size_t{2} << 30;

  vrampool_client* client_ = nullptr;
  DeviceIndex device_ = 0;
  size_t total_ = 0;
  std::atomic<double> fraction_ = 1;
};

}  // namespace vrampool::adapter
