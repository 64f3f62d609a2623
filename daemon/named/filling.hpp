// What a filler asks for: a segment's layout, its chunks, and its publication.
#pragma once

#include "daemon/jobs/explainer.hpp"
#include "daemon/named/attachments.hpp"
#include "daemon/named/quotas.hpp"
#include "daemon/named/waits.hpp"

namespace vrampool {

class Filling {
 public:
  // Segments get their addresses in `window`.
  Filling(Dispatcher& dispatcher, const Ledger& ledger, Roster& roster, Chunks& chunks,
          Grants& grants, Catalog& catalog, Quotas& quotas, Attachments& attachments, Waits& waits,
          Explainer& explainer, RawReservation window);

 private:
  Result<> lay_out(const Reply& reply, const wire::LayOutNamedT& layout);
  Result<> grow(const Reply& reply, const wire::GrowNamedT& grow);
  Result<> check_growth(const Session& session, const Attached& attached,
                        const wire::GrowNamedT& grow) const;
  NamedChunks plan_growth(const NamedSegment& segment, Bytes bytes) const;
  // `new_filler`: the attachment became the filler by this request.
  void end_growth(const Reply& reply, NamedSegment& segment, bool new_filler,
                  const Outcome& outcome);
  Result<> record_chunks(NamedSegment& segment, const NamedChunks& chunks);
  Error explain(const Session& session, const NamedSegment& segment, const Outcome& outcome);
  Result<> publish(const Reply& reply, const wire::PublishNamedT& publish);

  const Ledger& ledger_;
  Roster& roster_;
  const DeviceList& devices_;
  Chunks& chunks_;
  Grants& grants_;
  Catalog& catalog_;
  Quotas& quotas_;
  Attachments& attachments_;
  Waits& waits_;
  Explainer& explainer_;
  const RawReservation window_;
};

}  // namespace vrampool
