// Usage: cuda_program [link | dlsym | proc | per-thread | runtime]
//
// A CUDA program that knows nothing of the preload, and reaches the driver in that way. It obeys
// commands as test_client does, and its status is the driver's.
//
//   context DEVICE       makes the primary one current
//   create DEVICE        another one, which `destroy` ends
//   reset DEVICE, release DEVICE
//   alloc KIND BYTES     -> a number for `free`. Program::allocate has the kinds.
//   free NUMBER
//   sync
//   stream               makes one, for the kinds `async` and `pool` from now on
//   adopt-pool           makes the pool of the kind `pool` the device's current one
//   graph BYTES          captures an allocation of that size, and launches it
//   capture, end-capture on the last `stream`, in the global mode
//   together THREADS BYTES  -> how many of them got a block, asking at once
//   info                 -> free and total
//   total DEVICE
//   churn THREADS COUNT  each allocates and frees that often
//   connect              to the pool, with the library. The kind `heap` is then its malloc.
//   fork                 -> the pid of a child that waits for the end of the input
//   exec                 becomes `cat`
//   pid, catch-sigint
#include <cuda.h>
#include <dlfcn.h>
#include <poll.h>
#include <unistd.h>
#include <vrampool/vrampool.h>

#include <array>
#include <csignal>
#include <functional>
#include <iostream>
#include <latch>
#include <sstream>
#include <thread>
#include <vector>

namespace {

std::string route = "link";

void* find(void* linked, const std::string& symbol) {
  if (route == "link") return linked;
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (route == "dlsym") return dlsym(driver, symbol.c_str());
  const std::string name = symbol.substr(0, symbol.find('_'));
  void* found = nullptr;
  if (route == "runtime") {
    using Ask = int (*)(const char*, void**, unsigned, unsigned long long, void*);
    reinterpret_cast<Ask>(dlsym(RTLD_DEFAULT, "cudaGetDriverEntryPointByVersion"))(
        name.c_str(), &found, 12080, 0, nullptr);
    return found;
  }
  const auto ask =
      reinterpret_cast<decltype(&cuGetProcAddress)>(dlsym(driver, "cuGetProcAddress_v2"));
  // The simulation has the per-thread variants of few calls.
  if (route == "per-thread")
    ask(name.c_str(), &found, 12080, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, nullptr);
  if (found == nullptr)
    ask(name.c_str(), &found, 12080, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return found;
}

void check(int status) {
  if (status != 0) throw status;
}

#define QUOTE(name) #name
#define CU(name, ...)                                                                             \
  check(reinterpret_cast<decltype(&(name))>(find(reinterpret_cast<void*>(&(name)), QUOTE(name)))( \
      __VA_ARGS__))

using Free = std::function<void()>;
constexpr size_t row = 4096;

// The handle is released while it is mapped. If `retained`, another then outlives the mapping.
Free allocate_virtual(size_t bytes, CUmemLocation location, bool retained) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  CU(cuMemCreate, &handle, bytes, &properties, 0);
  CU(cuMemAddressReserve, &address, bytes, 0, 0, 0);
  CU(cuMemMap, address, bytes, 0, handle, 0);
  CU(cuMemRelease, handle);
  const auto unmap = [=] {
    CU(cuMemUnmap, address, bytes);
    CU(cuMemAddressFree, address, bytes);
  };
  if (!retained) return unmap;
  CU(cuMemRetainAllocationHandle, &handle, reinterpret_cast<void*>(address + bytes / 2));
  unmap();
  return [=] { CU(cuMemRelease, handle); };
}

Free allocate_array(const std::string& kind, size_t bytes) {
  const CUDA_ARRAY_DESCRIPTOR flat{row / 4, bytes / row, CU_AD_FORMAT_FLOAT, 1};
  const CUDA_ARRAY3D_DESCRIPTOR deep{row / 16, 256, bytes / row / 256, CU_AD_FORMAT_FLOAT, 4};
  if (kind == "mipmapped") {
    CUmipmappedArray array = nullptr;
    CU(cuMipmappedArrayCreate, &array, &deep, 1);
    return [=] { CU(cuMipmappedArrayDestroy, array); };
  }
  CUarray array = nullptr;
  kind == "array" ? CU(cuArrayCreate, &array, &flat) : CU(cuArray3DCreate, &array, &deep);
  return [=] { CU(cuArrayDestroy, array); };
}

class Program {
 public:
  std::string obey(const std::string& line) {
    std::string command;
    std::string word;
    size_t amount = 0;
    std::istringstream{line} >> command >> word >> amount;
    const int number = std::atoi(word.c_str());
    if (command == "alloc") {
      blocks_.push_back(allocate(word, amount));
      return std::to_string(blocks_.size() - 1);
    }
    if (command == "info" || command == "total") {
      size_t free = 0;
      size_t total = 0;
      command == "info" ? CU(cuMemGetInfo, &free, &total) : CU(cuDeviceTotalMem, &total, number);
      return (command == "info" ? std::to_string(free) + ' ' : "") + std::to_string(total);
    }
    if (command == "pid") return std::to_string(getpid());
    if (command == "together") return std::to_string(together(number, amount));
    if (command == "fork") return fork_idler();
    if (command == "context" || command == "create") enter(number, command == "create");
    if (command == "destroy") CU(cuCtxDestroy, context_);
    if (command == "reset") CU(cuDevicePrimaryCtxReset, number);
    if (command == "release") CU(cuDevicePrimaryCtxRelease, number);
    if (command == "free") blocks_.at(number)();
    if (command == "sync") CU(cuStreamSynchronize, stream_);
    if (command == "stream") CU(cuStreamCreate, &stream_, 0);
    if (command == "adopt-pool") CU(cuDeviceSetMemPool, device_, pool_);
    if (command == "capture") CU(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
    if (CUgraph graph = nullptr; command == "end-capture") CU(cuStreamEndCapture, stream_, &graph);
    if (command == "graph") launch_graph(std::stoull(word));
    if (command == "churn") churn(number, amount);
    if (command == "connect") check(vrampool_connect(nullptr, &client_));
    if (command == "exec") execlp("cat", "cat", nullptr);
    if (command == "catch-sigint") {
      struct sigaction action {};
      action.sa_handler = [](int) {};
      action.sa_flags = SA_RESTART;
      sigaction(SIGINT, &action, nullptr);
    }
    return {};
  }

 private:
  void enter(int device, bool is_own) {
    CU(cuInit, 0);
    is_own ? CU(cuCtxCreate, &context_, nullptr, 0, device)
           : CU(cuDevicePrimaryCtxRetain, &context_, device);
    CU(cuCtxSetCurrent, context_);
    device_ = device;
  }

  Free allocate(const std::string& kind, size_t bytes) {
    const CUmemLocation here{CU_MEM_LOCATION_TYPE_DEVICE, device_};
    if (kind == "vmm" || kind == "retained")
      return allocate_virtual(bytes, here, kind == "retained");
    if (kind == "host-vmm")
      return allocate_virtual(bytes, {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}, false);
    if (kind == "array" || kind == "array-3d" || kind == "mipmapped")
      return allocate_array(kind, bytes);
    if (kind == "async" || kind == "pool") return allocate_on_stream(bytes, kind == "pool");
    if (kind == "heap") {
      void* block = nullptr;
      check(vrampool_malloc(client_, device_, bytes, nullptr, &block));
      return [this, block] { check(vrampool_free(client_, block)); };
    }
    CUdeviceptr address = 0;
    size_t pitch = 0;
    if (kind == "linear") CU(cuMemAlloc, &address, bytes);
    if (kind == "pitched") CU(cuMemAllocPitch, &address, &pitch, row - 100, bytes / row, 4);
    if (kind == "managed") CU(cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL);
    return [=] { CU(cuMemFree, address); };
  }

  // A pool of its own keeps what is freed. The default one gives it back at the next `sync`.
  Free allocate_on_stream(size_t bytes, bool from_own_pool) {
    if (from_own_pool && pool_ == nullptr) {
      const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, device_}};
      CU(cuMemPoolCreate, &pool_, &properties);
      cuuint64_t kept = UINT64_MAX;
      CU(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
    }
    CUdeviceptr address = 0;
    from_own_pool ? CU(cuMemAllocFromPoolAsync, &address, bytes, pool_, stream_)
                  : CU(cuMemAllocAsync, &address, bytes, stream_);
    return [address, stream = stream_] { CU(cuMemFreeAsync, address, stream); };
  }

