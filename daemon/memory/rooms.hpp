// Tells a client how much memory is free for it, with all that it has done so far counted.
#pragma once

#include "daemon/jobs/hints.hpp"
#include "daemon/memory/devices.hpp"
#include "daemon/transport/dispatcher.hpp"

namespace vrampool {

class Rooms {
 public:
  Rooms(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
        Hints& hints, Devices& devices);

 private:
  Result<> on_question(const Reply& reply, const wire::GetRoomT& question);
  void answer(const Reply& reply, ClientId client, DeviceId device);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  Roster& roster_;
  Hints& hints_;
  Devices& devices_;
};

}  // namespace vrampool
