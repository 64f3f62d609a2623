#include <cstdlib>
#include <cstring>

#include "base/text.hpp"
#include "libclient/api/c_boundary.hpp"

using namespace vrampool;

struct vrampool_options : ClientOptions {};

namespace {

// `body` takes the device's heap.
template <class Body>
vrampool_status on_device(vrampool_client* client, int device, Body body) {
  return guarded(client, [&]() -> Result<> {
    TRY_VALUE(heap, client->heap_of(device));
    return body(*heap);
  });
}

}  // namespace

vrampool_status vrampool_options_create(vrampool_options** out) {
  return guarded([&]() -> Result<> {
    TRY(require(out, "out"));
    *out = nullptr;
    TRY_VALUE(options, ClientOptions::from_environment());
    *out = new vrampool_options{std::move(options)};
    return {};
  });
}

vrampool_status vrampool_options_set(vrampool_options* options, const char* key,
                                     const char* value) {
  return guarded([&]() -> Result<> {
    TRY(require(options, "options"));
    TRY(require(key, "key"));
    TRY(require(value, "value"));
    return options->set(key, value);
  });
}

void vrampool_options_destroy(vrampool_options* options) { delete options; }

vrampool_status vrampool_connect(const vrampool_options* options, vrampool_client** out) {
  return guarded([&]() -> Result<> {
    TRY(require(out, "out"));
    *out = nullptr;
    TRY_VALUE(chosen, options != nullptr ? Result<ClientOptions>{*options}
                                         : ClientOptions::from_environment());
    auto gate = std::make_unique<Gate>();
    chosen.gated = gate->exists();
    TRY_VALUE(connection, Connection::open(chosen));
    *out = new vrampool_client{std::move(connection), std::move(gate)};
    return {};
  });
}

vrampool_status vrampool_probe(const vrampool_options* options, const char** backend) {
  return guarded([&]() -> Result<> {
    TRY(require(backend, "backend"));
    TRY_VALUE(chosen, options != nullptr ? Result<ClientOptions>{*options}
                                         : ClientOptions::from_environment());
    TRY_VALUE(socket, Socket::connect(chosen.socket));
    TRY_VALUE(welcome, await_welcome(socket, /*interruptible=*/true));
    TRY_VALUE(kind, parse_backend(welcome.backend));
    *backend = kind == BackendKind::cuda ? "cuda" : "host";
    return {};
  });
}

void vrampool_close(vrampool_client* client) {
  if (client != nullptr && !client->inherited()) delete client;
}

const char* vrampool_backend(const vrampool_client* client) {
  if (client == nullptr) return nullptr;
  return client->connection().backend().kind() == BackendKind::cuda ? "cuda" : "host";
}

const char* vrampool_job_name(const vrampool_client* client) {
  return client != nullptr ? client->connection().job_name().c_str() : nullptr;
}

int vrampool_device_count(const vrampool_client* client) {
  return client != nullptr ? client->device_count() : 0;
}

[[gnu::noinline]] vrampool_status vrampool::malloc_slowly(vrampool_client* client,
                                                          GraphPoolId graph_pool, int device,
                                                          size_t bytes, void* stream, void** out,
                                                          Bytes most_held) {
  if (out != nullptr) *out = nullptr;
  return guarded(client, [&]() -> Result<> {
    TRY(require(out, "out"));
    TRY_VALUE(block, client->allocate(device, Bytes{bytes}, stream, graph_pool, most_held));
    *out = reinterpret_cast<void*>(block);
    return {};
  });
}

[[gnu::flatten]] vrampool_status vrampool_malloc(vrampool_client* client, int device, size_t bytes,
                                                 void* stream, void** out) try {
  if (client != nullptr && out != nullptr && !client->inherited()) [[likely]] {
    if (const Address block = client->try_allocate(device, Bytes{bytes}, stream)) [[likely]] {
      *out = reinterpret_cast<void*>(block);
      return VRAMPOOL_OK;
    }
  }
  return malloc_slowly(client, GraphPoolId::none, device, bytes, stream, out);
} catch (const std::exception& failure) {
  return report(failure);
}

[[gnu::noinline]] static vrampool_status refuse_free(vrampool_client* client, void* block) {
  if (block == nullptr || (client != nullptr && client->inherited())) return VRAMPOOL_OK;
  return guarded(client, [&] { return client->unknown_block(reinterpret_cast<Address>(block)); });
}

[[gnu::flatten]] vrampool_status vrampool_free(vrampool_client* client, void* block) try {
  if (client != nullptr && !client->inherited() && client->free(reinterpret_cast<Address>(block)))
      [[likely]] {
    return VRAMPOOL_OK;
  }
  return refuse_free(client, block);
} catch (const std::exception& failure) {
  return report(failure);
}

vrampool_status vrampool_record_stream(vrampool_client* client, void* block, int device,
                                       void* stream) {
  return guarded(client, [&] {
    return client->record_stream(reinterpret_cast<Address>(block), device, stream);
  });
}

vrampool_status vrampool_external_stream(vrampool_client* client, int device, void* stream) {
  return guarded(client, [&] { return client->note_external_stream(device, stream); });
}

