// The heap's table of live blocks, for the adapters.
#include <vrampool/internal.h>

#include "libclient/api/c_boundary.hpp"

using namespace vrampool;

[[gnu::flatten]] vrampool_status vrampool_internal_malloc(vrampool_client* client, int device,
                                                          size_t bytes, void* stream, void** out,
                                                          vrampool_internal_note* note,
                                                          void* context) try {
  const auto mark = [=](Heap& heap, Address block) {
    heap.mark(block);
    note(context, device, bytes);
  };
  if (client != nullptr && !client->inherited()) [[likely]] {
    if (const Address block = client->try_allocate(device, Bytes{bytes}, stream, mark)) [[likely]] {
      *out = reinterpret_cast<void*>(block);
      return VRAMPOOL_OK;
    }
  }
  const vrampool_status status =
      malloc_slowly(client, GraphPoolId::none, device, bytes, stream, out);
  if (status != VRAMPOOL_OK || *out == nullptr) return status;
  (*client->heap_of(device))->with_heap([&](Heap& heap) {
    mark(heap, reinterpret_cast<Address>(*out));
  });
  return VRAMPOOL_OK;
} catch (const std::exception& failure) {
  return report(failure);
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
    heap->with_heap([&](const Heap&) { note(context, device, 0); });
    return {};
  });
}
