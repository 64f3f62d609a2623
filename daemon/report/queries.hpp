// `vrampool status`, `why`, `history` and `segment ls`.
#pragma once

#include "daemon/queue/placements.hpp"
#include "daemon/report/failures.hpp"
#include "daemon/report/privacy.hpp"

namespace vrampool {

class Queries {
 public:
  Queries(Dispatcher& dispatcher, const Roster& roster, const Catalog& catalog, Reporter& reporter,
          const Failures& failures, Placements& placements, Chronicle& chronicle);

 private:
  Result<> tell_status(const Reply& reply, const wire::GetStatusT& question);
  Result<> tell_failures(const Reply& reply, const wire::GetFailuresT& question);
  Result<> tell_history(const Reply& reply, const wire::GetHistoryT& question);
  Result<> list_segments(const Reply& reply, const wire::ListNamedT& question);
  Viewer viewer_of(const Session& session) const;

  const Roster& roster_;
  const Catalog& catalog_;
  Reporter& reporter_;
  const Failures& failures_;
  Placements& placements_;
  Chronicle& chronicle_;
  // By user: the questions for the history that have no answer yet.
  std::map<uid_t, size_t> reading_;
};

}  // namespace vrampool
