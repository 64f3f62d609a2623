#include "daemon/history/next_time.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace vrampool {
namespace {

// A tenth more, and a number that is easy to type.
Bytes with_room_to_spare(Bytes peak) {
  const Bytes size = peak + peak / 10;
  return size.round_up(size > 16_GiB ? 1_GiB : size > 1_GiB ? 128_MiB : 2_MiB);
}

std::string as_flag(Bytes size) {
  return size.multiple_of(1_GiB) ? text("{}g", size.count() >> 30)
                                 : text("{}m", size.count() >> 20);
}

// One that failed or was killed may have stopped short of its peak.
bool shows_its_need(const JobRecord& run) {
  return run.peak_held && run.ending == Ending::succeeded;
}

}  // namespace

NextTime next_time_after(const std::vector<JobRecord>& runs, Bytes most) {
  if (runs.empty()) return {};
  const auto complete = std::ranges::find_if(runs, shows_its_need);
  const auto starved = std::find_if(runs.begin(), complete, [](const JobRecord& run) {
    return run.ending == Ending::out_of_memory;
  });
  if (starved != complete) {
    return {.advice =
                text("It ran out of memory with {} held, so it needs more than that. `vrampool "
                     "why` has the cause. If that is its limit, raise it. Otherwise `--gpus 1` "
                     "with no size gets a whole GPU.",
                     starved->peak_held)};
  }

  const Bytes peak = std::ranges::max(runs, {}, &JobRecord::peak_held).peak_held;
  if (!peak) return {.advice = "It has held no memory of the pool, so there is no size to advise."};
  const Bytes size = with_room_to_spare(peak);
  if (size > most) {
    return {.advice = text("It has held up to {} on a GPU, and no more than {} can be guaranteed. "
                           "Give it no size: "
                           "`--gpus` then finds it the room.",
                           peak, most)};
  }
  const JobRecord& last = complete != runs.end() ? *complete : runs.front();
  NextTime next{.advice = text("It has held up to {} on a GPU. Next time give it --guarantee {}",
                               peak, as_flag(size))};
  if (last.processes == 1 && last.gpus_used == 1 && last.floor && last.floor * 2 < peak) {
    next.peak = size;
    next.advice += text(", or --peak {} to take turns, since it keeps only {} between steps",
                        as_flag(size), last.floor);
  }
  next.advice += '.';
  if (complete != runs.end()) {
    next.guarantee = size;
  } else {
    next.advice += " No run is known to have succeeded, so it may need more.";
  }
  if (last.gpus_used != 0 && last.gpus_used < last.gpus_guaranteed) {
    next.advice += text(" Its guarantee was kept on {} GPUs, and it used {}: add --gpus {}.",
                        last.gpus_guaranteed, last.gpus_used, last.gpus_used);
  }
  return next;
}

}  // namespace vrampool
