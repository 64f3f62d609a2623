#include "daemon/named/waits.hpp"

#include "base/text.hpp"

namespace vrampool {

Waits::Waits(Scheduler& scheduler, Dispatcher& dispatcher, const Roster& roster, Catalog& catalog)
    : scheduler_(scheduler), roster_(roster), catalog_(catalog) {
  dispatcher.withdrawn.add([this](const Session& session, std::optional<RequestId> request) {
    waits_.remove_if([&](const Wait& wait) {
      if (!wait.reply.is_to(session, request)) return false;
      wait.reply.send(cancellation());
      catalog_.changed = true;
      return true;
    });
  });
}

void Waits::add(Wait wait) {
  wait.reply.set_reminder(TimePoint::min());
  wait.since = scheduler_.now();
  waits_.push_back(std::move(wait));
  catalog_.changed = true;
}

// In order of arrival, so the one that has waited longest takes over from a filler that has gone.
// Those that cannot create come last, and so find its successor and not a free name.
TimePoint Waits::serve(TimePoint now) {
  TimePoint due = TimePoint::max();
  waits_.sort([](const Wait& a, const Wait& b) { return a.creates && !b.creates; });
  for (auto wait = waits_.begin(); wait != waits_.end();) {
    const auto entry = catalog_.segments().find(wait->segment);
    if (entry == catalog_.segments().end() || now >= wait->deadline ||
        !wait->goes_on(entry->second)) {
      if (const Result<> handled = wait->retry(); !handled) wait->reply.send(handled.error());
      wait = waits_.erase(wait);
      continue;
    }
    if (now >= wait->reply.reminder_due()) wait->reply.remind(now, reason(entry->second));
    due = std::min({due, wait->deadline, wait->reply.reminder_due()});
    ++wait;
  }
  return due;
}

size_t Waits::count(const NamedSegment& segment) const {
  return std::ranges::count(waits_, segment.record.id, &Wait::segment);
}

std::string Waits::reason(const NamedSegment& segment) const {
  if (!segment.filler) return text("Segment {} is being made.", quote(segment.record.name));
  const Client& filler = roster_.client(segment.filler->first);
  return text("Segment {} is being filled by pid {}, of job {}.", quote(segment.record.name),
              filler.pid, quote(roster_.job(filler.job).name));
}

}  // namespace vrampool