  static void launch_graph(size_t bytes) {
    CUstream stream = nullptr;
    CUdeviceptr address = 0;
    CUgraph graph = nullptr;
    CUgraphExec ready = nullptr;
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CU(cuMemAllocAsync, &address, bytes, stream);
    CU(cuMemFreeAsync, address, stream);
    CU(cuStreamEndCapture, stream, &graph);
    CU(cuGraphInstantiate, &ready, graph, 0);
    CU(cuGraphLaunch, ready, stream);
    CU(cuStreamSynchronize, stream);
  }

  // Gives how many ran out of memory.
  int on_threads(int count, const std::function<void(int)>& work) {
    std::latch start{count};
    std::vector<int> statuses(count);
    std::vector<std::thread> threads(count);
    for (int index = 0; index < count; ++index) {
      threads[index] = std::thread{[&, index] {
        try {
          start.arrive_and_wait();
          CU(cuCtxSetCurrent, context_);
          work(index);
        } catch (int status) {
          statuses[index] = status;
        }
      }};
    }
    for (std::thread& thread : threads) thread.join();
    const auto refused = std::erase(statuses, CUDA_ERROR_OUT_OF_MEMORY);
    for (const int status : statuses) check(status);
    return static_cast<int>(refused);
  }

  int together(int count, size_t bytes) {
    return count - on_threads(count, [&](int) { allocate("linear", bytes); });
  }

  void churn(int count, size_t rounds) {
    const int refused = on_threads(count, [&](int index) {
      const std::array kinds{"vmm", "linear", "async"};
      std::vector<Free> live(16, [] {});
      for (size_t round = 0; round < rounds; ++round) {
        Free& slot = live[round * 7 % live.size()];
        slot();
        slot = allocate(kinds[round % kinds.size()], (1 + (round + index) % 3) << 21);
      }
      for (const Free& free : live) free();
    });
    check(refused != 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS);
  }

  static std::string fork_idler() {
    if (const pid_t child = fork()) return std::to_string(child);
    pollfd input{STDIN_FILENO, POLLRDHUP};
    poll(&input, 1, -1);
    _exit(0);
  }

  int device_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  vrampool_client* client_ = nullptr;
  std::vector<Free> blocks_;
};

}  // namespace

int main(int count, char** arguments) {
  if (count > 1) route = arguments[1];
  static Program program;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      const std::string answer = program.obey(line);
      std::cout << "0 " << answer << '\n' << std::flush;
    } catch (int status) {
      std::cout << status << " \n" << std::flush;
    }
  }
}
