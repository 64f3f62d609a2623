// The hooks of PyTorch's CUDAPluggableAllocator.
//
// They are a library of their own because they must throw: PyTorch takes a null block for a tensor
// at address 0. libvrampool has a private C++ runtime, and lets no exception out.
#include <vrampool/internal.h>

#include <atomic>
#include <functional>
#include <string>
#include <vrampool/vrampool.hpp>

#include "python_error.hpp"

namespace {

PyObject* out_of_memory_type = nullptr;

struct OutOfMemory final : torch::PyTorchError {
  // Batch-size finders look for these first words.
  OutOfMemory() { msg = std::string{"CUDA out of memory. "} + vrampool_last_error(); }
  PyObject* python_type() override { return out_of_memory_type; }
};

// PyTorch enables peer access with no hook to say so, so every GPU with a link gets it at once.
vrampool_client* connect() {
  vrampool_client* connected = nullptr;
  vrampool::check(vrampool_process_client(&connected));
  const int count = vrampool_device_count(connected);
  for (int owner = 0; owner < count; ++owner) {
    for (int peer = 0; peer < count; ++peer) {
      const vrampool_status status = vrampool_enable_peer_access(connected, peer, owner);
      if (status != VRAMPOOL_ERROR_UNSUPPORTED) vrampool::check(status);
    }
  }
  return connected;
}

// With no lock, which a fork could leave held. Threads that race here get the same client.
vrampool_client* client() {
  static std::atomic<vrampool_client*> connected = nullptr;
  if (connected == nullptr) connected = connect();
  return connected;
}

}  // namespace

extern "C" {

// torch.OutOfMemoryError, before the first block.
VRAMPOOL_API void vrampool_pluggable_set_error_type(PyObject* type) { out_of_memory_type = type; }

VRAMPOOL_API void* vrampool_pluggable_malloc(size_t bytes, int device, void* stream) {
  // The hooks do not tell PyTorch's own streams from an ExternalStream.
  if (stream != nullptr) vrampool::check(vrampool_external_stream(client(), device, stream));
  void* block = nullptr;
  const vrampool_status status = vrampool_malloc(client(), device, bytes, stream, &block);
  if (status == VRAMPOOL_ERROR_OUT_OF_MEMORY) throw OutOfMemory{};
  vrampool::check(status);
  return block;
}

VRAMPOOL_API void vrampool_pluggable_free(void* block, size_t /*bytes*/, int /*device*/,
                                          void* /*stream*/) {
  vrampool_free(client(), block);
}

VRAMPOOL_API void vrampool_pluggable_record_stream(void* block, void* stream) {
  vrampool_internal_block found{};
  vrampool::check(vrampool_internal_find(client(), block, &found));
  // Memory from elsewhere is its owner's to keep safe.
  if (found.bytes == 0) return;
  vrampool::check(vrampool_external_stream(client(), found.device, stream));
  vrampool::check(vrampool_record_stream(client(), block, found.device, stream));
}

VRAMPOOL_API void vrampool_pluggable_refuse_pool(int /*device*/,
                                                 std::pair<uint64_t, uint64_t> /*private_pool*/,
                                                 const std::function<bool(void*)>& /*filter*/) {
  throw std::runtime_error(
      "vrampool's pluggable allocator does not support CUDA graphs. Use `vrampool run` or "
      "vrampool.torch.enable() in its place.");
}
}
