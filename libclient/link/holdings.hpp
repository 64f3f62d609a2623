// What a client has from the pool, which it declares to each new daemon.
#pragma once

#include <map>
#include <set>
#include <span>
#include <variant>

#include "device/backend.hpp"
#include "ipc/message.hpp"

namespace vrampool {

// Given out by each client. The wire calls it `hold`.
enum class AttachmentId : uint64_t {};

class Holdings {
 public:
  struct Chunks {
    std::string device;
    std::vector<wire::Chunk> list;
  };
  // What one request gains, and one message gives back.
  using Item = std::variant<Chunks, SegmentId, AttachmentId>;

  // Whether this answer to the request for `item` makes it the client's.
  static bool is_granted(const Item& item, const Message& reply);
  static Message message_to_give_back(const Item& item);

  void add(const Item& item);
  void remove(const Item& item);

  // Every device is listed, in order: that of the stats page.
  void declare(wire::JoinT& join, std::span<const DeviceInfo> devices) const;

 private:
  // By the device's UUID.
  std::map<std::string, Bytes> held_;
  std::set<SegmentId> segments_;
  std::set<AttachmentId> attachments_;
};

}  // namespace vrampool
