#include "ipc/successor.hpp"

#include "ipc/socket.hpp"

namespace vrampool {

bool SuccessorSearch::goes_on_after(const Error& failure, TimePoint now) {
  if (deadline_) return failure.status == Status::no_daemon && now < *deadline_;
  if (was_cut_off(failure)) deadline_ = now + patience_;
  return deadline_.has_value();
}

}  // namespace vrampool
