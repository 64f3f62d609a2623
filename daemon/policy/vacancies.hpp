// The room on each GPU for a job that is placed, and which GPUs are best for it.
#pragma once

#include <map>

#include "daemon/policy/site.hpp"

namespace vrampool {

// Why a candidate waits.
struct Obstacle {
  QueueReason reason = QueueReason::room;
  // Of the GPUs that it cannot have, the nearest to having room. Unset if its user is sated.
  std::optional<DeviceId> device;
  Bytes room;
  // The candidate for which that room is kept.
  Ticket kept_for{};
};

namespace policy {

// It lasts for one walk along the queue, and remembers the room that is kept for those walked past.
class Vacancies {
 public:
  // `outers` are the jobs that some candidate was launched from. With `spare_whole_gpus`, jobs go
  // where others are already if they can.
  Vacancies(const Survey& survey, const std::multiset<JobId>& outers, bool spare_whole_gpus);

  // What the user's jobs and segments take up, on all GPUs.
  Bytes held_by(uid_t user) const;
  // Whether there will be room once the jobs that are at work have ended.
  bool is_in_prospect(const Candidate& candidate) const;
  // Its GPUs, or none with the reason in `obstacle`.
  std::vector<DeviceId> choose(const Candidate& candidate, Obstacle& obstacle) const;
  // Keeps later candidates out of its way: on the GPUs that are nearest to having room or, if it is
  // `overdue`, on all that may come to have it.
  void keep_for(const Candidate& candidate, bool overdue);

 private:
  // A sum of tenants.
  struct Load {
    Bytes bytes;
    Bytes guaranteed;
    size_t contexts_to_come = 0;
    size_t busy = 0;
    // The part that is outer jobs', as an inner one sees it.
    Bytes of_outers;
    size_t outers = 0;
  };
  // By device.
  struct Loads {
    std::vector<Load> all;
    std::map<uid_t, std::vector<Load>> by_user;
  };
  // A GPU as one candidate finds it.
  struct View {
    Bytes usable;
    Load all;
    Load of_user;
  };
  struct Kept {
    Load load;
    Ticket first{};
    // Those with a candidate that waits there for their own jobs to end.
    std::map<uid_t, Ticket> capped;
  };
  // A GPU that may be chosen. The least rank is the best.
  struct Option {
    std::array<uint64_t, 4> rank;
    DeviceId device{};

    auto operator<=>(const Option&) const = default;
  };

  void add(Load& load, const Tenant& tenant, DeviceId device, bool is_inner) const;
  View now(const Candidate& candidate, DeviceId device) const;
  View in_the_end(const Candidate& candidate, DeviceId device) const;
  Bytes room(const View& view, DeviceId device) const;
  bool has_room(const View& view, const Need& need, DeviceId device) const;
  static bool is_under_caps(const View& view, const Need& need);
  bool is_in_prospect(const Candidate& candidate, DeviceId device) const;
  std::optional<Ticket> keeper(const Candidate& candidate, View view, DeviceId device) const;
  Option rank(const View& view, const Need& need, DeviceId device) const;
  std::vector<DeviceId> best_of(std::vector<Option> options, size_t count) const;
  const Site& site(DeviceId device) const { return survey_.sites[number(device)]; }

  const Survey& survey_;
  const std::multiset<JobId>& outers_;
  const bool spare_whole_gpus_;
  const std::vector<DeviceId> devices_;
  // As other candidates see them, and as inner ones do.
  std::array<Loads, 2> loads_;
  std::vector<Kept> kept_;
};

}  // namespace policy
}  // namespace vrampool