vrampool_status vrampool_forget_stream(vrampool_client* client, int device, void* stream) {
  return guarded(client, [&] { return client->forget_stream(device, stream); });
}

vrampool_status vrampool_enable_peer_access(vrampool_client* client, int device, int owner) {
  return on_device(client, owner, [&](DeviceHeap& heap) -> Result<> {
    TRY(client->heap_of(device));
    return heap.source().share_with(device);
  });
}

vrampool_status vrampool_trim(vrampool_client* client, int device) {
  return on_device(client, device, [](DeviceHeap& heap) { return heap.trim(own_work_patience); });
}

vrampool_status vrampool_set_oom_handler(vrampool_client* client, int (*handler)(void*, int),
                                         void* context) {
  return guarded(client, [&]() -> Result<> {
    client->set_oom_handler(
        [=](int device) { return handler != nullptr && handler(context, device) != 0; });
    return {};
  });
}

vrampool_status vrampool_step(vrampool_client* client) {
  return guarded(client, [&] { return client->step(); });
}

vrampool_status vrampool_pause(vrampool_client* client) {
  return guarded(client, [&] { return client->pause(); });
}

vrampool_status vrampool_resume(vrampool_client* client) {
  return guarded(client, [&]() -> Result<> {
    TRY(client->gate().pass());
    return {};
  });
}

vrampool_status vrampool_graph_pool_create(vrampool_client* client, vrampool_graph_pool* out) {
  return guarded(client, [&]() -> Result<> {
    TRY(require(out, "out"));
    *out = number(client->create_graph_pool());
    return {};
  });
}

vrampool_status vrampool_graph_pool_release(vrampool_client* client,
                                            vrampool_graph_pool graph_pool) {
  return guarded(client, [&] { return client->release_graph_pool(GraphPoolId{graph_pool}); });
}

vrampool_status vrampool_graph_pool_malloc(vrampool_client* client, vrampool_graph_pool graph_pool,
                                           int device, size_t bytes, void* stream, void** out) {
  return malloc_slowly(client, GraphPoolId{graph_pool}, device, bytes, stream, out);
}

vrampool_status vrampool_capture_begin(vrampool_client* client, int device, void* stream,
                                       vrampool_graph_pool graph_pool) {
  return guarded(client,
                 [&] { return client->begin_capture(device, stream, GraphPoolId{graph_pool}); });
}

vrampool_status vrampool_capture_end(vrampool_client* client, int device, void* stream) {
  return guarded(client, [&]() -> Result<> {
    TRY(client->end_capture(device, stream));
    client->attachments.finish_closes();
    return {};
  });
}

vrampool_status vrampool_get_stats(vrampool_client* client, int device, vrampool_stats* stats) {
  return on_device(client, device, [&](DeviceHeap& heap) -> Result<> {
    TRY(require(stats, "stats"));
    if (stats->size <= sizeof stats->size) {
      return error(Status::invalid_argument, "stats->size is {}. Set it to sizeof(vrampool_stats).",
                   stats->size);
    }
    const vrampool_stats known = heap.with_heap([&](const Heap& inner) {
      const HeapStats now = inner.stats();
      return vrampool_stats{.size = std::min(stats->size, sizeof *stats),
                            .held_bytes = now.usage.held.count(),
                            .live_bytes = now.usage.live.count(),
                            .rounding_bytes = now.usage.rounding.count(),
                            .trapped_bytes = now.usage.trapped().count(),
                            .idle_bytes = now.usage.idle.count(),
                            .peak_held_bytes = now.peak_held.count(),
                            .peak_live_bytes = now.peak_live.count(),
                            .largest_free_bytes = now.largest_free.count(),
                            .live_blocks = now.live_blocks,
                            .allocations = now.allocations,
                            .chunks_mapped = now.chunks_mapped,
                            .chunks_unmapped = now.chunks_unmapped};
    });
    std::memcpy(stats, &known, known.size);
    return {};
  });
}

vrampool_status vrampool_reset_peaks(vrampool_client* client, int device) {
  return on_device(client, device, [](DeviceHeap& heap) -> Result<> {
    heap.with_heap([](Heap& inner) { inner.reset_peaks(); });
    return {};
  });
}

vrampool_status vrampool_visit_ranges(vrampool_client* client, int device,
                                      void (*visit)(const vrampool_range*, void*), void* context) {
  return on_device(client, device, [&](DeviceHeap& heap) -> Result<> {
    TRY(require(reinterpret_cast<void*>(visit), "visit"));
    // A copy, so that `visit` runs with no lock held.
    std::vector<vrampool_range> ranges;
    heap.with_heap([&](const Heap& inner) {
      inner.for_each_range([&](const Range& range) {
        if (range.state != Range::State::busy) ranges.push_back(describe(range));
      });
    });
    for (const vrampool_range& range : ranges) visit(&range, context);
    return {};
  });
}

vrampool_status vrampool_get_room(vrampool_client* client, int device, size_t* free_bytes,
                                  size_t* total_bytes) {
  return guarded(client, [&]() -> Result<> {
    TRY(require(free_bytes, "free_bytes"));
    TRY(require(total_bytes, "total_bytes"));
    TRY_VALUE(room, client->room(device));
    *free_bytes = room.first.count();
    *total_bytes = room.second.count();
    return {};
  });
}
