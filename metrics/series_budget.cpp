#include "metrics/series_budget.hpp"

namespace vrampool {

void SeriesBudget::apply(std::vector<JobSnapshot>& jobs, TimePoint now) {
  for (auto user = names_.begin(); user != names_.end();) {
    std::erase_if(user->second, [&](const auto& name) { return now - name.second > 24h; });
    user = user->second.empty() ? names_.erase(user) : std::next(user);
  }
  for (JobSnapshot& job : jobs) {
    std::map<std::string, TimePoint>& names = names_[job.uid];
    const bool is_within = names.size() < max_names_per_user || names.contains(job.name);
    if (is_within) names[job.name] = now;
    job.may_have_series = is_within || job.age >= age_for_series;
  }
}

}  // namespace vrampool
