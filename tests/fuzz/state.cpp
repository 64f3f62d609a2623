// The files of the state folder.
#include <boost/crc.hpp>

#include "daemon/named/state_file.hpp"
#include "daemon/report/json.hpp"
#include "ipc/message.hpp"
#include "tests/fuzz/target.hpp"

using namespace vrampool;

namespace {

Result<wire::NamedStateT> decode_segments(std::string_view file) {
  const std::vector<uint8_t> bytes(file.begin(), file.end());
  return decode_named_state(bytes);
}

// The input gets its checksum, which a fuzzer could not guess.
void fuzz_segments(std::string_view body) {
  boost::crc_32_type crc;
  crc.process_bytes(body.data(), body.size());
  const auto state = decode_segments(std::string{body} + text("{:08x}", crc.checksum()));
  if (!state) return;
  std::vector<const SegmentRecord*> segments;
  segments.reserve(state->segments.size());
  for (const auto& segment : state->segments) segments.push_back(segment.get());
  const auto again = decode_segments(encode_named_state(state->boot_id, segments));
  fuzz::require(again && again->segments.size() == segments.size(),
                "segments survive a round trip");
}

}  // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz_segments(fuzz::as_text(data, size));
  if (const auto lease = decode_lease({data, size})) {
    const std::vector<uint8_t> bytes = encode(*lease);
    const auto again = decode_lease(bytes);
    fuzz::require(again && encode(*again) == bytes, "a lease survives a round trip");
  }
  if (const auto failure = parse_failure_line(fuzz::as_text(data, size))) {
    const std::string line = failure_line(*failure);
    fuzz::require(line.find('\n') == line.size() - 1, "a failure is one line");
    const auto again = parse_failure_line(line);
    fuzz::require(again && failure_line(*again) == line, "a failure survives a round trip");
  }
  return 0;
}
