// How named segments pass from one daemon to the next, and when they end.
#pragma once

#include "daemon/named/attachments.hpp"
#include "daemon/named/fd_store.hpp"
#include "daemon/named/waits.hpp"

namespace vrampool {

class Lifetimes {
 public:
  Lifetimes(Arbiter& arbiter, Roster& roster, Chunks& chunks, Catalog& catalog,
            Attachments& attachments, Waits& waits)
      : arbiter_(arbiter),
        roster_(roster),
        chunks_(chunks),
        catalog_(catalog),
        attachments_(attachments),
        waits_(waits) {}

  // Takes over the last daemon's segments, after its clients. `stored` is what systemd has kept.
  void restore(const std::filesystem::path& file, std::map<StoreKey, UniqueFd> stored);
  // Ends the segments whose time has come, and serves those who wait for a filler.
  void advance(TimePoint now);
  // When that next has work.
  TimePoint due() const { return catalog_.changed ? TimePoint::min() : due_; }
  // The segment ends with the next advance().
  void carry_out(const action::Drop& drop);

 private:
  void take_over(const SegmentRecord& record, std::map<StoreKey, UniqueFd>& stored);
  Ties ties() const;
  bool is_leaving(const NamedSegment& segment) const;
  void end(const NamedSegment& segment);

  Arbiter& arbiter_;
  Roster& roster_;
  Chunks& chunks_;
  Catalog& catalog_;
  Attachments& attachments_;
  Waits& waits_;
  TimePoint due_ = TimePoint::max();
};

}  // namespace vrampool
