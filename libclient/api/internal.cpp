// What the adapters need beyond the API.
#include <vrampool/internal.h>

#include "libclient/api/c_boundary.hpp"

using namespace vrampool;

[[gnu::flatten]] void* vrampool_internal_try_malloc(vrampool_client* client, int device,
                                                    size_t bytes, void* stream,
                                                    vrampool_internal_note* note,
                                                    void* context) try {
  if (client == nullptr || client->inherited()) [[unlikely]] {
    return nullptr;
  }
  return reinterpret_cast<void*>(
      client->try_allocate(device, Bytes{bytes}, stream, [=](Heap& heap, Address block) {
        heap.mark(block);
        note(context, device, bytes);
      }));
} catch (const std::exception&) {
  return nullptr;
}

vrampool_status vrampool_internal_malloc(vrampool_client* client, vrampool_graph_pool graph_pool,
                                         int device, size_t bytes, void* stream, size_t most_held,
                                         void** out, vrampool_internal_note* note, void* context) {
  const vrampool_status status = malloc_slowly(client, GraphPoolId{graph_pool}, device, bytes,
                                               stream, out, std::min(Bytes{most_held}, max_size));
  if (status != VRAMPOOL_OK || *out == nullptr || note == nullptr) return status;
  (*client->heap_of(device))->with_heap([&](Heap& heap) {
    heap.mark(reinterpret_cast<Address>(*out));
    note(context, device, bytes);
  });
  return VRAMPOOL_OK;
}

vrampool_status vrampool_internal_find(vrampool_client* client, const void* block,
                                       vrampool_internal_block* out) {
  *out = {};
  return guarded(client, [&]() -> Result<> {
    if (const auto found = client->find(reinterpret_cast<Address>(block))) {
      const auto [device, live] = *found;
      *out = {.bytes = live.size.count(), .device = device, .marked = live.marked ? 1 : 0};
    }
    return {};
  });
}

[[gnu::flatten]] vrampool_status vrampool_internal_try_free(vrampool_client* client, void* block,
                                                            vrampool_internal_note* note,
                                                            void* context) try {
  const auto tell = [&](int device, Bytes size) { note(context, device, size.count()); };
  const bool freed = client != nullptr && !client->inherited() &&
                     client->try_free_marked(reinterpret_cast<Address>(block), tell);
  return freed ? VRAMPOOL_OK : VRAMPOOL_ERROR_NOT_FOUND;
} catch (const std::exception& failure) {
  return report(failure);
}

vrampool_status vrampool_internal_locked(vrampool_client* client, int device,
                                         vrampool_internal_note* note, void* context) {
  return guarded(client, [&]() -> Result<> {
    TRY_VALUE(heap, client->heap_of(device));
    heap->with_heap([&](const Heap& inner) { note(context, device, inner.usage().live.count()); });
    return {};
  });
}

vrampool_status vrampool_internal_get_layout(vrampool_client* client, int device,
                                             vrampool_internal_layout* small,
                                             vrampool_internal_layout* large) {
  return guarded(client, [&]() -> Result<> {
    TRY_VALUE(heap, client->heap_of(device));
    const std::array<Layout, 2> layouts = heap->layout();
    *small = std::bit_cast<vrampool_internal_layout>(layouts[0]);
    *large = std::bit_cast<vrampool_internal_layout>(layouts[1]);
    return {};
  });
}

vrampool_status vrampool_internal_visit_stretches(vrampool_client* client, int device,
                                                  void (*visit)(const vrampool_range*, void*),
                                                  void* context) {
  return guarded(client, [&]() -> Result<> {
    TRY_VALUE(heap, client->heap_of(device));
    std::vector<vrampool_range> stretches;
    heap->with_heap([&](const Heap& inner) {
      inner.for_each_stretch([&](const Range& first, uint64_t size) {
        stretches.emplace_back(describe(first)).bytes = size;
      });
    });
    for (const vrampool_range& stretch : stretches) visit(&stretch, context);
    return {};
  });
}

size_t vrampool_internal_total(vrampool_client* client, int device, size_t least) {
  Connection& connection = client->connection();
  const Bytes bound = connection.terms().bound(connection.uuid(device)).value_or(max_size);
  return std::min(connection.backend().devices()[device].total, std::max(bound, Bytes{least}))
      .count();
}

vrampool_status vrampool_internal_room(vrampool_client* client, int device, size_t* free_bytes) {
  *free_bytes = 0;
  return guarded(client, [&]() -> Result<> {
    TRY(client->heap_of(device));
    if (!client->connection().pool_size(device)) return {};
    const Result<> made = client->connection().backend().make_context(device);
    if (made.status() == Status::out_of_memory) return {};
    if (!made) return made.error();
    TRY_VALUE(room, client->room(device));
    *free_bytes = room.first.count();
    return {};
  });
}
