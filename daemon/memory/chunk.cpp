#include "daemon/memory/chunk.hpp"

#include <fcntl.h>

#include <cerrno>

namespace vrampool {

Bytes Batch::bytes() const {
  Bytes sum;
  for (const SizedChunk& chunk : chunks) sum += chunk.size;
  return sum;
}

Result<std::vector<SizedChunk>> read_chunks(const std::vector<wire::Chunk>& chunks, size_t most,
                                            Bytes granularity) {
  if (chunks.empty() || chunks.size() > most) {
    return error(Status::invalid_argument, "The request has {} chunks. Ask for 1 to {}.",
                 chunks.size(), most);
  }
  std::vector<SizedChunk> checked;
  for (const wire::Chunk& chunk : chunks) {
    const Bytes size{chunk.size()};
    if (!size || size > max_size || !size.multiple_of(granularity)) {
      return error(Status::invalid_argument,
                   "A chunk cannot have {} bytes. Ask for a multiple of {}, up to {}.",
                   size.count(), granularity, max_size);
    }
    checked.push_back({ChunkId{chunk.id()}, size});
  }
  return checked;
}

Message granted(std::vector<UniqueFd> fds, Duration making) {
  Message message{wire::GrantedT{.making_ns = static_cast<uint64_t>(making / 1ns)}};
  message.fds = std::move(fds);
  return message;
}

Result<UniqueFd> copy_of(const UniqueFd& fd) {
  UniqueFd copy{fcntl(fd.get(), F_DUPFD_CLOEXEC, 0)};
  if (!copy) return os_error(errno, "The daemon cannot pass on a chunk");
  return copy;
}

}  // namespace vrampool
