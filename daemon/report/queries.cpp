#include "daemon/report/queries.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "daemon/report/json.hpp"
#include "daemon/system/limits.hpp"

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
                 Reporter& reporter, const Failures& failures, Placements& placements,
                 Chronicle& chronicle)
    : roster_(roster),
      catalog_(catalog),
      reporter_(reporter),
      failures_(failures),
      placements_(placements),
      chronicle_(chronicle) {
  dispatcher.add(this, &Queries::tell_status, Cost::growing);
  dispatcher.add(this, &Queries::tell_failures, Cost::growing);
  dispatcher.add(this, &Queries::tell_history, Cost::growing);
  dispatcher.add(this, &Queries::list_segments, Cost::growing);
}

Viewer Queries::viewer_of(const Session& session) const {
  return {session.user.uid, roster_.is_administrator(session)};
}

Result<> Queries::tell_status(const Reply& reply, const wire::GetStatusT& /*question*/) {
  Snapshot snapshot = reporter_.snapshot();
  placements_.describe(snapshot);
  return send_json(reply, status_json(shown_to(viewer_of(reply.session()), std::move(snapshot))));
}

Result<> Queries::tell_failures(const Reply& reply, const wire::GetFailuresT& question) {
  const auto records = shown_to(viewer_of(reply.session()), failures_.records());
  return send_json(reply, failures_json(records, question.job));
}

Result<> Queries::tell_history(const Reply& reply, const wire::GetHistoryT& question) {
  const Viewer viewer = viewer_of(reply.session());
  if (reading_[viewer.uid] >= max_history_readers_per_user) {
    return error(Status::denied,
                 "This user is reading the history {} times at once. Wait for those.",
                 max_history_readers_per_user);
  }
  ++reading_[viewer.uid];
  const double within = static_cast<double>(question.within_ms) / 1000;
  chronicle_.read(
      {.job = question.job,
       .from = within > 0 ? unix_time() - within : 0,
       .last = std::min<size_t>(question.last, max_listed_jobs),
       .asker = viewer.uid,
       .most = roster_.largest_guarantee(reply.session().user)},
      [viewer](HistoryReport report) { return history_json(shown_to(viewer, std::move(report))); },
      [this, reply, uid = viewer.uid](const Result<std::string>& json) {
        if (--reading_[uid] == 0) reading_.erase(uid);
        const Result<> sent = json ? send_json(reply, *json) : json.error();
        if (!sent) reply.send(sent.error());
      });
  return {};
}

Result<> Queries::list_segments(const Reply& reply, const wire::ListNamedT& question) {
  TRY_VALUE(uid, catalog_.find_owner(reply.session(), question.owner));
  std::vector<SegmentSnapshot> segments = reporter_.segments();
  std::erase_if(segments, [&](const SegmentSnapshot& each) { return each.uid != uid; });
  return send_json(reply, status_json({.segments = std::move(segments)}));
}

}  // namespace vrampool
