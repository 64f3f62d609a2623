#include "daemon/report/queries.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "daemon/report/json.hpp"

namespace vrampool {
namespace {

// A document can be larger than a message, so it travels as a file.
Result<> send_json(const Reply& reply, const std::string& json) {
  UniqueFd file{memfd_create("vrampool-json", MFD_CLOEXEC)};
  if (!file || pwrite(file.get(), json.data(), json.size(), 0) != std::ssize(json)) {
    return os_error(errno, "The daemon cannot write its answer");
  }
  Message done{wire::DoneT{}};
  done.fds.push_back(std::move(file));
  reply.send(std::move(done));
  return {};
}

}  // namespace

Queries::Queries(Dispatcher& dispatcher, const Roster& roster, const Catalog& catalog,
                 Reporter& reporter, const Failures& failures)
    : roster_(roster), catalog_(catalog), reporter_(reporter), failures_(failures) {
  dispatcher.add(this, &Queries::tell_status, Cost::growing);
  dispatcher.add(this, &Queries::tell_failures, Cost::growing);
  dispatcher.add(this, &Queries::list_segments, Cost::growing);
}

Viewer Queries::viewer_of(const Session& session) const {
  return {session.user.uid, roster_.is_administrator(session)};
}

Result<> Queries::tell_status(const Reply& reply, const wire::GetStatusT& /*question*/) {
  return send_json(reply, status_json(shown_to(viewer_of(reply.session()), reporter_.snapshot())));
}

Result<> Queries::tell_failures(const Reply& reply, const wire::GetFailuresT& question) {
  const auto records = shown_to(viewer_of(reply.session()), failures_.records());
  return send_json(reply, failures_json(records, question.job));
}

Result<> Queries::list_segments(const Reply& reply, const wire::ListNamedT& question) {
  TRY_VALUE(uid, catalog_.find_owner(reply.session(), question.owner));
  std::vector<SegmentSnapshot> segments = reporter_.segments();
  std::erase_if(segments, [&](const SegmentSnapshot& each) { return each.uid != uid; });
  return send_json(reply, status_json({.segments = std::move(segments)}));
}

}  // namespace vrampool
