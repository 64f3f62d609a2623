#include "daemon/policy/placement_queue.hpp"

#include <algorithm>
#include <queue>
#include <utility>

namespace vrampool {
namespace {

auto arrival_of(const Candidate& candidate) { return std::pair{candidate.since, candidate.ticket}; }

bool wants_whole_gpus(const Candidate& candidate) {
  return std::ranges::any_of(candidate.needs,
                             [](const auto& need) { return need && need->bytes == whole_gpu; });
}

// About what it will add to what its user holds.
Bytes size_of(const Candidate& candidate, const Survey& survey) {
  for (size_t device = 0; device < candidate.needs.size(); ++device) {
    if (const auto& need = candidate.needs[device]) {
      return std::min(need->bytes, survey.sites[device].size) * candidate.gpus;
    }
  }
  return 0_B;
}

}  // namespace

std::set<uid_t> PlacementQueue::users() const {
  std::set<uid_t> users;
  for (const auto& [key, line] : lines_) users.insert(key.second);
  return users;
}

void PlacementQueue::add(Candidate candidate) {
  standings_.clear();
  wanting_whole_gpus_ += wants_whole_gpus(candidate) ? 1 : 0;
  outers_.insert(candidate.outers.begin(), candidate.outers.end());
  keys_[candidate.ticket] = key_of(candidate);
  std::vector<Candidate>& line = lines_[key_of(candidate)].candidates;
  const auto behind = std::ranges::upper_bound(line, arrival_of(candidate), {}, arrival_of);
  line.insert(behind, std::move(candidate));
}

void PlacementQueue::remove(Ticket ticket) {
  const auto key = keys_.extract(ticket);
  if (!key) return;
  standings_.clear();
  std::vector<Candidate>& line = lines_.at(key.mapped()).candidates;
  const auto candidate = std::ranges::find(line, ticket, &Candidate::ticket);
  wanting_whole_gpus_ -= wants_whole_gpus(*candidate) ? 1 : 0;
  for (const JobId outer : candidate->outers) outers_.erase(outers_.find(outer));
  line.erase(candidate);
  if (line.empty()) lines_.erase(key.mapped());
}

std::optional<Placement> PlacementQueue::decide(const Survey& survey) {
  policy::Vacancies vacancies{survey, outers_, wanting_whole_gpus_ != 0};
  find_leads(vacancies);
  put_in_order(survey, vacancies);
  for (Standing& standing : standings_) {
    const Candidate& candidate = *standing.candidate;
    Placement placement{candidate.ticket, vacancies.choose(candidate, standing.obstacle)};
    Line& line = lines_.at(key_of(candidate));
    if (!placement.devices.empty()) {
      if (line.lead != candidate.ticket) placement = fill_gap(line, survey, vacancies);
      line.served_at = ++placed_;
      remove(placement.ticket);
      return placement;
    }
    if (standing.obstacle.reason == QueueReason::order) {
      const Key& ahead = keys_.at(standing.obstacle.kept_for);
      lines_.at(ahead).has_held_up_others |= ahead.second != candidate.user;
    }
    if (line.lead == candidate.ticket) vacancies.keep_for(candidate, is_overdue(line));
  }
  return std::nullopt;
}

// The largest of the line that fits. Taking the first would use up the small ones early, and leave
// a sweep nothing to fill its later gaps with.
Placement PlacementQueue::fill_gap(const Line& line, const Survey& survey,
                                   const policy::Vacancies& vacancies) {
  Placement best;
  Bytes largest;
  Obstacle unused;
  for (const Candidate& candidate : line.candidates) {
    if (!best.devices.empty() && size_of(candidate, survey) <= largest) continue;
    std::vector<DeviceId> devices = vacancies.choose(candidate, unused);
    if (devices.empty()) continue;
    best = {candidate.ticket, std::move(devices)};
    largest = size_of(candidate, survey);
  }
  return best;
}

void PlacementQueue::find_leads(const policy::Vacancies& vacancies) {
  for (auto& [key, line] : lines_) {
    const auto first = std::ranges::find_if(
        line.candidates, [&](const Candidate& each) { return vacancies.is_in_prospect(each); });
    const auto lead = first != line.candidates.end() ? std::optional{first->ticket} : std::nullopt;
    if (std::exchange(line.lead, lead) == lead) continue;
    line.leads_since = placed_;
    line.has_held_up_others = false;
  }
}

// By priority. Within one, those that go first in any case, and then always the user who would hold
// least by then. Of two who hold the same, that is the one who was served longer ago.
void PlacementQueue::put_in_order(const Survey& survey, const policy::Vacancies& vacancies) {
  struct Next {
    int level;
    bool in_time;
    Bytes held;
    uint64_t waits_since;
    std::pair<TimePoint, Ticket> arrival;
    const Line* line;
    size_t index;

    auto operator<=>(const Next&) const = default;
  };
  std::priority_queue<Next, std::vector<Next>, std::greater<>> heads;
  const auto offer = [&](const Line& line, size_t index, Bytes held, uint64_t since) {
    if (index < line.candidates.size() && goes_first(line) &&
        line.candidates[index].ticket == line.lead) {
      held += size_of(line.candidates[index++], survey);
    }
    if (index == line.candidates.size()) return;
    const Candidate& candidate = line.candidates[index];
    heads.push({-candidate.priority, true, held, since, arrival_of(candidate), &line, index});
  };
  for (const auto& [key, line] : lines_) {
    offer(line, 0, vacancies.held_by(key.second), line.served_at);
    if (!goes_first(line)) continue;
    const auto lead = std::ranges::find(line.candidates, *line.lead, &Candidate::ticket);
    heads.push({key.first, false, 0_B, line.leads_since, arrival_of(*lead), &line,
                static_cast<size_t>(lead - line.candidates.begin())});
  }

  standings_.clear();
  while (!heads.empty()) {
    const Next next = heads.top();
    heads.pop();
    const Candidate& candidate = next.line->candidates[next.index];
    standings_.push_back({&candidate});
    if (!next.in_time) continue;
    offer(*next.line, next.index + 1, next.held + size_of(candidate, survey),
          placed_ + standings_.size());
  }
}

}  // namespace vrampool
