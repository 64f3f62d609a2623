#include "tests/sim/driver/graph_memory.hpp"

#include <set>
#include <utility>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

std::size_t steps_for(std::size_t size) { return (size + pool_step - 1) / pool_step; }

// What is allocated, or is still to be freed by work that is pending.
std::size_t bytes_needed(GraphMemory& memory, int gpu, const std::set<GraphBlock*>& also = {}) {
  std::size_t bytes = 0;
  for (const auto& [_, block] : memory.blocks) {
    const bool needed = block->allocated || block->work.pending() || also.contains(block.get());
    if (block->gpu == gpu && needed) bytes += block->size;
  }
  return bytes;
}

}  // namespace

const std::shared_ptr<GraphBlock>& GraphMemory::block_from(CUdeviceptr start) {
  const auto found = blocks.find(start);
  require(found != blocks.end(), Hex{start}, " is not an allocation of a graph");
  return found->second;
}

CUdeviceptr Driver::capture_allocation(Stream& on, int gpu, std::size_t size) {
  require_intact(*on.capture);
  if (size > hardware().memory_of(gpu)) return 0;
  size = granular(size);
  const CUdeviceptr start =
      place({.allocation = Allocation::uncounted(*state, size, gpu), .kind = Mapping::Kind::graph});
  if (start == 0) return 0;
  auto& block = graph_memory.blocks[start] = std::make_shared<GraphBlock>(GraphBlock{gpu, size});
  submit(on, {.allocates = block});
  return start;
}

// A graph's allocations never share memory with each other, which nothing promises that they do.
bool Driver::reserve_graph_memory(const Graph& graph) {
  std::set<GraphBlock*> launched;
  for (const Operation& operation : graph) {
    if (!operation.allocates) continue;
    require(!operation.allocates->allocated || operation.allocates->freed_by_launch,
            "an allocation of the graph's last launch has not been freed");
    launched.insert(operation.allocates.get());
  }
  for (const GraphBlock* block : launched) {
    // Held apart meanwhile, so that a trim that makes room leaves them.
    auto steps = std::exchange(graph_memory.steps[block->gpu], {});
    const std::size_t before = steps.size();
    const std::size_t needed = steps_for(bytes_needed(graph_memory, block->gpu, launched));
    while (steps.size() < needed) {
      auto step = allocate({.size = pool_step, .bank = block->gpu});
      if (!step) break;
      steps.push_back(std::move(step));
    }
    const bool enough = steps.size() >= needed;
    if (!enough) steps.resize(before);
    graph_memory.steps[block->gpu] = std::move(steps);
    if (!enough) return false;
  }
  return true;
}

void Driver::check_graph_memory(const Operation& operation) {
  if (graph_memory.blocks.empty()) return;
  require(!operation.frees || operation.frees->allocated, "a graph's allocation is freed twice");
  for (const Operation::Use& use : operation.uses) {
    const Mapping* mapping = space.find(use.address);
    if (mapping == nullptr || mapping->kind != Mapping::Kind::graph) continue;
    require(graph_memory.block_from(mapping->start)->allocated, Hex{use.address},
            " is used before its graph's launch, or after its free");
  }
}

void Driver::follow_graph_memory(const Operation& operation, const Stream& on) {
  if (operation.allocates) operation.allocates->allocated = true;
  if (operation.frees) {
    operation.frees->allocated = false;
    operation.frees->work = on.work;
  }
}

bool Driver::trim_graph_memory(int gpu) {
  // The addresses go too, once no graph has them.
  std::erase_if(graph_memory.blocks, [&](const auto& entry) {
    const auto& [start, block] = entry;
    if (block.use_count() > 1 || block->allocated || block->work.pending()) return false;
    if (space.at(start).work.pending()) return false;
    space.discard(space.at(start));
    return true;
  });
  auto& steps = graph_memory.steps[gpu];
  const std::size_t before = steps.size();
  steps.resize(std::min(before, steps_for(bytes_needed(graph_memory, gpu))));
  return steps.size() < before;
}

CUresult cuDeviceGraphMemTrim(CUdevice device) {
  return serve(__func__, Call::other, OnDevice{device},
               [&](Driver& driver) { driver.trim_graph_memory(driver.device(device).gpu); });
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute,
                                      void* value) {
  return serve(__func__, Call::other, OnDevice{device}, [&](Driver& driver) {
    const int gpu = driver.device(device).gpu;
    if (attribute != CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT) return CUDA_ERROR_NOT_SUPPORTED;
    out(static_cast<cuuint64_t*>(value)) = driver.graph_memory.steps[gpu].size() * pool_step;
    return CUDA_SUCCESS;
  });
}
