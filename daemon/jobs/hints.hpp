// What clients' stats pages and the kernel say of them. The arbiter goes by it to choose whom to
// ask for idle chunks and who is at work, and never for the ledger.
#pragma once

#include "daemon/jobs/roster.hpp"

namespace vrampool {

class Hints {
 public:
  Hints(Scheduler& scheduler, Arbiter& arbiter, Roster& roster)
      : scheduler_(scheduler), arbiter_(arbiter), ledger_(arbiter.ledger()), roster_(roster) {}

  // Of those that hold memory there, or are about to.
  void read(DeviceId device);

 private:
  void read(Client& client, DeviceId device, TimePoint now);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
};

}  // namespace vrampool
