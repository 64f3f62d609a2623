#include "ipc/message.hpp"

#include "ipc/alignment.hpp"

namespace vrampool {
namespace {

constexpr const char* lease_identifier = "VRL1";

std::vector<uint8_t> bytes_of(const flatbuffers::FlatBufferBuilder& builder) {
  return {builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()};
}

// Tables can share a string, so the count of tables bounds what unpacking may allocate.
flatbuffers::Verifier verifier_for(std::span<const uint8_t> bytes) {
  return flatbuffers::Verifier{bytes.data(), bytes.size(), /*max_depth=*/8, /*max_tables=*/256};
}

}  // namespace

Message::Message(const Error& failure)
    : Message(wire::FailureT{.status = static_cast<int32_t>(failure.status),
                             .message = failure.message}) {}

Error Message::unexpected() const {
  if (const auto* failure = as<wire::FailureT>(); failure != nullptr && failure->status != 0) {
    return {static_cast<Status>(failure->status), failure->message};
  }
  return error(Status::protocol,
               "The daemon answered with a message of type {}, which does not fit the request. "
               "Check that the socket is vrampoold's.",
               static_cast<int>(body.type));
}

std::vector<uint8_t> encode(const Message& message) {
  flatbuffers::FlatBufferBuilder builder{256};
  const auto body = message.body.Pack(builder);
  wire::FinishMessageBuffer(
      builder, wire::CreateMessage(builder, number(message.request), message.body.type, body));
  return bytes_of(builder);
}

Result<Message> decode(std::span<const uint8_t> bytes) {
  auto verifier = verifier_for(bytes);
  if (!wire::VerifyMessageBuffer(verifier) || !is_aligned<wire::Message>(bytes.data())) {
    return error(Status::protocol, "Received {} bytes that are not a vrampool message.",
                 bytes.size());
  }
  const wire::Message* root = wire::GetMessage(bytes.data());
  Message message;
  message.request = RequestId{root->request()};
  if (root->body() != nullptr && root->body_type() <= wire::Body::MAX) {
    message.body.type = root->body_type();
    message.body.value = wire::BodyUnion::UnPack(root->body(), root->body_type(), nullptr);
  }
  return message;
}

std::vector<uint8_t> encode(const wire::LeaseT& lease) {
  flatbuffers::FlatBufferBuilder builder{512};
  builder.Finish(wire::Lease::Pack(builder, &lease), lease_identifier);
  return bytes_of(builder);
}

Result<wire::LeaseT> decode_lease(std::span<const uint8_t> bytes) {
  if (!verifier_for(bytes).VerifyBuffer<wire::Lease>(lease_identifier) ||
      !is_aligned<wire::Lease>(bytes.data())) {
    return error(Status::protocol, "its {} bytes are not a lease record", bytes.size());
  }
  wire::LeaseT lease;
  flatbuffers::GetRoot<wire::Lease>(bytes.data())->UnPackTo(&lease);
  return lease;
}

}  // namespace vrampool
