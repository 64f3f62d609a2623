#include "libclient/residency/chunk_source.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "base/timeline.hpp"

namespace vrampool {
namespace {

constexpr Duration release_patience = 5s;

std::vector<wire::Chunk> to_wire(std::span<const ChunkPlace> chunks) {
  std::vector<wire::Chunk> list;
  list.reserve(chunks.size());
  for (const ChunkPlace& chunk : chunks) list.emplace_back(number(chunk.id), chunk.size.count());
  return list;
}

std::span<const ChunkPlace> batch(std::span<const ChunkPlace> chunks, size_t first, size_t most) {
  return chunks.subspan(first, std::min(most, chunks.size() - first));
}

// Adjacent mappings joined, since one call can set the access of them all.
std::vector<RawMapping> runs_of(const std::map<Address, Mapping>& mappings) {
  std::vector<RawMapping> runs;
  for (const auto& [base, mapping] : mappings) {
    if (!runs.empty() && runs.back().base + runs.back().size.count() == base) {
      runs.back().size += mapping->size;
    } else {
      runs.push_back(*mapping);
    }
  }
  return runs;
}

}  // namespace

ChunkSource::ChunkSource(Connection& connection, Gate& gate, int device)
    : connection_(connection),
      gate_(gate),
      channel_(connection.channel()),
      backend_(connection.backend()),
      device_(device),
      uuid_(connection.uuid(device)),
      slot_(connection.stats_slot(device)),
      accessors_{device} {}

Result<std::pair<SegmentId, Address>> ChunkSource::open_segment(Bytes size) {
  TRY_VALUE(reservation, backend_.reserve(size, 0));
  Lock lock{mutex_};
  const SegmentId id{++segments_opened_ * max_devices + device_};
  lock.unlock();
  const wire::OpenSegmentT open{.segment = number(id), .device = uuid_};
  TRY_VALUE(reply, channel_.ask(open, id));
  TRY(reply.message.expect<wire::DoneT>());
  const Address base = reservation->base;
  lock.lock();
  reservations_.emplace(id, std::move(reservation));
  return std::pair{id, base};
}

void ChunkSource::close_segment(SegmentId id) {
  channel_.give_back(id);
  const Lock lock{mutex_};
  reservations_.erase(id);
}

Result<ChunkSource::Outcome> ChunkSource::map(const Growth& growth, bool wait,
                                              std::optional<RequestId>& refused) {
  const wire::GrowT grow{.segment = number(growth.segment),
                         .device = uuid_,
                         .chunks = to_wire(growth.chunks),
                         .wait = wait,
                         .block_bytes = growth.block_size.count(),
                         .may_recover = wait};
  slot_.begin_growth();
  const ScopeExit end{[&] { slot_.end_growth(); }};
  for (;;) {
    TRY_VALUE(pass, gate_.pass());
    // A process that waits for memory is idle.
    if (wait) pass.reset();
    std::optional<TimelineRange> range{std::in_place, wait ? "wait" : "ask", growth.bytes};
    TRY_VALUE(reply, channel_.ask(grow, Holdings::Chunks{uuid_, grow.chunks}));
    if (const auto* full = reply.message.as<wire::FullT>(); full != nullptr && !wait) {
      return Outcome{.mapped = false, .available = Bytes{full->available_bytes}};
    }
    const auto granted = reply.message.expect<wire::GrantedT>();
    if (!granted) {
      if (wait && granted.status() == Status::out_of_memory) refused = reply.message.request;
      return granted.error();
    }
    const TimePoint began = Clock::now() - std::chrono::nanoseconds{(*granted)->making_ns};
    range.emplace("map", growth.bytes);
    ScopeExit roll_back{[&] { give_back(growth.chunks); }};
    const std::optional<Gate::Pass> for_mapping = pass ? std::move(pass) : gate_.try_pass();
    if (!for_mapping) {
      // An open fd keeps its chunk in use.
      reply = {};
      continue;
    }
    TRY_VALUE(mapped, map_granted(growth.chunks, std::move(reply)));
    if (mapped) {
      roll_back.dismiss();
      if (growth.regrows) slot_.add_handover_time(Clock::now() - began);
      unmapping_ns_ = 0;
      return Outcome{.mapped = true};
    }
  }
}

Result<> ChunkSource::regain(const ChunkPlace& chunk) {
  const std::span one{&chunk, 1};
  const wire::RegainT regain{.device = uuid_, .chunks = to_wire(one)};
  TRY_VALUE(reply, channel_.ask(regain, Holdings::Chunks{uuid_, regain.chunks},
                                Channel::Interrupt::ignored));
  TRY(reply.message.expect<wire::GrantedT>());
  ScopeExit roll_back{[&] { give_back(one); }};
  TRY(map_granted(one, std::move(reply)));
  roll_back.dismiss();
  return {};
}

void ChunkSource::pin(Address address, Bytes size) {
  const Lock lock{mutex_};
  const auto is_own = [&](const auto& entry) {
    return address - entry.second->base < entry.second->size.count();
  };
  if (std::ranges::none_of(reservations_, is_own)) return;
  auto mapping = mappings_.upper_bound(address);
  if (mapping != mappings_.begin()) --mapping;
  for (; mapping != mappings_.end() && mapping->first < address + size.count(); ++mapping) {
    if (mapping->first + mapping->second->size.count() > address) pinned_.insert(mapping->first);
  }
}

bool ChunkSource::is_pinned(const ChunkPlace& chunk) {
  const Lock lock{mutex_};
  return pinned_.contains(chunk.base);
}

Bytes ChunkSource::pinned_bytes() {
  const Lock lock{mutex_};
  Bytes sum;
  for (const Address base : pinned_) {
    if (const auto mapping = mappings_.find(base); mapping != mappings_.end())
      sum += mapping->second->size;
  }
  return sum;
}

void ChunkSource::give_verdict(RequestId refused, bool recovered) {
  channel_.post(wire::VerdictT{.request = number(refused), .recovered = recovered});
}

Result<bool> ChunkSource::map_granted(std::span<const ChunkPlace> chunks, Received reply,
                                      const wire::FetchT* ticket) {
  const bool needs_fds = backend_.kind() == BackendKind::cuda;
  const UniqueFd no_fd;
  std::map<Address, Mapping> fresh;
  std::vector<SpareFd> spares;
  for (size_t first = 0; first < chunks.size(); first += max_message_fds) {
    const auto part = batch(chunks, first, max_message_fds);
    if ((first != 0 || ticket != nullptr) && needs_fds) {
      reply = {};
      TRY_VALUE(fetched, fetch(part, ticket));
      // A daemon other than the one that granted them does not know these chunks.
      if (!fetched || fetched->message.expect<wire::GrantedT>().status() == Status::not_found) {
        return false;
      }
      TRY(fetched->message.expect<wire::GrantedT>());
      reply = std::move(*fetched);
    }
    if (needs_fds && reply.fds.size() != part.size()) {
      return os_error(reply.message.fds_lost ? EMFILE : EPROTO,
                      text("Cannot receive the handles of {} chunks", part.size()));
    }
    for (size_t i = 0; i < part.size(); ++i) {
      TRY_VALUE(mapping, backend_.map(device_, part[i].base, part[i].size,
                                      needs_fds ? reply.fds[i] : no_fd));
      fresh.emplace(part[i].base, std::move(mapping));
      if (needs_fds && ticket == nullptr) spares.emplace_back(reply.fds[i]);
    }
  }
  const Lock lock{mutex_};
  for (const RawMapping& run : runs_of(fresh)) {
    TRY(allow(run, accessors_));
  }
  mappings_.merge(fresh);
  for (size_t i = 0; i < spares.size(); ++i) {
    connection_.kept_fds().keep(uuid_, chunks[i].id, std::move(spares[i]));
  }
  return true;
}

Result<std::optional<Received>> ChunkSource::fetch(std::span<const ChunkPlace> chunks,
                                                   const wire::FetchT* ticket) {
  wire::FetchT request{.device = uuid_, .chunks = to_wire(chunks)};
  if (ticket == nullptr) return channel_.call(std::move(request));
  request.lender = ticket->lender;
  request.kept = ticket->kept;
  if (number(chunks.front().id) == ticket->chunks.front().id()) {
    for (const wire::Chunk& chunk : ticket->chunks) request.loan_bytes += chunk.size();
  }
  TRY_VALUE(reply, channel_.ask(std::move(request)));
  return std::optional{std::move(reply)};
}

Result<> ChunkSource::allow(const RawMapping& range, std::span<const int> devices) {
  auto allowed = backend_.allow(range, devices, Access::read_write);
  if (allowed || devices.size() == 1) return allowed;
  return error(allowed.status(),
               "{} It was to give {} GPUs access to device {}. Hide those that this process does "
               "not need with CUDA_VISIBLE_DEVICES.",
               allowed.error().message, devices.size(), device_);
}

Result<> ChunkSource::check_size(Bytes size) {
  if (size <= connection_.pool_size(device_)) return {};
  // A reload, or a daemon that this client has yet to meet, may have made the pool larger.
  TRY_VALUE(reply, channel_.ask(wire::OversizeT{.device = uuid_, .block_bytes = size.count()}));
  TRY_VALUE(room, reply.message.expect<wire::RoomT>());
  connection_.terms().set_pool_size(uuid_, Bytes{room->total_bytes});
  return {};
}

Result<> ChunkSource::unmap(const ChunkPlace& chunk) {
  const TimelineRange range{"unmap", chunk.size};
  const Lock lock{mutex_};
  const TimePoint began = Clock::now();
  TRY(backend_.unmap(mappings_.at(chunk.base)));
  mappings_.erase(chunk.base);
  pinned_.erase(chunk.base);
  connection_.kept_fds().drop(uuid_, chunk.id);
  unmapping_ns_ += (Clock::now() - began) / 1ns;
  return {};
}

void ChunkSource::note_handover() { slot_.add_handover_time(1ns * unmapping_ns_.exchange(0)); }

void ChunkSource::give_back(std::span<const ChunkPlace> unmapped) {
  for (size_t first = 0; first < unmapped.size(); first += max_message_chunks) {
    channel_.give_back(
        Holdings::Chunks{uuid_, to_wire(batch(unmapped, first, max_message_chunks))});
    ++returns_;
  }
}

void ChunkSource::confirm_trim() {
  const uint64_t returns = returns_;
  if (returns == confirmed_) return;
  channel_.await_briefly(wire::GetRoomT{.device = uuid_, .trimmed = true}, release_patience);
  confirmed_ = returns;
}

Result<Address> ChunkSource::borrow(const wire::FetchT& ticket) {
  if (ticket.device != uuid_) {
    return error(Status::invalid_argument,
                 "The block is on {}, and device {} here is {}. Give both processes the same "
                 "CUDA_VISIBLE_DEVICES.",
                 quote(ticket.device), device_, uuid_);
  }
  Bytes size;
  for (const wire::Chunk& chunk : ticket.chunks) size += std::min(Bytes{chunk.size()}, max_size);
  TRY_VALUE(reservation, backend_.reserve(size, 0));
  const Address base = reservation->base;
  std::vector<ChunkPlace> places;
  for (Address at = base; const wire::Chunk& chunk : ticket.chunks) {
    places.push_back({ChunkId{chunk.id()}, at, Bytes{chunk.size()}});
    at += chunk.size();
  }
  // First, so that the daemon knows whose they are if the lender ends at any moment after the
  // Fetch.
  for (size_t first = 0; first < places.size(); first += max_message_chunks) {
    channel_.note(wire::BorrowedT{.number = base,
                                  .device = uuid_,
                                  .chunks = to_wire(batch(places, first, max_message_chunks)),
                                  .lender = ticket.lender});
  }
  ScopeExit roll_back{[&] { channel_.note(wire::EndBorrowT{.number = base}); }};
  TRY_VALUE(mapped, map_granted(places, {}, &ticket));
  if (!mapped) {
    return error(
        Status::not_found,
        "The daemon cannot pass on this block: its sender has freed it or ended, or belongs "
        "to another user or pool. Keep the sender running, or send a copy through the "
        "host.{}",
        ticket.kept ? ""
                    : " If the daemon has restarted, the sender had no fd to spare for it: "
                      "raise its `ulimit -Hn`, and upgrade its library.");
  }
  roll_back.dismiss();
  const Lock lock{mutex_};
  borrowed_.emplace(base, std::move(reservation));
  return base;
}

Result<> ChunkSource::end_borrow(Address base) {
  for (const int device : users()) TRY(backend_.synchronize(device));
  Lock lock{mutex_};
  const auto loan = borrowed_.find(base);
  if (loan == borrowed_.end()) {
    return error(Status::invalid_argument, "Nothing is borrowed at {:#x} on device {}.", base,
                 device_);
  }
  mappings_.erase(mappings_.lower_bound(base),
                  mappings_.lower_bound(base + loan->second->size.count()));
  // Its address is the loan's number, and so stays reserved until the daemon has been told.
  const auto ended = borrowed_.extract(loan);
  lock.unlock();
  channel_.note(wire::EndBorrowT{.number = base});
  return {};
}

Result<> ChunkSource::share_with(int peer) {
  TRY_VALUE(linked, backend_.can_access(peer, device_));
  if (!linked) {
    return error(Status::unsupported,
                 "Device {} has no peer link to device {} (see `nvidia-smi topo -p2p r`). Copy "
                 "between them through the host.",
                 peer, device_);
  }
  const Lock lock{mutex_};
  if (std::find(accessors_.begin(), accessors_.end(), peer) != accessors_.end()) return {};
  std::vector<int> widened = accessors_;
  widened.push_back(peer);
  // One mapping at a time: two that are adjacent may lie in different reservations.
  for (const auto& [base, mapping] : mappings_) TRY(allow(*mapping, widened));
  accessors_ = std::move(widened);
  return {};
}

std::vector<int> ChunkSource::users() {
  Lock lock{mutex_};
  std::vector<int> users = mappings_.empty() ? std::vector<int>{} : accessors_;
  lock.unlock();
  // To wait for a device with no context would make one. In doubt, it counts.
  std::erase_if(users, [&](int device) {
    const auto in_use = backend_.has_context(device);
    return in_use && !*in_use;
  });
  return users;
}

}  // namespace vrampool
