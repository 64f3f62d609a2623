#include "daemon/memory/chunk_store.hpp"

#include "base/scope_exit.hpp"
#include "base/timeline.hpp"

namespace vrampool {
namespace {

// A grant gives up whole pieces, and what it did not need is made again.
constexpr Bytes ballast_piece = 256_MiB;

}  // namespace

template <class Call>
auto ChunkStore::timed(const char* name, Call call) {
  const TimelineRange range{name};
  const TimePoint began = Clock::now();
  {
    const Lock lock{mutex_};
    call_began_ = began;
  }
  const ScopeExit finish{[&] {
    const Lock lock{mutex_};
    call_began_.reset();
    latencies_[name].add(Clock::now() - began);
  }};
  return call();
}

Result<Handle> ChunkStore::make(Bytes size, Sharing sharing) {
  auto handle = timed("create", [&] { return backend_.create(ordinal_, size, sharing); });
  if (handle) size_ += size;
  return handle;
}

void ChunkStore::drop(Handle handle) {
  size_ -= handle->size;
  timed("release", [&] { const Handle released = std::move(handle); });
}

Result<std::vector<UniqueFd>> ChunkStore::create(ClientId owner, const Batch& batch,
                                                 BallastUse ballast) {
  const TimelineRange range{"create", batch.bytes()};
  shed_ballast(std::min(ballast.left, ballast_size_.beyond(ballast.taken)));
  if (batch.kind == ChunkKind::named) return make_named(batch);
  if (batch.kind == ChunkKind::credit) return std::vector<UniqueFd>{};

  ScopeExit roll_back{[&] { release(owner, batch, {}); }};
  for (const SizedChunk& chunk : batch.chunks) {
    TRY_VALUE(handle, make(chunk.size));
    chunks_.emplace(std::pair{owner, chunk.id}, std::move(handle));
  }
  const size_t first = std::min(batch.chunks.size(), max_message_fds);
  TRY_VALUE(fds, export_fds(owner, {batch.chunks.data(), first}));
  roll_back.dismiss();
  return std::move(fds);
}

Result<std::vector<UniqueFd>> ChunkStore::make_named(const Batch& batch) {
  std::vector<UniqueFd> fds;
  for (const SizedChunk& chunk : batch.chunks) {
    TRY_VALUE(handle, make(chunk.size, Sharing::shared));
    auto fd = timed("export", [&] { return backend_.export_fd(handle); });
    drop(std::move(handle));
    if (!fd) return fd.error();
    fds.push_back(std::move(*fd));
  }
  adopt(batch.bytes());
  return fds;
}

Result<std::vector<UniqueFd>> ChunkStore::export_fds(ClientId owner,
                                                     std::span<const SizedChunk> chunks) {
  std::vector<UniqueFd> fds;
  for (const SizedChunk& chunk : chunks) {
    const auto entry = chunks_.find({owner, chunk.id});
    if (entry == chunks_.end()) {
      return error(Status::not_found, "This daemon has no chunk {} of this client's.",
                   number(chunk.id));
    }
    TRY_VALUE(fd, timed("export", [&] { return backend_.export_fd(entry->second); }));
    if (fd) fds.push_back(std::move(fd));
  }
  return fds;
}

void ChunkStore::release(ClientId owner, const Batch& batch, std::vector<UniqueFd> fds) {
  if (batch.kind == ChunkKind::named) {
    timed("release", [&] { fds.clear(); });
    size_ -= batch.bytes();
    return;
  }
  for (const SizedChunk& chunk : batch.chunks) {
    if (auto entry = chunks_.extract({owner, chunk.id})) drop(std::move(entry.mapped()));
  }
}

void ChunkStore::shed_ballast(Bytes down_to) {
  for (; ballast_size_ > down_to; ballast_.pop_back()) {
    ballast_size_ -= ballast_.back()->size;
    drop(std::move(ballast_.back()));
  }
}

Result<> ChunkStore::keep_ballast(Bytes size) {
  // Only the last piece is ever small, so their number stays low.
  if (size != ballast_size_) shed_ballast(std::min(size, ballast_size_).round_down(ballast_piece));
  while (ballast_size_ < size) {
    TRY_VALUE(piece, make(std::min(size - ballast_size_, ballast_piece)));
    ballast_size_ += piece->size;
    ballast_.push_back(std::move(piece));
  }
  return {};
}

Result<std::optional<Bytes>> ChunkStore::used_by_others() {
  TRY_VALUE(used, timed("measure", [&] { return backend_.used(ordinal_); }));
  return used ? std::optional{used->beyond(size_)} : std::nullopt;
}

Duration ChunkStore::busy_for(TimePoint now) const {
  const Lock lock{mutex_};
  return now - call_began_.value_or(now);
}

std::map<std::string, Latencies> ChunkStore::latencies() const {
  const Lock lock{mutex_};
  return latencies_;
}

}  // namespace vrampool
