// What would help a job that has been refused memory. Nothing is offered that would not work.
#pragma once

#include "daemon/jobs/explainer.hpp"

namespace vrampool {

// A refusal, with the terms of the job that met it.
struct RefusedJob : Refusal {
  std::string job;
  uid_t uid;
  Bytes size;  // of the pool on that device
  Allowance allowance;
  Duration wait;
  bool has_peak;
  // It has one process, on one GPU.
  bool could_take_turns;
  // Outside the pool, and more than its clients' contexts can be.
  Bytes foreign;
  // A clause on the queued guarantee that the memory is kept for, if any.
  std::string guarantee_ahead;
  // It did not wait, since an earlier request had done so in vain.
  bool spared_a_wait = false;
  bool is_counted = false;
  Duration pause_after{};
};

// One or more sentences, with no last full stop. `own` is the job's usage on the device.
std::string advise(const RefusedJob& refusal, const Snapshot& snapshot, const Usage& own);

}  // namespace vrampool
