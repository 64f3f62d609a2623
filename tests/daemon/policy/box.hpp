// A machine in model time, whose jobs go through the placement queue and run for a given time.
#pragma once

#include <map>

#include "daemon/policy/placement_queue.hpp"

namespace vrampool::test {

struct BoxJob {
  uid_t user = 0;
  Bytes need;
  size_t gpus = 1;
  Duration lasts = 1min;
  int priority = 0;
  // A bit for each GPU that it sees.
  uint32_t sees = UINT32_MAX;
  Bytes cap = max_size;
  std::vector<JobId> outers;
};

class Box {
 public:
  struct Run {
    BoxJob job;
    TimePoint came;
    std::optional<TimePoint> started;
    std::vector<DeviceId> devices;
  };

  explicit Box(const std::vector<Bytes>& sizes, Bytes context = {}) {
    for (const Bytes size : sizes) {
      empty.sites.push_back({size, size, size, size, context, true, UINT32_MAX});
    }
  }

  // It is decided on with the next place() or step().
  Ticket submit(const BoxJob& job) {
    const Ticket ticket{runs_.size() + 1};
    Candidate candidate{ticket, job.user, job.priority, now, job.gpus, {}, job.outers};
    for (size_t gpu = 0; gpu < empty.sites.size(); ++gpu) {
      const bool fits = job.need == whole_gpu || job.need <= empty.sites[gpu].size;
      auto& need = candidate.needs.emplace_back();
      if (fits && (job.sees >> gpu & 1) != 0) need = Need{.bytes = job.need, .user_limit = job.cap};
    }
    queue.add(std::move(candidate));
    runs_[ticket] = {job, now};
    return ticket;
  }

  Survey survey() const {
    Survey all = empty;
    for (const auto& [end, ticket] : running_) {
      const Run& run = runs_.at(ticket);
      for (const DeviceId device : run.devices) {
        all.sites[number(device)].tenants.push_back({.job = JobId{number(ticket)},
                                                     .user = run.job.user,
                                                     .seat = run.job.need,
                                                     .awaits_context = true,
                                                     .since = *run.started});
      }
    }
    return all;
  }

  void place() {
    while (const auto placement = queue.decide(survey())) {
      Run& run = runs_.at(placement->ticket);
      run.started = now;
      run.devices = placement->devices;
      running_.emplace(now + run.job.lasts, placement->ticket);
    }
  }

  // Goes on to the end of the next job. False if none runs.
  bool step() {
    place();
    if (running_.empty()) return false;
    now = running_.begin()->first;
    running_.erase(running_.begin());
    place();
    return true;
  }

  const Run& operator[](Ticket ticket) const { return runs_.at(ticket); }
  const std::map<Ticket, Run>& runs() const { return runs_; }

  // What is there without the jobs.
  Survey empty;
  PlacementQueue queue;
  TimePoint now = TimePoint{} + 1h;

 private:
  std::map<Ticket, Run> runs_;
  std::multimap<TimePoint, Ticket> running_;
};

}  // namespace vrampool::test
