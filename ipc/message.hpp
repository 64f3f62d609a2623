#pragma once

#include <span>
#include <vector>

#include "base/ids.hpp"
#include "base/result.hpp"
#include "base/unique_fd.hpp"
#include "ipc/wire_generated.h"

namespace vrampool {

constexpr uint32_t wire_version = 1;
constexpr size_t max_message_bytes = 64 * 1024;
constexpr size_t max_message_fds = 16;
constexpr size_t max_message_chunks = 2048;
// The `device` of a NamedChunk in pinned host memory.
constexpr int32_t in_host_memory = -1;

struct Message {
  Message() = default;
  template <class Body, class = typename Body::TableType>
  Message(Body content) {  // NOLINT: every body is a message
    body.Set(std::move(content));
  }
  Message(const Error& failure);  // NOLINT

  // Null if the body is something else.
  template <class Body>
  const Body* as() const {
    return body.type == wire::BodyUnionTraits<Body>::enum_value
               ? static_cast<const Body*>(body.value)
               : nullptr;
  }

  // The body, or the error that was sent instead of it.
  template <class Body>
  Result<const Body*> expect() const {
    if (const Body* content = as<Body>()) return content;
    return unexpected();
  }

  RequestId request{};
  wire::BodyUnion body;
  std::vector<UniqueFd> fds;
  // The kernel dropped some of the fds, since the receiver had no room for them.
  bool fds_lost = false;

 private:
  Error unexpected() const;
};

std::vector<uint8_t> encode(const Message& message);
// A body that this release does not know comes out as Body::NONE.
Result<Message> decode(std::span<const uint8_t> bytes);

// A lease file's content.
std::vector<uint8_t> encode(const wire::LeaseT& lease);
Result<wire::LeaseT> decode_lease(std::span<const uint8_t> bytes);

// Appends an empty table to a list of them.
template <class Table>
Table& append(std::vector<std::unique_ptr<Table>>& list) {
  return *list.emplace_back(std::make_unique<Table>());
}

inline void append(std::vector<std::unique_ptr<wire::DeviceBytesT>>& list, std::string device,
                   Bytes bytes) {
  wire::DeviceBytesT& entry = append(list);
  entry.device = std::move(device);
  entry.bytes = bytes.count();
}

}  // namespace vrampool
