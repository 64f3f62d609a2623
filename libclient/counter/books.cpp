#include "libclient/counter/books.hpp"

#include "base/scope_exit.hpp"

namespace vrampool::counter {

void Books::Account::add(const Block& block) {
  if (block.managed) {
    counting.managed += block.size;
  } else {
    used += block.size;
    live += block.live;
    peak_live = std::max(peak_live, live);
  }
}

void Books::Account::remove(const Block& block) {
  if (block.managed) {
    counting.managed -= block.size;
  } else {
    used -= block.size;
    live -= block.live;
  }
}

void Books::Account::publish() {
  const Bytes returnable = idle_granules();
  least_idle = std::min(least_idle, returnable);
  slot->publish({std::max(credit, used), live, used - live, returnable}, peak_live, allocations,
                counting);
}

template <class Edit>
auto Books::update(int device, Edit edit) {
  const Lock lock{mutex_};
  Account& account = accounts_[device];
  const ScopeExit publish{[&account] { account.publish(); }};
  return edit(account);
}

Books::Books(const std::vector<Device>& devices) {
  for (const Device& device : devices) accounts_.push_back({device});
}

// ---- Allocations

bool Books::try_begin(int device, Bytes size) {
  return update(device, [&](Account& account) {
    if (size > account.idle()) return false;
    account.reserved += size;
    account.counting.begun += size.count();
    return true;
  });
}

Bytes Books::reserve(int device, Bytes size) {
  return update(device, [&](Account& account) {
    const Bytes missing = size.beyond(account.idle());
    account.reserved += size - missing;
    return missing;
  });
}

void Books::unreserve(int device, Bytes reserved) {
  update(device, [&](Account& account) { account.reserved -= reserved; });
}

void Books::begin(int device, Bytes size, Bytes missing, Bytes new_credit) {
  update(device, [&](Account& account) {
    account.credit += new_credit;
    account.reserved += missing;
    account.counting.begun += size.count();
  });
}

void Books::end(int device, Bytes size) {
  update(device, [&](Account& account) {
    account.reserved -= size;
    account.counting.ended += size.count();
  });
}

void Books::end(Bytes size, Address key, const Block& block) {
  const Lock lock{mutex_};
  Account& account = accounts_[block.device];
  account.reserved -= size;
  account.counting.ended += size.count();
  enter(key, block);
}

void Books::add_managed(Address key, const Block& block) {
  const Lock lock{mutex_};
  enter(key, block);
}

void Books::enter(Address key, const Block& block) {
  if (key != 0) {
    const auto [entry, is_new] = blocks_.try_emplace(key, block);
    // The driver has freed the last one there in a way that has no hook.
    if (!is_new) [[unlikely]] {
      const Block stale = std::exchange(entry->second, block);
      accounts_[stale.device].remove(stale);
      accounts_[stale.device].publish();
    }
  }
  Account& account = accounts_[block.device];
  account.add(block);
  ++account.allocations;
  account.publish();
}

void Books::change(int device, Bytes from, Bytes to) {
  update(device, [&](Account& account) {
    account.remove({device, from, from});
    account.add({device, to, to});
    // The driver's next measurement may have it either way.
    const uint64_t moved = std::max(from, to).count() - std::min(from, to).count();
    account.counting.begun += moved;
    account.counting.ended += moved;
  });
}

void Books::count_allocations(int device, uint64_t count) {
  update(device, [&](Account& account) { account.allocations += count; });
}

// ---- Frees

std::optional<Block> Books::begin_free(Address key) {
  const Lock lock{mutex_};
  const auto entry = blocks_.find(key);
  if (entry == blocks_.end()) return std::nullopt;
  const Block block = entry->second;
  blocks_.erase(entry);
  accounts_[block.device].counting.begun += block.size.count();
  accounts_[block.device].publish();
  return block;
}

void Books::end_free(Address key, const Block& block, bool freed) {
  const Lock lock{mutex_};
  Account& account = accounts_[block.device];
  account.counting.ended += block.size.count();
  if (freed || !blocks_.try_emplace(key, block).second) account.remove(block);
  account.publish();
}

void Books::release(const Block& block) {
  update(block.device, [&](Account& account) { account.remove(block); });
}

void Books::end_context(const void* context, int device) {
  const Lock lock{mutex_};
  for (auto entry = blocks_.begin(); entry != blocks_.end();) {
    const auto current = entry++;
    const Block& block = current->second;
    if (block.context != context || (context == nullptr && block.device != device)) continue;
    accounts_[block.device].remove(block);
    blocks_.erase(current);
  }
  for (Account& account : accounts_) account.publish();
}

// ---- Credit

Books::Balance Books::balance(int device) const {
  const Lock lock{mutex_};
  return {accounts_[device].credit, accounts_[device].used};
}

void Books::add_credit(int device, Bytes bytes) {
  update(device, [&](Account& account) { account.credit += bytes; });
}

Bytes Books::take_idle(int device, Bytes most) {
  return update(device, [&](Account& account) {
    const Bytes taken =
        std::min(std::min(most, max_size).round_up(account.granule), account.idle_granules());
    account.credit -= taken;
    return taken;
  });
}

Bytes Books::always_idle(int device) {
  return update(device, [](Account& account) {
    return std::exchange(account.least_idle, account.idle_granules());
  });
}

void Books::note_stirring() {
  const Lock lock{mutex_};
  for (Account& account : accounts_) {
    ++account.counting.stirrings;
    account.publish();
  }
}

}  // namespace vrampool::counter
