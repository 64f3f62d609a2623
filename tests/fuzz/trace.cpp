#include "cli/formats/trace.hpp"

#include "tests/fuzz/target.hpp"

using namespace vrampool;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto trace = parse_trace(fuzz::as_text(data, size));
  if (!trace) return 0;
  std::vector<std::optional<Bytes>> slots(trace->slots);
  Bytes live;
  Bytes peak;
  for (const TraceEvent& event : trace->events) {
    if (event.kind == TraceEvent::Kind::step) continue;
    fuzz::require(event.slot < slots.size() && event.stream < trace->streams, "indices fit");
    std::optional<Bytes>& slot = slots[event.slot];
    if (event.kind == TraceEvent::Kind::allocate) {
      fuzz::require(!slot && event.size <= max_size, "a new block is bounded, in a free slot");
      slot = event.size;
      peak = std::max(peak, live += event.size);
    } else {
      fuzz::require(slot == event.size, "a free is of a live block");
      slot.reset();
      live -= event.size;
    }
  }
  fuzz::require(peak == trace->peak_live, "the peak is that of the events");
  return 0;
}
