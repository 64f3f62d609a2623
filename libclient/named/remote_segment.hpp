// The daemon's side of one attachment: the requests about it, and what the daemon last said.
#pragma once

#include "libclient/link/channel.hpp"
#include "libclient/named/options.hpp"

namespace vrampool {

// It maps nothing. Not thread-safe.
class RemoteSegment {
 public:
  RemoteSegment(Channel& channel, AttachmentId id) : channel_(channel), id_(id) {}
  RemoteSegment(const RemoteSegment&) = delete;
  ~RemoteSegment() { close(); }

  // Each of these brings the description up to date.
  Result<> open(const std::string& name, const SegmentOptions& options);
  Result<> refresh();
  Result<> lay_out(wire::LayOutNamedT layout);
  // Makes this attachment the filler.
  Result<> grow(Bytes from, Bytes to);
  Result<> publish(Bytes size, const Shape& shape);

  // Stops being the filler, after a growth that failed so.
  void abandon(const Error& failure);
  // The caller has unmapped the chunks.
  void close();

  AttachmentId id() const { return id_; }
  bool is_open() const { return open_; }
  // Whether it is for this attachment to fill and publish the segment.
  bool filling() const { return filling_; }
  // Whether its chunks went with an earlier daemon, so that nobody else can open it.
  bool lost() const { return lost_; }
  const wire::NamedSegmentT& described() const { return described_; }
  Bytes published() const { return Bytes{described_.bytes}; }

 private:
  Result<> ask(Message request, const Channel::Gain& gain = {});

  Channel& channel_;
  const AttachmentId id_;
  bool open_ = false;
  bool filling_ = false;
  bool lost_ = false;
  wire::NamedSegmentT described_;
};

}  // namespace vrampool
