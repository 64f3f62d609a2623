// The jobs that wait for the daemon to choose their GPUs: their order, and who goes next.
// docs/placement.md gives the rules in words.
//
// It stands beside the arbiter, and not within: a seat is no charge, and binds only this queue.
#pragma once

#include "daemon/policy/vacancies.hpp"

namespace vrampool {

// A user's next job goes before all others of its priority once this many have been placed past it.
constexpr uint64_t most_passes = 32;

struct Placement {
  Ticket ticket{};
  std::vector<DeviceId> devices;
};

class PlacementQueue {
 public:
  struct Standing {
    const Candidate* candidate = nullptr;
    Obstacle obstacle;
  };

  bool empty() const { return lines_.empty(); }
  std::set<uid_t> users() const;
  void add(Candidate candidate);
  void remove(Ticket ticket);

  // Takes the next that can start off the queue. The caller then surveys again, with that one in.
  std::optional<Placement> decide(const Survey& survey);
  // The whole queue in order, if decide() has given nothing since the queue last changed.
  const std::vector<Standing>& standings() const { return standings_; }

 private:
  // One user's candidates of one priority.
  struct Line {
    // By arrival.
    std::vector<Candidate> candidates;
    // The first that has a prospect of room. Room is kept for it, and for no other of the line.
    std::optional<Ticket> lead;
    // How many jobs had been placed when it became that.
    uint64_t leads_since = 0;
    // Room that is kept for it has held up another user's job.
    bool has_held_up_others = false;
    // How many had been placed when one of the line last was, if any has been.
    uint64_t served_at = 0;
  };
  using Key = std::pair<int, uid_t>;
  static Key key_of(const Candidate& candidate) { return {-candidate.priority, candidate.user}; }

  static Placement fill_gap(const Line& line, const Survey& survey,
                            const policy::Vacancies& vacancies);
  void find_leads(const policy::Vacancies& vacancies);
  void put_in_order(const Survey& survey, const policy::Vacancies& vacancies);
  bool is_overdue(const Line& line) const {
    return line.lead && placed_ - line.leads_since >= most_passes;
  }
  // A user's holdings fall while their jobs drain for another's. Letting them pass for that would
  // waste the wait.
  bool goes_first(const Line& line) const { return is_overdue(line) || line.has_held_up_others; }

  std::map<Key, Line> lines_;
  std::map<Ticket, Key> keys_;
  std::multiset<JobId> outers_;
  size_t wanting_whole_gpus_ = 0;
  uint64_t placed_ = 0;
  std::vector<Standing> standings_;
};

}  // namespace vrampool
