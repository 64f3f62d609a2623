#include "daemon/report/privacy.hpp"

namespace vrampool {
namespace {

template <class Process>
void withhold(const Viewer& viewer, uid_t owner, Process& process) {
  if (viewer.is_administrator || viewer.uid == owner) return;
  process.command.clear();
  process.origin.clear();
}

}  // namespace

Snapshot shown_to(const Viewer& viewer, Snapshot snapshot) {
  for (JobSnapshot& job : snapshot.jobs) {
    for (ClientSnapshot& client : job.clients) withhold(viewer, job.uid, client);
  }
  for (QueuedSnapshot& queued : snapshot.queue) withhold(viewer, queued.uid, queued);
  return snapshot;
}

HistoryReport shown_to(const Viewer& viewer, HistoryReport report) {
  for (JobRecord& job : report.jobs) withhold(viewer, job.uid, job);
  return report;
}

std::deque<FailureRecord> shown_to(const Viewer& viewer, std::deque<FailureRecord> records) {
  for (FailureRecord& record : records) withhold(viewer, record.uid, record);
  return records;
}

}  // namespace vrampool
