// From a queued job's options to what it needs of each GPU.
#pragma once

#include "daemon/jobs/client.hpp"
#include "daemon/jobs/terms.hpp"
#include "daemon/policy/site.hpp"

namespace vrampool {

struct Wish {
  User user;
  JobOptions options;
  size_t gpus = 1;
  // The pool's devices that its caller sees, each with what its outer jobs are guaranteed there.
  std::map<DeviceId, Bytes> seen;
  // What jobs of its name have needed.
  std::optional<Bytes> learned;

  bool states_need() const { return options.guarantee || options.peak || options.limit; }
  // "its guarantee"
  const char* source_of_need() const;
};

// The need of a running job, if it was placed there. It follows the job's options.
std::optional<Bytes> seat_of(const Job& job, const Ledger& ledger, DeviceId device);

// By device, as a Candidate has them. Fails if the job could never start.
Result<std::vector<std::optional<Need>>> needs_of(const Wish& wish, const PoolPolicy& policy,
                                                  const DeviceList& devices);

// "1 GPU", "4 GPUs"
std::string gpus_text(size_t count);

}  // namespace vrampool
