// Blocks that one process lends to another. A ticket is the Fetch that gets the lender's chunks.
#include <cstdlib>
#include <cstring>

#include "base/text.hpp"
#include "libclient/api/c_boundary.hpp"

using namespace vrampool;

namespace {

Result<> check_cuda(vrampool_client& client) {
  if (client.connection().backend().kind() == BackendKind::cuda) return {};
  return error(Status::unsupported,
               "The host backend's blocks are private to their process. Use a named segment.");
}

// The chunks under the bytes, or none unless those lie in one live block.
std::vector<ChunkPlace> chunks_under(Heap& heap, Address address, uint64_t bytes) {
  std::vector<ChunkPlace> places;
  const Range* block = heap.block_around(address);
  if (block == nullptr || bytes > block->end() - address) return places;
  const auto& chunks = block->segment->chunks;
  for (auto chunk = std::prev(chunks.upper_bound(address));
       chunk != chunks.end() && chunk->first < address + bytes; ++chunk) {
    places.push_back({chunk->second.id, chunk->first, Bytes{chunk->second.size}});
  }
  return places;
}

}  // namespace

vrampool_status vrampool_lend(vrampool_client* client, int device, void* address, size_t bytes,
                              void** ticket, size_t* ticket_bytes, size_t* offset) {
  return guarded(client, [&]() -> Result<> {
    TRY(require(ticket, "ticket"));
    TRY(require(ticket_bytes, "ticket_bytes"));
    TRY(require(offset, "offset"));
    TRY(check_cuda(*client));
    TRY_VALUE(heap, client->heap_of(device));
    const auto begin = reinterpret_cast<Address>(address);
    const Result<Gate::Pass> pass = client->gate().pass();
    if (!pass) return pass.error();
    const auto chunks =
        heap->with_heap([&](Heap& inner) { return chunks_under(inner, begin, bytes); });
    if (bytes == 0 || chunks.empty()) {
      return error(Status::invalid_argument,
                   "The {} bytes at {:#x} do not lie in one live block of device {}.", bytes, begin,
                   device);
    }
    heap->source().pin(begin, Bytes{bytes});
    wire::FetchT fetch{.device = client->connection().uuid(device),
                       .lender = client->connection().lease_name()};
    for (const ChunkPlace& chunk : chunks) {
      fetch.chunks.emplace_back(number(chunk.id), chunk.size.count());
    }
    fetch.kept = client->connection().kept_fds().has_all(fetch.device, fetch.chunks);
    const std::vector<uint8_t> encoded = encode(Message{std::move(fetch)});
    *ticket = std::malloc(encoded.size());
    if (*ticket == nullptr) throw std::bad_alloc{};
    std::memcpy(*ticket, encoded.data(), encoded.size());
    *ticket_bytes = encoded.size();
    *offset = begin - chunks.front().base;
    return {};
  });
}

vrampool_status vrampool_borrow(vrampool_client* client, int device, const void* ticket,
                                size_t ticket_bytes, void** base) {
  return guarded(client, [&]() -> Result<> {
    TRY(require(ticket, "ticket"));
    TRY(require(base, "base"));
    TRY(check_cuda(*client));
    TRY_VALUE(heap, client->heap_of(device));
    // A copy, for its alignment.
    const auto* first = static_cast<const uint8_t*>(ticket);
    const auto message = decode(std::vector<uint8_t>(first, first + ticket_bytes));
    const auto* fetch = message ? message->as<wire::FetchT>() : nullptr;
    if (fetch == nullptr || fetch->lender.empty() || fetch->lender.size() > max_name_bytes ||
        fetch->chunks.empty()) {
      return error(Status::invalid_argument, "These {} bytes are no ticket of vrampool_lend.",
                   ticket_bytes);
    }
    TRY_VALUE(address, heap->source().borrow(*fetch));
    *base = reinterpret_cast<void*>(address);
    return {};
  });
}

vrampool_status vrampool_end_borrow(vrampool_client* client, int device, void* base) {
  return guarded(client, [&]() -> Result<> {
    TRY_VALUE(heap, client->heap_of(device));
    Result<> outcome = error(Status::invalid_argument,
                             "Nothing can be unmapped during a graph capture. End that first.");
    heap->fences().unless_capturing(
        [&] { outcome = heap->source().end_borrow(reinterpret_cast<Address>(base)); });
    return outcome;
  });
}
