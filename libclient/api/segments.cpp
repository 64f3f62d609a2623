// <vrampool/segment.h>
#include <cstring>

#include "base/text.hpp"
#include "libclient/api/c_boundary.hpp"
#include "libclient/named/attachment.hpp"
#include "libclient/named/dlpack.hpp"

using namespace vrampool;

struct vrampool_segment_options : SegmentOptions {};

struct vrampool_segment : Attachment {
  vrampool_segment(vrampool_client& owner, const SegmentOptions& options)
      : Attachment(owner, owner.attachments.new_id(), options), client(owner) {}

  vrampool_client& client;
  // The caller, and the DLPack tensors.
  std::atomic<size_t> users = 1;
};

namespace {

template <class Body>
vrampool_status on_segment(const vrampool_segment* segment, Body body) {
  if (segment == nullptr) return guarded([&] { return require(segment, "segment"); });
  return guarded(&segment->client, body);
}

}  // namespace

vrampool_status vrampool_segment_options_create(vrampool_segment_options** out) {
  return guarded([&]() -> Result<> {
    TRY(require(out, "out"));
    *out = new vrampool_segment_options;
    return {};
  });
}

vrampool_status vrampool_segment_options_set(vrampool_segment_options* options, const char* key,
                                             const char* value) {
  return guarded([&]() -> Result<> {
    TRY(require(options, "options"));
    TRY(require(key, "key"));
    TRY(require(value, "value"));
    return options->set(key, value);
  });
}

void vrampool_segment_options_destroy(vrampool_segment_options* options) { delete options; }

vrampool_status vrampool_segment_open(vrampool_client* client, const char* name,
                                      const vrampool_segment_options* options,
                                      vrampool_segment** out) {
  if (out != nullptr) *out = nullptr;
  return guarded(client, [&]() -> Result<> {
    TRY(require(name, "name"));
    TRY(require(out, "out"));
    auto segment = std::make_unique<vrampool_segment>(
        *client, options != nullptr ? *options : vrampool_segment_options{});
    TRY(segment->open(name));
    vrampool_segment* const opened = segment.get();
    client->attachments.add(std::move(segment));
    *out = opened;
    return {};
  });
}

void vrampool_segment_close(vrampool_segment* segment) {
  if (segment == nullptr || segment->client.inherited() || --segment->users != 0) return;
  guarded([&]() -> Result<> {
    segment->client.attachments.close(segment);
    return {};
  });
}

vrampool_status vrampool_segment_remove(vrampool_client* client, const char* name) {
  return vrampool_segment_remove_of(client, name, nullptr);
}

vrampool_status vrampool_segment_remove_of(vrampool_client* client, const char* name,
                                           const char* owner) {
  return guarded(client, [&]() -> Result<> {
    TRY(require(name, "name"));
    TRY(check_name("segment name", name));
    SegmentOptions options;
    if (owner != nullptr) TRY(options.set("owner", owner));
    const auto request = [&]() -> Message {
      if (owner == nullptr) return wire::RemoveNamedT{.name = name};
      return wire::RemoveNamedOfT{.owner = options.owner, .name = name};
    };
    for (bool again = false;; again = true) {
      TRY_VALUE(reply, client->connection().channel().call(request()));
      if (!reply) continue;
      const auto done = reply->message.expect<wire::DoneT>();
      // A daemon may have removed it, and not lived to say so.
      if (done || (again && done.status() == Status::not_found)) return {};
      return done.error();
    }
  });
}

vrampool_status vrampool_segment_allocate(vrampool_segment* segment, const char* dtype,
                                          const uint64_t* shape, size_t dimensions) {
  return on_segment(segment, [&]() -> Result<> {
    TRY(require(dtype, "dtype"));
    if (dimensions != 0) TRY(require(shape, "shape"));
    TRY_VALUE(parsed, parse_dtype(dtype));
    return segment->allocate(parsed, Shape(shape, shape + dimensions));
  });
}

vrampool_status vrampool_segment_grow(vrampool_segment* segment, uint64_t rows) {
  return on_segment(segment, [&] { return segment->grow(rows); });
}

vrampool_status vrampool_segment_publish(vrampool_segment* segment, void* stream) {
  return on_segment(segment,
                    [&] { return segment->publish(Stream{reinterpret_cast<uintptr_t>(stream)}); });
}

vrampool_status vrampool_segment_refresh(vrampool_segment* segment) {
  return on_segment(segment, [&] { return segment->refresh(); });
}

vrampool_status vrampool_segment_write(vrampool_segment* segment, uint64_t offset, const void* from,
                                       size_t bytes) {
  return on_segment(segment, [&]() -> Result<> {
    if (bytes != 0) TRY(require(from, "from"));
    return segment->write(Bytes{offset}, {static_cast<const std::byte*>(from), bytes});
  });
}

vrampool_status vrampool_segment_read(vrampool_segment* segment, uint64_t offset, void* to,
                                      size_t bytes) {
  return on_segment(segment, [&]() -> Result<> {
    if (bytes != 0) TRY(require(to, "to"));
    return segment->read(Bytes{offset}, {static_cast<std::byte*>(to), bytes});
  });
}

vrampool_status vrampool_segment_to_dlpack(vrampool_segment* segment, int versioned, void** out) {
  return on_segment(segment, [&]() -> Result<> {
    TRY(require(out, "out"));
    // This refuses a segment that has no memory.
    TRY(segment->read(0_B, {}));
    const bool on_gpu = segment->client.connection().backend().kind() == BackendKind::cuda;
    TRY_VALUE(tensor, to_dlpack(segment, segment->info(), on_gpu, versioned != 0));
    ++segment->users;
    *out = tensor;
    return {};
  });
}

vrampool_status vrampool_segment_get_info(vrampool_segment* segment, vrampool_segment_info* info) {
  return on_segment(segment, [&]() -> Result<> {
    TRY(require(info, "info"));
    if (info->size <= sizeof info->size) {
      return error(Status::invalid_argument,
                   "info->size is {}. Set it to sizeof(vrampool_segment_info).", info->size);
    }
    vrampool_segment_info known = segment->info();
    known.size = std::min(info->size, sizeof known);
    std::memcpy(info, &known, known.size);
    return {};
  });
}
