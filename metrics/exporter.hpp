// Serves /metrics in Prometheus's text format, on a thread of its own.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/result.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

class Exporter {
 public:
  // Called for each scrape, on the HTTP thread. It gives nothing if the daemon is stuck or
  // stopping.
  using Source = std::function<std::optional<Snapshot>()>;

  // One more closes the oldest.
  static constexpr size_t max_connections = 64;

  // `address` is HOST:PORT, with an IPv6 address in brackets. Port 0 takes a free one.
  static Result<std::unique_ptr<Exporter>> listen(const std::string& address, Source source);
  // Closes every connection.
  virtual ~Exporter() = default;

  // HOST:PORT, with the port that was taken.
  virtual std::string address() const = 0;
};

}  // namespace vrampool
