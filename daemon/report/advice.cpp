#include "daemon/report/advice.hpp"

#include "base/text.hpp"

namespace vrampool {
namespace {

class Adviser {
 public:
  Adviser(const RefusedJob& refusal, const Snapshot& snapshot, const Usage& own)
      : refusal_(refusal),
        snapshot_(snapshot),
        device_(snapshot.devices[number(refusal.device)]),
        need_(own.held + refusal.asked),
        missing_(std::max(refusal.asked.beyond(device_.free), 1_B)) {}

  std::string for_limit() const {
    const bool could_have_it = need_ <= std::min(refusal_.size, refusal_.allowance.user_limit);
    return could_have_it
               ? "use less, or raise --limit (`vrampool set` does that for a job that runs)"
               : "use less";
  }

  std::string for_user_cap() const {
    std::string advice = "use less";
    if (need_ <= refusal_.allowance.user_limit) {
      advice += "; end another of the user's jobs or segments";
    }
    return need_ <= refusal_.size ? advice + "; or ask an administrator for a higher cap" : advice;
  }

  std::string for_segment() const {
    std::string advice = "make the segment smaller";
    if (snapshot_.devices.size() > 1) advice += "; stripe it over more GPUs";
    if (snapshot_.backend == "cuda") advice += "; put its tail in host memory with host_after";
    return advice + more_time();
  }

  std::string for_job() const {
    std::string advice = "use a smaller batch or model";
    const Allowance& allowed = refusal_.allowance;
    // Waiting for the other jobs, in whatever way, gains no more than they have.
    if (refusal_.cause == Cause::oversize || need_ + device_.named > device_.capacity + cached()) {
      advice += ", or a GPU with a larger pool";
      return need_ <= device_.capacity + refusal_.foreign ? advice + more_time() : advice;
    }
    if (need_ > allowed.guarantee && need_ <= allowed.user_guarantee) {
      advice += "; reserve the memory at the start with --guarantee";
    }
    if (refusal_.has_peak && need_ > allowed.peak) {
      advice += "; give --peak the job's true peak, so that the others leave room for it";
    } else if (!refusal_.has_peak && refusal_.could_take_turns &&
               refusal_.guarantee_ahead.empty()) {
      advice += "; give --peak the job's peak, so that it queues until that fits";
    }
    return advice + more_time();
  }

  Bytes cached() const {
    Bytes sum;
    for (const SegmentSnapshot& segment : snapshot_.segments) {
      const auto held = segment.held.find(device_.uuid);
      if (segment.is_cached() && held != segment.held.end()) sum += held->second;
    }
    return sum;
  }

  // Sentences on what is in the way, but for jobs.
  std::string on_other_memory() const {
    if (refusal_.cause == Cause::oversize) return {};
    std::string advice;
    if (std::min(refusal_.foreign, refusal_.size.beyond(device_.capacity)) >= missing_) {
      advice += ". Ending programs outside the pool (see `nvidia-smi`) would also make room";
    }
    Bytes removable;
    Bytes removed;
    for (const SegmentSnapshot& segment : snapshot_.segments) {
      const bool is_growing = segment.uid == refusal_.uid && segment.name == refusal_.segment &&
                              segment.state != SegmentState::removed;
      if (is_growing || segment.is_cached() || !segment.held.contains(device_.uuid)) continue;
      (segment.state == SegmentState::removed ? removed : removable) +=
          segment.held.at(device_.uuid);
    }
    if (removable + removed == 0_B || removable + removed + cached() < missing_) return advice;
    if (removed < missing_) {
      advice += ". A segment's owner can remove it with `vrampool segment rm`";
    }
    return advice + ". A removed segment is freed when the last process closes it";
  }

  // The longest idle of those that would have been enough.
  std::string on_idle_job() const {
    const JobSnapshot* idlest = nullptr;
    Bytes gain;
    if (refusal_.cause == Cause::oversize || refusal_.cause == Cause::limit ||
        snapshot_.backend != "cuda")
      return {};
    for (const JobSnapshot& job : snapshot_.jobs) {
      const auto there = std::ranges::find(job.devices, device_.uuid, &JobOnDeviceSnapshot::uuid);
      if ((job.uid == refusal_.uid && job.name == refusal_.job) || there == job.devices.end() ||
          there->guarantee || (refusal_.cause == Cause::user_cap && job.uid != refusal_.uid) ||
          job.state == JobState::paused ||
          job.inactive_for < (idlest != nullptr ? idlest->inactive_for : refusal_.pause_after)) {
        continue;
      }
      const Bytes movable = there->usage.held.beyond(there->counted + there->pinned);
      if (movable >= missing_) std::tie(idlest, gain) = std::pair{&job, movable};
    }
    if (idlest == nullptr) return {};
    std::string obstacle = idlest->pause_obstacle;
    if (obstacle.ends_with('.')) obstacle.pop_back();
    return text(". Job {} of {} has been idle for {}, and a pause of it would free {}. {}",
                quote(idlest->name), idlest->user, idlest->inactive_for, gain,
                obstacle.empty() ? "Its owner can run `vrampool pause`" : obstacle);
  }

  std::string on_trapped(Bytes trapped) const {
    if (trapped < missing_) return {};
    return text(". The job has {} trapped between its live blocks: make those that last first",
                trapped);
  }

 private:
  std::string more_time() const {
    return refusal_.cause == Cause::timeout ? "; or allow more time with --wait" : "";
  }

  const RefusedJob& refusal_;
  const Snapshot& snapshot_;
  const DeviceSnapshot& device_;
  const Bytes need_;
  const Bytes missing_;
};

}  // namespace

std::string advise(const RefusedJob& refusal, const Snapshot& snapshot, const Usage& own) {
  const Adviser adviser{refusal, snapshot, own};
  if (refusal.cause == Cause::limit) return adviser.for_limit();
  if (refusal.cause == Cause::user_cap) return adviser.for_user_cap();
  if (refusal.cause == Cause::driver) return "look for the cause with `nvidia-smi` and `dmesg`";
  if (refusal.cause == Cause::guarantee) {
    return "ask for less, or start the job with `vrampool run`, which queues until there is room";
  }
  if (!refusal.segment.empty())
    return adviser.for_segment() + adviser.on_idle_job() + adviser.on_other_memory();
  return adviser.for_job() + adviser.on_idle_job() + adviser.on_other_memory() +
         adviser.on_trapped(own.trapped());
}

}  // namespace vrampool
