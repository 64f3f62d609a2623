// What the jobs of a name have needed, for the advice of `history` and for placement alike.
#pragma once

#include "metrics/job_record.hpp"

namespace vrampool {

constexpr size_t runs_for_advice = 20;

// `runs` are one user's, newest first. No more than `most` can be guaranteed.
NextTime next_time_after(const std::vector<JobRecord>& runs, Bytes most = max_size);

}  // namespace vrampool
