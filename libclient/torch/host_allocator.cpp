// PyTorch's allocator of CPU tensors, for a daemon with the host backend.
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <string_view>
#include <unordered_set>

#include "errors.hpp"
#include "locks.hpp"
#include "step_hint.hpp"

namespace vrampool::adapter {
namespace {

// A forked child, such as a DataLoader's worker, cannot use its parent's client. It reads the
// blocks that it inherited, and takes new ones from PyTorch's own allocator.
class ChildBlocks {
 public:
  void* allocate(size_t bytes) {
    void* block = c10::alloc_cpu(bytes);
    const Lock lock{mutex};
    blocks_.insert(block);
    return block;
  }

  void free(void* block) {
    const Lock lock{mutex};
    if (blocks_.erase(block) != 0) c10::free_cpu(block);
  }

  Mutex mutex;

 private:
  std::unordered_set<void*> blocks_ GUARDED_BY(mutex);
};

std::atomic<vrampool_client*> client = nullptr;
bool inherited = false;
StepHint step_hint;
// Never destroyed, like the allocator: tensors are freed while the process exits.
ChildBlocks& child_blocks = *new ChildBlocks;

void before_fork() ACQUIRES(child_blocks.mutex) { child_blocks.mutex.lock(); }
void in_parent() RELEASES(child_blocks.mutex) { child_blocks.mutex.unlock(); }
void in_child() RELEASES(child_blocks.mutex) {
  child_blocks.mutex.unlock();
  inherited = inherited || client != nullptr;
}

vrampool_client* connect() {
  vrampool_client* connected = nullptr;
  require(vrampool_process_client(&connected));
  TORCH_CHECK(vrampool_backend(connected) == std::string_view{"host"},
              "The vrampool daemon had the host backend when PyTorch was imported, and now has "
              "another. Start the program again.");
  return client = connected;
}

void* take(size_t bytes) {
  if (inherited) return child_blocks.allocate(bytes);
  vrampool_client* connected = client != nullptr ? client.load() : connect();
  step_hint.before_allocation(connected, bytes);
  void* block = nullptr;
  const vrampool_status status = vrampool_malloc(connected, 0, bytes, nullptr, &block);
  if (status == VRAMPOOL_OK) return block;
  // Forked between the connection that other code made and the first tensor.
  if (status == VRAMPOOL_ERROR_FORKED) {
    inherited = true;
    return child_blocks.allocate(bytes);
  }
  if (status != VRAMPOOL_ERROR_OUT_OF_MEMORY) require(status);
  c10::profiledCPUMemoryReporter().OutOfMemory(bytes);
  // Batch-size finders know the one phrase or the other.
  C10_THROW_ERROR(OutOfMemoryError,
                  c10::str("CPU out of memory. DefaultCPUAllocator: can't allocate memory. ",
                           vrampool_last_error()));
}

void release(void* block) {
  if (block == nullptr) return;
  c10::profiledCPUMemoryReporter().Delete(block);
  if (inherited) {
    child_blocks.free(block);
  } else if (vrampool_free(client, block) != VRAMPOOL_OK) {
    // oneDNN gives its buffers to whichever allocator is current, even those from before this one.
    c10::free_cpu(block);
  }
}

class HostAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* block = bytes != 0 ? take(bytes) : nullptr;
    if (block != nullptr) c10::profiledCPUMemoryReporter().New(block, bytes);
    return {block, block, &release, c10::Device{c10::kCPU}};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

extern "C" {

// Null, or why it cannot be installed.
VRAMPOOL_API const char* vrampool_adapter_install() {
  pthread_atfork(before_fork, in_parent, in_child);
  auto* allocator = new HostAllocator;
  c10::SetCPUAllocator(allocator);
  return c10::GetCPUAllocator() == allocator
             ? nullptr
             : "Another library has replaced PyTorch's CPU allocator. Run without it.";
}

VRAMPOOL_API void vrampool_adapter_hint_step() { step_hint.give(client); }
VRAMPOOL_API void vrampool_adapter_settle_step() { step_hint.settle(client); }
}

}  // namespace vrampool::adapter
