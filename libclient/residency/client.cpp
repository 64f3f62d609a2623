#include "libclient/residency/client.hpp"

#include "libclient/link/interrupt.hpp"

namespace vrampool {
namespace {

Stream raw(void* handle) { return Stream{reinterpret_cast<uintptr_t>(handle)}; }

}  // namespace

PoolClient::PoolClient(std::unique_ptr<Connection> connection, std::unique_ptr<Gate> gate)
    : gate_(std::move(gate)),
      connection_(std::move(connection)),
      is_cuda_(connection_->backend().kind() == BackendKind::cuda) {
  const int count = static_cast<int>(connection_->backend().devices().size());
  for (int device = 0; device < count; ++device) {
    heaps_.push_back(std::make_unique<DeviceHeap>(*connection_, *gate_, device));
  }
  reclaimer_.emplace(*connection_, heaps_);
  if (is_cuda_ && gate_->exists()) pauser_.emplace(*connection_, *gate_, heaps_);
  connection_->start(
      [this](const std::string& uuid, Bytes bytes) { reclaimer_->request(uuid, bytes); },
      [this](const wire::PauseOrderT& order) {
        if (pauser_) pauser_->take(order);
      });
}

PoolClient::~PoolClient() {
  connection_->stop();
  reclaimer_.reset();
  pauser_.reset();
  // Unmapping under a running kernel faults it. A peer's kernels count too.
  std::set<int> users;
  for (const auto& heap : heaps_) {
    for (const int device : heap->source().users()) users.insert(device);
  }
  for (const int device : users) (void)connection_->backend().synchronize(device);
}

Result<DeviceHeap*> PoolClient::heap_of(int device) {
  if (device < 0 || device >= device_count()) {
    return error(Status::invalid_argument, "There is no device {}: this process sees 0 to {}.",
                 device, device_count() - 1);
  }
  return heaps_[device].get();
}

Result<Address> PoolClient::allocate(int device, Bytes size, void* stream, GraphPoolId graph_pool,
                                     Bytes most_held) {
  TRY_VALUE(heap, heap_of(device));
  if (graph_pool == GraphPoolId::none) {
    TRY_VALUE(capture_pool, graph_pool_for(device, stream));
    graph_pool = capture_pool;
  } else {
    const Lock lock{graphs_mutex_};
    TRY(check_graph_pool(graph_pool));
  }
  if (!size) return Address{0};
  meet(device, stream);
  const LaneKey key{stream_of(stream), graph_pool};
  const Address found = size <= max_size ? allocate_past_floor(device, size, key) : 0;
  if (found == 0) TRY(link_devices_in_use(device));
  TRY_VALUE(block, found != 0 ? Result<Address>{found}
                              : heap->allocate_slowly({size, key, most_held},
                                                      [&] { return make_room(device); }));
  if (recorder_ && block != 0) recorder_->allocated(device, block, size, stream);
  return block;
}

// Hands the turn on first, if the heap has stopped for that: in the fast path, or in the first try
// here. 0 if it must grow.
Address PoolClient::allocate_past_floor(int device, Bytes size, LaneKey key) {
  DeviceHeap& heap = *heaps_[device];
  if (!heap.take_stop_at_floor()) {
    const Address block = heap.try_allocate(size, key);
    if (block != 0 || !heap.take_stop_at_floor()) return block;
  }
  if (take_yield()) {
    // A driver error will reach the program in its own next call. The chunks stay ours.
    (void)heap.shrink_in_malloc({device, key.stream});
    end_step({.yielded = true, .unmarked = true});
  }
  return heap.try_allocate(size, key);
}

void PoolClient::set_oom_handler(OomHandler handler) {
  const Lock lock{oom_handler_mutex_};
  oom_handler_ = std::move(handler);
}

bool PoolClient::make_room(int device) {
  Lock lock{oom_handler_mutex_};
  const OomHandler handler = oom_handler_;
  lock.unlock();
  return handler && handler(device);
}

// The driver tells nobody of a cudaDeviceEnablePeerAccess, so this acts as if there had been one
// for each pair that could have had it. A process with one GPU in use pays for no peer.
Result<> PoolClient::link_devices_in_use(int device) {
  Backend& backend = connection_->backend();
  // First, so that of two threads that begin together one sees the other's device, and so that no
  // chunk takes the room that the daemon has kept for the context.
  TRY(backend.make_context(device));
  std::vector<int> in_use;
  for (int other = 0; other < device_count(); ++other) {
    TRY_VALUE(used, backend.has_context(other));
    if (used) in_use.push_back(other);
  }
  const Lock lock{links_mutex_};
  if (in_use == linked_) return {};
  for (const int owner : in_use) {
    for (const int peer : in_use) {
      TRY_VALUE(reaches, backend.can_access(peer, owner));
      if (reaches) TRY(heaps_[owner]->source().share_with(peer));
    }
  }
  linked_ = std::move(in_use);
  return {};
}

bool PoolClient::free_on_any(Address block) {
  for (size_t device = 0; device < heaps_.size(); ++device) {
    if (heaps_[device]->free(block)) {
      likely_device(block).store(device, std::memory_order_relaxed);
      return true;
    }
  }
  return false;
}

std::optional<std::pair<int, LiveBlock>> PoolClient::find(Address block) {
  const int likely = likely_device(block).load(std::memory_order_relaxed);
  for (int step = 0; step < device_count(); ++step) {
    const int device = (likely + step) % device_count();
    if (const auto found = heaps_[device]->find(block)) return std::pair{device, *found};
  }
  return std::nullopt;
}

Error PoolClient::unknown_block(Address block) const {
  return error(
      Status::invalid_argument,
      "{:#x} is not a live block of job '{}' in this process: it was freed already, points "
      "inside a block, or comes from another allocator. Nothing was changed.",
      block, connection_->job_name());
}

Result<> PoolClient::record_stream(Address block, int device, void* stream) {
  TRY(heap_of(device));
  const StreamUse use{device, stream_of(stream)};
  if (block == 0 || likely_heap(block).record_use(block, use)) return {};
  for (const auto& heap : heaps_) {
    if (heap->record_use(block, use)) return {};
  }
  return unknown_block(block);
}

Result<> PoolClient::forget_stream(int device, void* stream) {
  TRY_VALUE(heap, heap_of(device));
  const StreamUse use{device, stream_of(stream)};
  const InterruptWatch interrupt;
  TRY_VALUE(drained, heap->fences().drain(use, [&] { return !interrupt.fired(); }));
  if (interrupt.fired())
    return error(Status::interrupted, "Interrupted while waiting for a stream.");
  if (!drained) {
    return error(Status::invalid_argument,
                 "A stream cannot be forgotten during a graph capture. End the capture first.");
  }
  for (const auto& each : heaps_) each->forget(use);
  return {};
}

Result<> PoolClient::note_external_stream(int device, void* stream) {
  TRY_VALUE(heap, heap_of(device));
  const StreamUse use{device, stream_of(stream)};
  if (use.stream == Stream::legacy || use.stream != raw(stream) || heap->fences().is_external(use))
    return {};
  has_externals_ = true;
  const bool blocking = heap->fences().ask_if_blocking(use).value_or(false);
  for (const auto& each : heaps_) each->fences().note_external(use, blocking);
  return {};
}

Result<> PoolClient::step() {
  if (recorder_) recorder_->stepped();
  const bool yielded = take_yield();
  Result<> outcome;
  for (const auto& heap : heaps_) {
    if (!yielded) break;
    if (const auto shrunk = heap->shrink(max_size, own_work_patience); !shrunk) {
      outcome = shrunk.error();
    }
  }
  end_step({.yielded = yielded});
  return outcome;
}

Result<> PoolClient::pause() {
  TRY_VALUE(reply, connection_->channel().ask(wire::PauseJobT{}));
  TRY(reply.message.expect<wire::DoneT>());
  return {};
}

void PoolClient::end_step(wire::StepT step) {
  for (const auto& heap : heaps_) {
    heap->with_heap([&](const Heap& inner) {
      step.busy_bytes += (inner.usage().held - inner.usage().idle).count();
      step.peak_busy_bytes += inner.highest_busy().count();
    });
    if (step.yielded) heap->note_handover();
  }
  if (step.yielded) {
    connection_->channel().post(step);
  } else {
    connection_->channel().post_if_possible(step);
  }
}

Result<std::pair<Bytes, Bytes>> PoolClient::room(int device) {
  TRY(heap_of(device));
  TRY_VALUE(has_context, connection_->backend().has_context(device));
  const wire::GetRoomT question{.device = connection_->uuid(device), .has_context = has_context};
  TRY_VALUE(reply, connection_->channel().ask(question));
  TRY_VALUE(room, reply.message.expect<wire::RoomT>());
  return std::pair{Bytes{room->available_bytes}, Bytes{room->total_bytes}};
}

// ---- Graphs

GraphPoolId PoolClient::create_graph_pool() {
  const Lock lock{graphs_mutex_};
  return *graph_pools_.insert(GraphPoolId{++last_graph_pool_}).first;
}

Result<> PoolClient::check_graph_pool(GraphPoolId graph_pool) const {
  if (graph_pools_.contains(graph_pool)) return {};
  return error(Status::invalid_argument,
               "There is no graph pool {}: it was released, or never created by this client.",
               number(graph_pool));
}

Result<> PoolClient::release_graph_pool(GraphPoolId graph_pool) {
  const Lock lock{graphs_mutex_};
  TRY(check_graph_pool(graph_pool));
  for (const auto& [use, capture] : captures_) {
    if (capture.graph_pool == graph_pool) {
      return error(Status::invalid_argument, "Graph pool {} is in a capture. End that first.",
                   number(graph_pool));
    }
  }
  graph_pools_.erase(graph_pool);
  for (const auto& heap : heaps_) heap->release_graph_pool(graph_pool);
  return {};
}

Result<> PoolClient::begin_capture(int device, void* stream, GraphPoolId graph_pool) {
  TRY(heap_of(device));
  const Lock lock{graphs_mutex_};
  if (graph_pool != GraphPoolId::none) TRY(check_graph_pool(graph_pool));
  if (!captures_.try_emplace({device, stream_of(stream)}, Capture{stream, graph_pool}).second) {
    return error(Status::invalid_argument, "Stream {} is in a capture already. End that first.",
                 stream);
  }
  capturing_ = true;
  // A capture can span devices.
  for (const auto& heap : heaps_) heap->fences().begin_capture();
  return {};
}

Result<> PoolClient::end_capture(int device, void* stream) {
  const Lock lock{graphs_mutex_};
  if (captures_.erase({device, stream_of(stream)}) == 0) {
    return error(Status::invalid_argument,
                 "Stream {} of device {} is in no capture: vrampool_capture_begin comes first.",
                 stream, device);
  }
  capturing_ = !captures_.empty();
  for (const auto& heap : heaps_) heap->fences().end_capture();
  return {};
}

Result<GraphPoolId> PoolClient::graph_pool_for(int device, void* stream) {
  Backend& backend = connection_->backend();
  TRY_VALUE(id, backend.capture_of(device, raw(stream)));
  if (id == 0 && !capturing_) return GraphPoolId::none;

  const Lock lock{graphs_mutex_};
  const auto own = captures_.find({device, stream_of(stream)});
  if (own != captures_.end()) return own->second.graph_pool;
  if (id == 0) return GraphPoolId::none;
  for (const auto& [use, capture] : captures_) {
    TRY_VALUE(other, backend.capture_of(use.device, raw(capture.handle)));
    if (other == id) return capture.graph_pool;
  }
  return error(Status::invalid_argument,
               "Stream {} is being captured into a graph, whose blocks need a graph pool. Call "
               "vrampool_capture_begin before the capture.",
               stream);
}

}  // namespace vrampool
