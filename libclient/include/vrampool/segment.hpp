// An owning C++17 type over <vrampool/segment.h>, which documents what the calls do.
//
//   vrampool::Segment table(client, "features", {{"create", "true"}, {"devices", "all"}});
//   if (table.info().filling) {
//     table.allocate("float32", {rows, 128});
//     load<<<grid, threads, 0, stream>>>(table.data());
//     table.publish(stream);
//   }
#ifndef VRAMPOOL_SEGMENT_HPP
#define VRAMPOOL_SEGMENT_HPP

#include <vrampool/segment.h>

#include <string>
#include <vector>
#include <vrampool/vrampool.hpp>

namespace vrampool {
inline namespace api {

// One opening. Copies share it, and it closes after the last. It keeps the connection open.
class Segment {
 public:
  using Options = std::vector<std::pair<std::string, std::string>>;

  Segment(const Client& client, const std::string& name, const Options& options = {}) {
    vrampool_segment_options* raw = nullptr;
    check(vrampool_segment_options_create(&raw));
    const std::shared_ptr<vrampool_segment_options> owned(raw, vrampool_segment_options_destroy);
    for (const auto& [key, value] : options) {
      check(vrampool_segment_options_set(raw, key.c_str(), value.c_str()));
    }
    vrampool_segment* segment = nullptr;
    check(vrampool_segment_open(client.get(), name.c_str(), raw, &segment));
    segment_.reset(segment, [client](vrampool_segment* last) { vrampool_segment_close(last); });
  }

  static void remove(const Client& client, const std::string& name) {
    check(vrampool_segment_remove(client.get(), name.c_str()));
  }
  static void remove(const Client& client, const std::string& name, const std::string& owner) {
    check(vrampool_segment_remove_of(client.get(), name.c_str(), owner.c_str()));
  }

  vrampool_segment* get() const noexcept { return segment_.get(); }

  vrampool_segment_info info() const {
    vrampool_segment_info info{};
    info.size = sizeof info;
    check(vrampool_segment_get_info(get(), &info));
    return info;
  }
  void* data() const { return info().address; }

  void allocate(const std::string& dtype, const std::vector<uint64_t>& shape) const {
    check(vrampool_segment_allocate(get(), dtype.c_str(), shape.data(), shape.size()));
  }
  void grow(uint64_t rows) const { check(vrampool_segment_grow(get(), rows)); }
  void publish(void* stream = nullptr) const { check(vrampool_segment_publish(get(), stream)); }
  void refresh() const { check(vrampool_segment_refresh(get())); }

  void write(uint64_t offset, const void* from, size_t bytes) const {
    check(vrampool_segment_write(get(), offset, from, bytes));
  }
  void read(uint64_t offset, void* to, size_t bytes) const {
    check(vrampool_segment_read(get(), offset, to, bytes));
  }

 private:
  std::shared_ptr<vrampool_segment> segment_;
};

}  // namespace api
}  // namespace vrampool

#endif  // VRAMPOOL_SEGMENT_HPP
