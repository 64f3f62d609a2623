// A chunk, and the one life that private, lent and named chunks all have in the daemon.
#pragma once

#include "ipc/message.hpp"

namespace vrampool {

enum class ChunkKind : uint8_t {
  // One client's, which may lend it. The device's worker keeps its handle.
  of_client,
  // A named segment's. It is kept as its fd alone, which is all that the next daemon would have.
  named,
  // The same, in pinned host memory near the device. It is not on the ledger.
  pinned,
  // Only bytes: the client's process calls the driver itself. Once held, they are no chunk any
  // more.
  credit,
};

// A chunk passes through these in order, and can be released from any. One that the driver refuses
// goes back to the first.
enum class ChunkState : uint8_t {
  asked,
  // Its bytes are on the ledger, and the driver may be making it.
  charged,
  // It waits for the others of its order.
  made,
  held,
};

struct Chunk {
  Bytes size;
  ChunkKind kind{};
  ChunkState state{};
  // For those that are kept as one.
  UniqueFd fd;

  bool is_on_ledger() const { return state != ChunkState::asked && kind != ChunkKind::pinned; }
};

struct SizedChunk {
  ChunkId id;
  Bytes size;
};

// Chunks that are made together, or not at all.
struct Batch {
  DeviceId device{};
  ChunkKind kind{};
  std::vector<SizedChunk> chunks;

  Bytes bytes() const;
};

// Checks the chunks that a message names.
Result<std::vector<SizedChunk>> read_chunks(const std::vector<wire::Chunk>& chunks, size_t most,
                                            Bytes granularity);

Message granted(std::vector<UniqueFd> fds, Duration making = {});
// For a chunk's fd that stays where it is.
Result<UniqueFd> copy_of(const UniqueFd& fd);

}  // namespace vrampool
