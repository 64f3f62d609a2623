// CUDA tensors that go through torch.multiprocessing. PyTorch keeps a tensor that it has sent alive
// until every receiver has let go of it, which is what vrampool_lend asks for.
#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "block_allocator.hpp"

namespace vrampool::adapter {

// Thread-safe.
class Loans {
 public:
  static bool is_ours(std::string_view handle) { return handle.starts_with(prefix); }

  static std::optional<caching::ShareableHandle> lend(vrampool_client* client, Block block) {
    void* ticket = nullptr;
    size_t ticket_bytes = 0;
    size_t offset = 0;
    if (vrampool_lend(client, block.device, block.address, block.bytes, &ticket, &ticket_bytes,
                      &offset) != VRAMPOOL_OK) {
      return std::nullopt;
    }
    const std::unique_ptr<void, void (*)(void*)> owned{ticket, std::free};
    return caching::ShareableHandle{
        static_cast<ptrdiff_t>(offset),
        std::string{prefix}.append(static_cast<char*>(ticket), ticket_bytes)};
  }

  // Tensors that lie in the same chunks have the same handle, and share one mapping.
  std::shared_ptr<void> borrow(vrampool_client* client, DeviceIndex device,
                               const std::string& handle) {
    const Lock lock{mutex_};
    Loan& loan = loans_[handle];
    if (loan.base == nullptr) {
      const vrampool_status status = vrampool_borrow(client, device, handle.data() + prefix.size(),
                                                     handle.size() - prefix.size(), &loan.base);
      if (status != VRAMPOOL_OK) loans_.erase(handle);
      require(status);
      loan.device = device;
    }
    ++loan.users;
    return {loan.base, [this, client, &loan](void* /*base*/) { let_go(client, loan); }};
  }

 private:
  // PyTorch's own allocator reads the first byte as a version, and refuses this one.
  static constexpr std::string_view prefix = "vrampool";

  struct Loan {
    void* base = nullptr;
    DeviceIndex device = 0;
    int users = 0;
  };

  // A loan that cannot end now, during a capture, ends with the next.
  void let_go(vrampool_client* client, Loan& loan) {
    const Lock lock{mutex_};
    if (--loan.users != 0) return;
    std::erase_if(loans_, [&](const auto& entry) {
      const Loan& each = entry.second;
      return each.users == 0 && vrampool_end_borrow(client, each.device, each.base) == VRAMPOOL_OK;
    });
  }

  // Held while a borrow waits for the daemon, and its end for the GPU.
  Mutex mutex_;
  std::map<std::string, Loan> loans_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::adapter
