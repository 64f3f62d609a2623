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

  // Loans cost a client nothing until their lender ends, so no request gains one.
  void add(const wire::BorrowedT& loan) { loans_.emplace(loan.number, loan); }
  void remove(const wire::EndBorrowT& loan) { loans_.erase(loan.number); }
  // They may be too many for the Join, so each follows it in a message of its own.
  const std::multimap<uint64_t, wire::BorrowedT>& loans() const { return loans_; }

  // Every device is listed, in order: that of the stats page.
  void declare(wire::JoinT& join, std::span<const DeviceInfo> devices) const;

 private:
  // By the device's UUID.
  std::map<std::string, Bytes> held_;
  std::set<SegmentId> segments_;
  std::set<AttachmentId> attachments_;
  std::multimap<uint64_t, wire::BorrowedT> loans_;
};

}  // namespace vrampool
