// Sizes, durations and numbers as people type them.
#pragma once

#include <string_view>

#include "base/result.hpp"

namespace vrampool {

// A size, or a share of a whole that is known only later.
struct Amount {
  Bytes bytes;
  double share = 0;

  Bytes of(Bytes whole) const {
    return bytes + Bytes{static_cast<uint64_t>(share * static_cast<double>(whole.count()))};
  }
  explicit operator bool() const { return bytes || share > 0; }
  bool operator==(const Amount&) const = default;
};

// "8g", "8 GiB", "1.5G", "4096". Every unit is binary, as in nvidia-smi: "8GB" is 8 GiB.
Result<Bytes> parse_size(std::string_view input);
// A size, or "50%".
Result<Amount> parse_amount(std::string_view input);
// For a size of GPU memory that a person typed: refuses a bare number above 0 and below 1 MiB.
// Less than a chunk is of no use, and no GPU has that many MiB, so it can only lack its unit.
Result<> check_unit(std::string_view input);

// "250ms", "30 s", "1h30m", or Slurm's "01:30:00" and "2-12:00:00". A bare number is seconds. At
// most a year.
Result<Duration> parse_duration(std::string_view input);
// A duration, or "forever".
Result<Duration> parse_time_limit(std::string_view input);

Result<int64_t> parse_integer(std::string_view input, int64_t least, int64_t most);

}  // namespace vrampool
