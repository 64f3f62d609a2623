#include "daemon/named/state_file.hpp"

#include <boost/crc.hpp>
#include <fstream>
#include <set>

#include "base/text.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/state_folder.hpp"
#include "ipc/alignment.hpp"

namespace vrampool {
namespace {

constexpr uint32_t state_version = 1;
constexpr const char* identifier = "VRN1";
// Several times what the most segments and chunks take.
constexpr Bytes max_state_size = 16_MiB;

// A flipped bit in a chunk's offset would leave a well-formed file, and readers with wrong bytes.
std::string checksum(std::span<const uint8_t> bytes) {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return text("{:08x}", crc.checksum());
}
constexpr size_t checksum_bytes = 8;

}  // namespace

std::string encode_named_state(const std::string& boot_id,
                               const std::vector<const SegmentRecord*>& segments) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<wire::NamedSegment>> packed;
  packed.reserve(segments.size());
  for (const SegmentRecord* each : segments) {
    packed.push_back(wire::NamedSegment::Pack(builder, each));
  }
  builder.Finish(wire::CreateNamedStateDirect(builder, state_version, boot_id.c_str(), &packed),
                 identifier);
  const std::span<const uint8_t> bytes{builder.GetBufferPointer(), builder.GetSize()};
  return std::string{bytes.begin(), bytes.end()} + checksum(bytes);
}

Result<wire::NamedStateT> decode_named_state(std::span<const uint8_t> bytes) {
  const auto body = bytes.first(bytes.size() - std::min(bytes.size(), checksum_bytes));
  if (!std::ranges::equal(bytes.subspan(body.size()), checksum(body))) {
    return error(Status::protocol, "its {} bytes do not match their checksum", bytes.size());
  }
  flatbuffers::Verifier verifier{body.data(), body.size(), /*max_depth=*/8,
                                 /*max_tables=*/1 + max_named_segments};
  if (!verifier.VerifyBuffer<wire::NamedState>(identifier) ||
      !is_aligned<wire::NamedState>(body.data())) {
    return error(Status::protocol, "its {} bytes are not a list of segments", bytes.size());
  }
  wire::NamedStateT state;
  flatbuffers::GetRoot<wire::NamedState>(body.data())->UnPackTo(&state);
  if (state.version > state_version) {
    return error(Status::unsupported, "it is of version {}, and this daemon reads up to {}",
                 state.version, state_version);
  }
  std::set<uint64_t> ids;
  std::set<std::pair<uid_t, std::string>> names;
  for (const auto& segment : state.segments) {
    if (!is_sound(*segment) || !ids.insert(segment->id).second ||
        (!segment->removed && !names.emplace(segment->uid, segment->name).second)) {
      return error(Status::protocol, "its record of {} makes no sense", quote(segment->name));
    }
  }
  return state;
}

Result<> save_segments(const std::filesystem::path& path,
                       const std::vector<const SegmentRecord*>& segments) {
  return replace_file(path, encode_named_state(this_boot(), segments));
}

Result<SegmentRecords> load_segments(const std::filesystem::path& path) {
  std::error_code failure;
  const Bytes size{std::filesystem::file_size(path, failure)};
  if (failure == std::errc::no_such_file_or_directory) return SegmentRecords{};
  if (failure) return os_error(failure.value(), "it cannot be read");
  if (size > max_state_size) return error(Status::protocol, "at {}, it is too large", size);
  std::ifstream file{path, std::ios::binary};
  if (!file) return os_error(errno, "it cannot be read");
  const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>{file}, {});
  TRY_VALUE(state, decode_named_state(bytes));
  if (state.boot_id != this_boot()) state.segments.clear();
  return std::move(state.segments);
}

}  // namespace vrampool
