// Owning C++17 types over <vrampool/vrampool.h>, which documents what the calls do.
//
//   vrampool::Client client;
//   vrampool::Block weights = client.allocate(0, 1 << 30, stream);
#ifndef VRAMPOOL_VRAMPOOL_HPP
#define VRAMPOOL_VRAMPOOL_HPP

#include <vrampool/vrampool.h>

#include <initializer_list>
#include <limits>
#include <memory>
#include <new>
#include <stdexcept>
#include <utility>

namespace vrampool {
inline namespace api {

class Exception : public std::runtime_error {
 public:
  explicit Exception(vrampool_status status)
      : std::runtime_error(vrampool_last_error()), status_(status) {}
  vrampool_status status() const noexcept { return status_; }

 private:
  vrampool_status status_;
};

// Throws unless a call of the C API succeeded.
inline void check(vrampool_status status) {
  if (status != VRAMPOOL_OK) throw Exception(status);
}

// Frees a block, and keeps the connection open until then.
struct BlockDeleter {
  std::shared_ptr<vrampool_client> client;
  void operator()(void* block) const noexcept { vrampool_free(client.get(), block); }
};

using Block = std::unique_ptr<void, BlockDeleter>;

// A connection. Copies share it, and it closes after the last copy, Block and Allocator.
class Client {
 public:
  // From the environment, and then `options`: Client({{"job", "eval"}, {"limit", "8g"}}).
  explicit Client(std::initializer_list<std::pair<const char*, const char*>> options = {}) {
    vrampool_options* raw = nullptr;
    check(vrampool_options_create(&raw));
    const std::shared_ptr<vrampool_options> owned(raw, vrampool_options_destroy);
    for (const auto& [key, value] : options) check(vrampool_options_set(raw, key, value));
    vrampool_client* client = nullptr;
    check(vrampool_connect(raw, &client));
    client_.reset(client, vrampool_close);
  }

  // For the rest of the C API.
  vrampool_client* get() const noexcept { return client_.get(); }

  Block allocate(int device, size_t bytes, void* stream = nullptr) const {
    void* block = nullptr;
    check(vrampool_malloc(get(), device, bytes, stream, &block));
    return Block(block, BlockDeleter{client_});
  }

  void step() const { check(vrampool_step(get())); }
  void pause() const { check(vrampool_pause(get())); }
  void resume() const { check(vrampool_resume(get())); }
  void trim(int device) const { check(vrampool_trim(get(), device)); }

  vrampool_stats stats(int device) const {
    vrampool_stats stats{};
    stats.size = sizeof stats;
    check(vrampool_get_stats(get(), device, &stats));
    return stats;
  }

 private:
  std::shared_ptr<vrampool_client> client_;
};

// A standard allocator. The host can touch what it returns only on the host backend.
template <class T>
class Allocator {
 public:
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  explicit Allocator(Client client, int device = 0, void* stream = nullptr)
      : client_(std::move(client)), device_(device), stream_(stream) {}
  // No move: a container goes on using an allocator that it has moved from.
  Allocator(const Allocator&) = default;
  Allocator& operator=(const Allocator&) = default;
  template <class U>
  Allocator(const Allocator<U>& other) noexcept
      : client_(other.client_), device_(other.device_), stream_(other.stream_) {}

  T* allocate(size_t count) const {
    static_assert(alignof(T) <= 512);
    if (count > std::numeric_limits<size_t>::max() / sizeof(T)) throw std::bad_array_new_length();
    void* block = nullptr;
    const vrampool_status status =
        vrampool_malloc(client_.get(), device_, count * sizeof(T), stream_, &block);
    if (status == VRAMPOOL_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
    check(status);
    return static_cast<T*>(block);
  }

  void deallocate(T* block, size_t /*count*/) const noexcept {
    vrampool_free(client_.get(), block);
  }

  template <class U>
  bool operator==(const Allocator<U>& other) const noexcept {
    return client_.get() == other.client_.get() && device_ == other.device_ &&
           stream_ == other.stream_;
  }
  template <class U>
  bool operator!=(const Allocator<U>& other) const noexcept {
    return !(*this == other);
  }

 private:
  template <class U>
  friend class Allocator;

  Client client_;
  int device_;
  void* stream_;
};

}  // namespace api
}  // namespace vrampool

#endif  // VRAMPOOL_VRAMPOOL_HPP
