#include "daemon/memory/chunk_store.hpp"

#include "base/scope_exit.hpp"
#include "base/timeline.hpp"
#include "ipc/message.hpp"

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
    const std::lock_guard lock{mutex_};
    call_began_ = began;
  }
  const ScopeExit finish{[&] {
    const std::lock_guard lock{mutex_};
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

Result<std::vector<UniqueFd>> ChunkStore::create(ClientId client,
                                                 const std::vector<ChunkOrder>& chunks,
                                                 BallastUse ballast) {
  shed_ballast(std::min(ballast.left, ballast_size_ - ballast.taken));
  ScopeExit roll_back{[&] { release(client, chunks); }};
  for (const ChunkOrder& chunk : chunks) {
    TRY_VALUE(handle, make(chunk.size));
    chunks_.emplace(std::pair{client, chunk.id}, std::move(handle));
  }
  TRY_VALUE(fds, export_fds(client, {chunks.data(), std::min(chunks.size(), max_message_fds)}));
  roll_back.dismiss();
  return std::move(fds);
}

Result<std::vector<UniqueFd>> ChunkStore::export_fds(ClientId client,
                                                     std::span<const ChunkOrder> chunks) {
  std::vector<UniqueFd> fds;
  for (const ChunkOrder& chunk : chunks) {
    const auto entry = chunks_.find({client, chunk.id});
    if (entry == chunks_.end()) {
      return error(Status::not_found, "This daemon has no chunk {} of this client's.",
                   number(chunk.id));
    }
    TRY_VALUE(fd, timed("export", [&] { return backend_.export_fd(entry->second); }));
    if (fd) fds.push_back(std::move(fd));
  }
  return fds;
}

void ChunkStore::release(ClientId client, const std::vector<ChunkOrder>& chunks) {
  for (const ChunkOrder& chunk : chunks) {
    if (auto entry = chunks_.extract({client, chunk.id})) drop(std::move(entry.mapped()));
  }
}

void ChunkStore::release_all(ClientId client) {
  for (auto entry = chunks_.lower_bound({client, ChunkId{}});
       entry != chunks_.end() && entry->first.first == client; entry = chunks_.erase(entry)) {
    drop(std::move(entry->second));
  }
}

Result<std::vector<UniqueFd>> ChunkStore::create_named(const std::vector<Bytes>& sizes) {
  std::vector<UniqueFd> fds;
  Bytes made;
  for (const Bytes size : sizes) {
    TRY_VALUE(handle, make(size, Sharing::shared));
    auto fd = timed("export", [&] { return backend_.export_fd(handle); });
    drop(std::move(handle));
    if (!fd) return fd.error();
    fds.push_back(std::move(*fd));
    made += size;
  }
  adopt_named(made);
  return fds;
}

void ChunkStore::release_named(std::vector<UniqueFd> fds, Bytes size) {
  timed("release", [&] { fds.clear(); });
  size_ -= size;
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
  return used ? std::optional{*used - size_} : std::nullopt;
}

Duration ChunkStore::busy_for(TimePoint now) const {
  const std::lock_guard lock{mutex_};
  return now - call_began_.value_or(now);
}

std::map<std::string, Latencies> ChunkStore::latencies() const {
  const std::lock_guard lock{mutex_};
  return latencies_;
}

}  // namespace vrampool
