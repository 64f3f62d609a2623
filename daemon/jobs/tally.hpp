// A job's steps and allocations. Its clients come and go, and these counts never fall.
#pragma once

#include <map>

#include "base/ids.hpp"
#include "base/time.hpp"

namespace vrampool {

class Tally {
 public:
  void add_client(ClientId client);
  void remove_client(ClientId client);
  // What the client's lease says that it had done under earlier daemons.
  void inherit_steps(ClientId client, uint64_t steps);
  void on_step(ClientId client);
  // `reported` is from the client's stats page. The first one only says where to count from, since
  // the page may be older than this daemon.
  void on_allocations(ClientId client, DeviceId device, uint64_t reported, TimePoint now);

  // Clients that step side by side, as ranks do, count once. One after another, they add up.
  uint64_t steps() const { return steps_; }
  uint64_t inherited_steps() const { return inherited_steps_; }
  uint64_t allocations(DeviceId device) const;

 private:
  struct Page {
    TimePoint first_read;
    uint64_t first = 0;
    uint64_t highest = 0;
  };
  struct Member {
    // The job's step that it has reached.
    uint64_t step = 0;
    std::map<DeviceId, Page> pages;
  };

  std::map<ClientId, Member> members_;
  uint64_t steps_ = 0;
  uint64_t inherited_steps_ = 0;
  std::map<DeviceId, uint64_t> allocations_;
};

}  // namespace vrampool
