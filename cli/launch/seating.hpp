// The GPUs of a `run`: those that it sees and, with --gpus, those that the daemon gives it.
#pragma once

#include "cli/launch/visible_gpus.hpp"
#include "ipc/message.hpp"

namespace vrampool::cli {

class Seating {
 public:
  explicit Seating(size_t gpus) : gpus_(gpus) {}

  bool is_wanted() const { return gpus_ != 0; }
  void on_welcome(BackendKind kind, int64_t clock);
  // `join` describes the job.
  Result<wire::PlaceT> ask(wire::JoinT join);
  // False if this process cannot see them all. It must then ask again.
  Result<bool> take(const wire::PlacedT& placed);
  // Adds the devices. A guarantee is kept on those that are declared.
  Result<> declare(wire::JoinT& join, bool has_guarantee);
  // For the command, or empty if it is to see what this process does.
  const std::string& mask() const { return mask_; }

 private:
  Result<> look();

  const size_t gpus_;
  BackendKind kind_{};
  int64_t since_ = 0;
  std::optional<Gpus> seen_;
  std::vector<std::pair<std::string, Bytes>> seats_;
  std::string mask_;
};

}  // namespace vrampool::cli
