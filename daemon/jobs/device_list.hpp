// The pool's devices, as far as jobs need to know them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/ids.hpp"
#include "base/uuid.hpp"

namespace vrampool {

class DeviceList {
 public:
  struct Entry {
    std::string uuid;
    Bytes granularity;
    // The pool's, when nothing outside it is in the way.
    Bytes size;
    // What that would be with no `capacity` in the config.
    Bytes whole;
    // nvidia-smi's.
    std::optional<unsigned> index;
    // A bit for each device whose memory it can reach.
    uint32_t links = 0;

    std::string label() const { return gpu_label(index, uuid); }
  };

  void add(Entry entry) {
    ids_.push_back(DeviceId{static_cast<uint32_t>(entries_.size())});
    entries_.push_back(std::move(entry));
  }
  void resize(DeviceId id, Bytes size, Bytes whole) {
    entries_[number(id)].size = size;
    entries_[number(id)].whole = whole;
  }
  void identify(DeviceId id, std::optional<unsigned> index, uint32_t links) {
    entries_[number(id)].index = index;
    entries_[number(id)].links = links;
  }

  const std::vector<DeviceId>& ids() const { return ids_; }
  const Entry& operator[](DeviceId id) const { return entries_[number(id)]; }

  std::optional<DeviceId> find(const std::string& uuid) const {
    for (const DeviceId id : ids_) {
      if ((*this)[id].uuid == uuid) return id;
    }
    return std::nullopt;
  }

 private:
  std::vector<DeviceId> ids_;
  std::vector<Entry> entries_;
};

}  // namespace vrampool
