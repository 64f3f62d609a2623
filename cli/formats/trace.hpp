// Allocation traces. docs/cli.md has the format.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace vrampool {

constexpr Bytes max_trace_size = 1_GiB;
constexpr size_t max_trace_streams = 1024;

struct TraceEvent {
  enum class Kind : uint8_t { allocate, free, step };

  Kind kind = Kind::step;
  // The file's streams, numbered as they appear. 0 stays 0, the default stream.
  uint16_t stream = 0;
  // In place of the file's id: below Trace::slots, and unique among the live blocks.
  uint32_t slot = 0;
  uint32_t line = 0;
  Bytes size;  // of the block, for a free too
};

// Every free is of a live block. Blocks may be left live at the end.
struct Trace {
  std::vector<TraceEvent> events;
  uint32_t slots = 0;
  size_t streams = 1;
  Bytes peak_live;
};

// An error begins "line N: ".
Result<Trace> parse_trace(std::string_view content);
// "-" is standard input.
Result<Trace> read_trace(const std::string& path);

// For each step, the number of events up to its most live bytes. Allocations after the last mark
// are a step too.
std::vector<size_t> step_peaks(const Trace& trace);

}  // namespace vrampool
