#include "daemon/report/privacy.hpp"

#include "base/text.hpp"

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
  return snapshot;
}

std::deque<FailureRecord> shown_to(const Viewer& viewer, std::deque<FailureRecord> records) {
  for (FailureRecord& record : records) withhold(viewer, record.uid, record);
  return records;
}

std::string public_name_of(const std::string& program) {
  const bool is_word = !program.empty() && program.find_first_of(" \t\n=") == std::string::npos;
  return is_word ? printable(program, 64) : "job";
}

}  // namespace vrampool
