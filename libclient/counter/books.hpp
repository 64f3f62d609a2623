// A process's credit, and what it is spent on. It makes no system or driver call.
//
// An allocation reserves its size, calls the driver, and is then in use or cancelled. Credit that
// is neither reserved nor in use is idle. Use beyond the credit is a debt.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <vector>

#include "base/brief_lock.hpp"
#include "ipc/stats_page.hpp"

namespace vrampool::counter {

// A stream-ordered pool grows by multiples of this.
constexpr Bytes pool_step = 32_MiB;

// Something that the driver has allocated.
struct Block {
  int device = 0;
  // As it was asked for, and with its rounding.
  Bytes live;
  Bytes size;
  // The one that it ends with. Null for the primary one.
  const void* context = nullptr;
  // It is shown, and takes no credit.
  bool managed = false;
};

// Thread-safe. Its lock is never held over a call to anything else.
class Books {
 public:
  struct Device {
    StatsSlot* slot;
    // A power of two. Credit comes and goes in multiples of it.
    Bytes granule;
  };
  struct Balance {
    Bytes credit;
    Bytes used;
  };

  explicit Books(const std::vector<Device>& devices);

  // ---- Before the driver's call

  // All of it or nothing. The call is then under way.
  bool try_begin(int device, Bytes size);
  // As much as is idle. Gives what is missing.
  Bytes reserve(int device, Bytes size);
  void unreserve(int device, Bytes reserved);
  // The part that was `missing` is reserved too, whether or not the credit covers it.
  void begin(int device, Bytes size, Bytes missing, Bytes new_credit);

  // ---- After it. `size` is what it began with.

  void end(int device, Bytes size);
  // A `key` of 0 is for a block that the caller keeps, and gives to release().
  void end(Bytes size, Address key, const Block& block);
  void add_managed(Address key, const Block& block);
  // For memory that the driver takes and gives back by itself.
  void change(int device, Bytes from, Bytes to);
  void count_allocations(int device, uint64_t count);

  // ---- Frees

  // Before the driver's call, after which another thread may get the same address.
  std::optional<Block> begin_free(Address key);
  void end_free(Address key, const Block& block, bool freed);
  void release(const Block& block);
  // The `device` counts only for the primary one.
  void end_context(const void* context, int device);

  // ---- Credit

  Balance balance(int device) const;
  void add_credit(int device, Bytes bytes);
  // Takes up to that much idle credit off the books.
  Bytes take_idle(int device, Bytes most);
  // The least that has been idle since the last call.
  Bytes always_idle(int device);

  void note_stirring();

 private:
  struct Account : Device {
    Bytes credit;
    Bytes reserved;
    Bytes used;
    Bytes live;
    Bytes peak_live;
    Bytes least_idle;
    uint64_t allocations = 0;
    Counting counting;

    Bytes idle() const { return credit.beyond(used + reserved); }
    Bytes idle_granules() const { return Bytes{idle().count() & -granule.count()}; }
    void add(const Block& block);
    void remove(const Block& block);
    void publish();
  };

  void enter(Address key, const Block& block) REQUIRES(mutex_);
  // Runs `edit` on the account, under the lock.
  template <class Edit>
  auto update(int device, Edit edit) EXCLUDES(mutex_);

  mutable BriefLock mutex_;
  std::vector<Account> accounts_ GUARDED_BY(mutex_);
  // By address, or an array's handle. Under unified addressing the two never meet.
  boost::unordered_flat_map<Address, Block> blocks_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::counter
