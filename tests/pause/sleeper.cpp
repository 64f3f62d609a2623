// A program that links the library and the driver, and obeys commands as test_client does.
//
//   alloc BYTES [DEVICE]   -> a number for the block, whose pattern is queued and not waited for
//   scatter COUNT          allocates twice as many small blocks, and frees every other
//   free NUMBER            with no call of the driver
//   check                  every word of every block
//   graph BYTES            -> a block that `replay` fills from a block that has been freed
//   replay NUMBER
//   lend NUMBER            to itself: `check` then also writes the block and reads the loan
//   retain NUMBER          the handle under it
//   count BYTES            from the driver itself
//   capture, end-capture
//   hold, let-go           its stream, so that its work does not end
//   harmless               the calls that must not wake it
//   context                makes one that is not the primary
//   pause, resume, catch-sigint, fork-and-call, close
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <map>
#include <optional>
#include <sstream>

#include "tests/pause/work.hpp"
#include "tests/sim/control.hpp"

namespace vrampool::test {
namespace {

class Sleeper {
 public:
  Sleeper() { must(vrampool_connect(nullptr, &client_)); }

  std::string obey(const std::string& command, uint64_t first, int second) {
    if (command == "alloc") return std::to_string(allocate(first, second));
    if (command == "graph") {
      const size_t number = allocate(first, 0);
      vrampool_graph_pool pool = 0;
      must(vrampool_graph_pool_create(client_, &pool));
      Block out = blocks_.at(number).block;
      const uint32_t seed = ++seed_;
      graphs_[number] = {on(0).capture(pool, out, seed), seed};
      return std::to_string(number);
    }
    if (!on_blocks(command, first) && !on_driver(command, first) && !on_process(command)) {
      throw Refusal{VRAMPOOL_ERROR_INVALID_ARGUMENT, "There is no command " + command};
    }
    return {};
  }

 private:
  struct Held {
    Block block;
    int device = 0;
    std::optional<Block> loan;
  };

  Work& on(int device) { return works_.try_emplace(device, client_, device).first->second; }

  size_t allocate(size_t bytes, int device) {
    Block block = on(device).allocate(bytes);
    on(device).write(block, ++seed_);
    return blocks_.emplace(seed_, Held{block, device}).first->first;
  }

  void release(size_t number) {
    must(vrampool_free(client_, blocks_.extract(number).mapped().block.pointer()));
  }

  bool on_blocks(const std::string& command, uint64_t number) {
    if (command == "scatter") {
      std::vector<size_t> gaps;
      for (size_t i = 0; i < number; ++i) {
        allocate(4 + i % 97 * 1024, 0);
        gaps.push_back(allocate(512 + i % 5 * 30'000, 0));
      }
      for (const size_t gap : gaps) release(gap);
    } else if (command == "free") {
      release(number);
    } else if (command == "check") {
      for (auto& [key, held] : blocks_) {
        on(held.device).check(held.block);
        if (!held.loan) continue;
        on(held.device).write(held.block, held.loan->seed = ++seed_);
        on(held.device).check(*held.loan);
      }
    } else if (command == "replay") {
      const auto [graph, seed] = graphs_.at(number);
      must(cuGraphLaunch(graph, on(0).stream()));
      blocks_.at(number).block.seed = seed;
    } else if (command == "lend") {
      blocks_.at(number).loan = on(0).lend_to_itself(blocks_.at(number).block).first;
    } else if (command == "retain") {
      CUmemGenericAllocationHandle handle = 0;
      must(cuMemRetainAllocationHandle(&handle, blocks_.at(number).block.pointer()));
    } else {
      return false;
    }
    return true;
  }

  bool on_driver(const std::string& command, uint64_t bytes) {
    CUgraph graph = nullptr;
    CUcontext context = nullptr;
    if (command == "count") {
      on(0).enter();
      must(cuMemAlloc(&counted_, bytes));
    } else if (command == "capture") {
      must(cuStreamBeginCapture(on(0).stream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    } else if (command == "end-capture") {
      must(cuStreamEndCapture(on(0).stream(), &graph));
    } else if (command == "hold") {
      hold_.emplace(on(0).stream());
    } else if (command == "let-go") {
      hold_.reset();
    } else if (command == "harmless") {
      harmless();
    } else if (command == "context") {
      must(cuCtxCreate(&context, nullptr, 0, 0));
    } else {
      return false;
    }
    return true;
  }

  void harmless() {
    size_t free = 0;
    size_t total = 0;
    CUevent event = nullptr;
    on(0).enter();
    must(cuMemGetInfo(&free, &total));
    must(cuEventCreate(&event, 0));
    must(cuEventRecord(event, on(0).stream()));
    must(cuEventSynchronize(event));
    must(cuEventDestroy(event));
    must(cuCtxSynchronize());
    if (counted_ != 0) must(cuMemFree(std::exchange(counted_, 0)));
    for (const auto& [number, graph] : std::exchange(graphs_, {})) {
      must(cuGraphExecDestroy(graph.first));
    }
  }

  bool on_process(const std::string& command) {
    if (command == "pause") {
      must(vrampool_pause(client_));
    } else if (command == "resume") {
      must(vrampool_resume(client_));
    } else if (command == "catch-sigint") {
      struct sigaction action {};
      action.sa_handler = [](int) {};
      action.sa_flags = SA_RESTART;
      sigaction(SIGINT, &action, nullptr);
    } else if (command == "fork-and-call") {
      const pid_t child = fork();
      // The driver refuses it, before or after the gate.
      if (child == 0) _exit(cuMemGetAllocationGranularity(nullptr, nullptr, {}));
      waitpid(child, nullptr, 0);
    } else if (command == "close") {
      vrampool_close(std::exchange(client_, nullptr));
    } else {
      return false;
    }
    return true;
  }

  vrampool_client* client_ = nullptr;
  std::map<int, Work> works_;
  std::map<size_t, Held> blocks_;
  std::map<size_t, std::pair<CUgraphExec, uint32_t>> graphs_;
  std::optional<sim::StreamHold> hold_;
  CUdeviceptr counted_ = 0;
  uint32_t seed_ = 0;
};

}  // namespace
}  // namespace vrampool::test

int main() {
  // It ends as most programs do, with its client open.
  static auto* const sleeper = new vrampool::test::Sleeper;
  for (std::string line; std::getline(std::cin, line);) {
    std::string command;
    uint64_t first = 0;
    int second = 0;
    std::istringstream{line} >> command >> first >> second;
    try {
      const std::string answer = sleeper->obey(command, first, second);
      std::cout << "0 " << answer << '\n' << std::flush;
    } catch (const vrampool::test::Refusal& refusal) {
      std::string message = refusal.what();
      std::ranges::replace(message, '\n', '\r');
      std::cout << refusal.status << ' ' << message << '\n' << std::flush;
    }
  }
}
