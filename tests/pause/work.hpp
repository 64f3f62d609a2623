// What the programs that are paused do on the simulated GPU. They link the driver, as any may.
#pragma once

#include <cuda.h>
#include <unistd.h>
#include <vrampool/vrampool.h>

#include <array>
#include <stdexcept>
#include <string>
#include <vector>

namespace vrampool::test {

struct Refusal : std::runtime_error {
  Refusal(int code, const std::string& message) : runtime_error(message), status(code) {}
  int status;
};

inline void must(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  throw Refusal{VRAMPOOL_ERROR_DRIVER, "CUDA error " + std::to_string(result)};
}
inline void must(vrampool_status status) {
  if (status != VRAMPOOL_OK) throw Refusal{status, vrampool_last_error()};
}

// Every word of it has a pattern, once the work that is queued is done.
struct Block {
  CUdeviceptr address = 0;
  size_t bytes = 0;
  uint32_t seed = 0;

  void* pointer() const { return reinterpret_cast<void*>(address); }
};

// A stream of its own on one GPU. Nothing but check() waits for it.
class Work {
 public:
  Work(vrampool_client* client, int device) : client_(client), device_(device) {
    must(cuDevicePrimaryCtxRetain(&context_, device));
    enter();
    CUmodule module = nullptr;
    must(cuModuleLoadData(&module, ""));
    must(cuModuleGetFunction(&write_, module, "write_pattern"));
    must(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
  }

  CUstream stream() const { return stream_; }
  void enter() const { must(cuCtxSetCurrent(context_)); }

  Block allocate(size_t bytes) const {
    void* block = nullptr;
    must(vrampool_malloc(client_, device_, bytes, stream_, &block));
    return {reinterpret_cast<CUdeviceptr>(block), bytes};
  }

  void write(Block& block, uint32_t seed) const {
    enter();
    block.seed = seed;
    std::array<void*, 2> arguments{&block.address, &seed};
    must(cuLaunchKernel(write_, block.bytes / 4, 1, 1, 1, 1, 1, 0, stream_, arguments.data(), {}));
  }

  void copy(Block& to, const Block& from) const {
    enter();
    to.seed = from.seed;
    must(cuMemcpyDtoDAsync(to.address, from.address, to.bytes, stream_));
  }

  void check(const Block& block) const {
    enter();
    std::vector<uint32_t> words(block.bytes / 4);
    must(cuMemcpyDtoHAsync(words.data(), block.address, words.size() * 4, stream_));
    must(cuStreamSynchronize(stream_));
    if (const size_t at = first_wrong(words, block.seed); at != words.size()) {
      throw Refusal{VRAMPOOL_ERROR_PROTOCOL, "Word " + std::to_string(at) + " of a block of " +
                                                 std::to_string(block.bytes) + " has changed."};
    }
  }

  // A graph that writes `seed` to `out` by way of a block of its pool, which it then frees.
  CUgraphExec capture(vrampool_graph_pool pool, Block& out, uint32_t seed) const {
    enter();
    void* inner = nullptr;
    must(vrampool_graph_pool_malloc(client_, pool, device_, out.bytes, stream_, &inner));
    Block between{reinterpret_cast<CUdeviceptr>(inner), out.bytes};
    write(between, seed);
    must(vrampool_capture_begin(client_, device_, stream_, pool));
    must(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    copy(out, between);
    CUgraph graph = nullptr;
    must(cuStreamEndCapture(stream_, &graph));
    must(vrampool_capture_end(client_, device_, stream_));
    must(vrampool_free(client_, inner));
    CUgraphExec runnable = nullptr;
    must(cuGraphInstantiate(&runnable, graph, 0));
    must(cuGraphDestroy(graph));
    return runnable;
  }

  // The block at other addresses, and where those begin.
  std::pair<Block, void*> lend_to_itself(const Block& block) const {
    void* ticket = nullptr;
    size_t ticket_bytes = 0;
    size_t offset = 0;
    must(vrampool_lend(client_, device_, block.pointer(), block.bytes, &ticket, &ticket_bytes,
                       &offset));
    void* base = nullptr;
    const vrampool_status status = vrampool_borrow(client_, device_, ticket, ticket_bytes, &base);
    free(ticket);
    must(status);
    return {{reinterpret_cast<CUdeviceptr>(base) + offset, block.bytes, block.seed}, base};
  }

 private:
  // The words are this thread's own, and a sanitizer would make this most of the time.
  [[gnu::no_sanitize_thread]] static size_t first_wrong(const std::vector<uint32_t>& words,
                                                        uint32_t seed) {
    const uint32_t* const found = words.data();
    const size_t count = words.size();
    for (size_t i = 0; i < count; ++i) {
      if (found[i] != static_cast<uint32_t>(i) * 2654435761U + seed) return i;
    }
    return count;
  }

  vrampool_client* client_;
  int device_;
  CUcontext context_ = nullptr;
  CUfunction write_ = nullptr;
  CUstream stream_ = nullptr;
};

}  // namespace vrampool::test
