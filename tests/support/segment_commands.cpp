#include "tests/support/segment_commands.hpp"

#include <algorithm>
#include <cstring>
#include <vrampool/vrampool.hpp>

namespace vrampool::test {
namespace {

constexpr Bytes piece_size = 4_MiB;

vrampool_segment_info info_of(vrampool_segment* segment) {
  vrampool_segment_info info{.size = sizeof info};
  check(vrampool_segment_get_info(segment, &info));
  return info;
}

vrampool_segment* open(vrampool_client* client, const std::string& name, std::istream& words) {
  vrampool_segment_options* options = nullptr;
  check(vrampool_segment_options_create(&options));
  const std::shared_ptr<vrampool_segment_options> owned{options, vrampool_segment_options_destroy};
  for (std::string key, value; std::getline(words >> std::ws, key, '=') >> value;) {
    check(vrampool_segment_options_set(options, key.c_str(), value.c_str()));
  }
  vrampool_segment* segment = nullptr;
  check(vrampool_segment_open(client, name.c_str(), options, &segment));
  return segment;
}

void fill(vrampool_segment* segment, uint64_t bytes, uint64_t seed) {
  const vrampool_segment_info before = info_of(segment);
  check(before.address == nullptr ? vrampool_segment_allocate(segment, "uint8", &bytes, 1)
                                  : vrampool_segment_grow(segment, bytes));
  for (Bytes at{before.bytes}; at < Bytes{bytes}; at += piece_size) {
    const std::string piece = pattern(seed, std::min(piece_size, Bytes{bytes} - at), at);
    check(vrampool_segment_write(segment, at.count(), piece.data(), piece.size()));
  }
}

Result<std::string> compare(vrampool_segment* segment, uint64_t seed) {
  // What is mapped must stay good even when the daemon has lost the segment.
  const vrampool_status refreshed = vrampool_segment_refresh(segment);
  if (refreshed != VRAMPOOL_ERROR_NOT_FOUND) check(refreshed);
  const Bytes size{info_of(segment).bytes};
  for (Bytes at; at < size; at += piece_size) {
    std::string piece(std::min(piece_size, size - at).count(), '\0');
    check(vrampool_segment_read(segment, at.count(), piece.data(), piece.size()));
    if (piece != pattern(seed, Bytes{piece.size()}, at)) {
      return error(Status::driver, "The segment has wrong bytes in the {} from {}.", piece_size,
                   at);
    }
  }
  return std::to_string(size.count());
}

}  // namespace

std::string pattern(uint64_t seed, Bytes size, Bytes offset) {
  const uint64_t skipped = offset.count() % 8;
  std::string bytes((size + Bytes{skipped}).round_up(8_B).count(), '\0');
  for (uint64_t i = 0; i < bytes.size() / 8; ++i) {
    const uint64_t mixed = (offset.count() / 8 + i + (seed << 40) + 1) * 0x9e3779b97f4a7c15;
    const uint64_t word = mixed ^ mixed >> 32;
    std::memcpy(&bytes[i * 8], &word, sizeof word);
  }
  return bytes.substr(skipped, size.count());
}

Result<std::string> SegmentCommands::obey(vrampool_client* client, std::istream& words) try {
  std::string command;
  std::string name;
  words >> command >> name;
  vrampool_segment*& segment = segments_[name];
  if (command == "open") {
    segment = open(client, name, words);
    return std::string{info_of(segment).filling != 0 ? "filling" : "ready"};
  }
  if (std::string owner; command == "remove" && words >> owner) {
    check(vrampool_segment_remove_of(client, name.c_str(), owner.c_str()));
    return std::string{};
  }
  uint64_t first = 0;
  uint64_t second = 0;
  words >> first >> second;
  if (command == "check") return compare(segment, first);
  if (command == "address") {
    return std::to_string(reinterpret_cast<Address>(info_of(segment).address));
  }
  if (command == "fill") {
    fill(segment, first, second);
  } else if (command == "publish") {
    check(vrampool_segment_publish(segment, nullptr));
  } else if (command == "close") {
    vrampool_segment_close(std::exchange(segment, nullptr));
  } else if (command == "remove") {
    check(vrampool_segment_remove(client, name.c_str()));
  } else {
    return error(Status::invalid_argument, "There is no command 'segment {}'.", command);
  }
  return std::string{};
} catch (const Exception& failure) {
  return Error{static_cast<Status>(failure.status()), failure.what()};
}

}  // namespace vrampool::test
