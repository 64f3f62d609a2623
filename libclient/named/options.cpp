#include "libclient/named/options.hpp"

#include <grp.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "ipc/stats_page.hpp"

namespace vrampool {
namespace {

template <class Field, class Value>
Result<> assign(Field& field, Result<Value> parsed) {
  if (!parsed) return parsed.error();
  field = std::move(*parsed);
  return {};
}

Result<bool> parse_choice(std::string_view input, std::string_view no, std::string_view yes) {
  const std::string word = lowercase(input);
  if (word == no || word == yes) return word == yes;
  return error(Status::invalid_argument, "{} is neither {} nor {}.", quote(input), no, yes);
}

Result<std::optional<Duration>> parse_lasting(std::string_view input) {
  TRY_VALUE(duration, parse_time_limit(input));
  return duration == forever ? std::nullopt : std::optional{duration};
}

Result<int> parse_device(std::string_view input) {
  TRY_VALUE(ordinal, parse_integer(input, 0, max_devices - 1));
  return static_cast<int>(ordinal);
}

Result<std::vector<int>> parse_devices(std::string_view input) {
  std::vector<int> devices;
  for (size_t first = 0, end = 0; first <= input.size(); first = end + 1) {
    end = std::min(input.find(',', first), input.size());
    const auto device = parse_device(input.substr(first, end - first));
    if (!device || std::ranges::count(devices, *device) != 0) {
      return error(Status::invalid_argument,
                   "{} is not a list of different CUDA ordinals. Write it like 0,1,2 or all.",
                   quote(input));
    }
    devices.push_back(*device);
  }
  return devices;
}

Result<mode_t> parse_mode(std::string_view input) {
  const std::string_view digits = input.substr(lowercase(input).starts_with("0o") ? 2 : 0);
  mode_t mode = 0;
  const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), mode, 8);
  if (failure == std::errc{} && end == digits.end() && mode <= ACCESSPERMS) return mode;
  return error(Status::invalid_argument, "{} is not an octal mode. Write it like 600 or 644.",
               quote(input));
}

Result<gid_t> parse_group(std::string_view input) {
  if (const auto id = parse_integer(input, 0, UINT32_MAX - 1)) return static_cast<gid_t>(*id);
  // It holds the names of all the members.
  std::vector<char> buffer((1_MiB).count());
  group entry{};
  group* found = nullptr;
  getgrnam_r(std::string{input}.c_str(), &entry, buffer.data(), buffer.size(), &found);
  if (found != nullptr) return found->gr_gid;
  return error(Status::invalid_argument, "There is no group {}. `id` lists yours.", quote(input));
}

Result<> parse(SegmentOptions& options, const std::string& key, std::string_view value) {
  if (key == "owner") {
    TRY(check_name("user", value));
    options.owner = value;
    return {};
  }
  if (key == "create") return assign(options.create, parse_choice(value, "false", "true"));
  if (key == "device") return assign(options.device, parse_device(value));
  if (key == "access") return assign(options.write, parse_choice(value, "read", "write"));
  if (key == "wait") return assign(options.wait, parse_lasting(value));
  if (key == "dtype") return assign(options.dtype, parse_dtype(value));
  if (key == "shape") return assign(options.shape, parse_shape(value));
  if (key == "devices") {
    const bool all = lowercase(value) == "all";
    TRY(assign(options.devices, all ? std::vector<int>{} : parse_devices(value)));
    options.all_devices = all;
    return {};
  }
  if (key == "placement") {
    return assign(options.replicated, parse_choice(value, "striped", "replicated"));
  }
  if (key == "host_after") {
    TRY(check_unit(value));
    return assign(options.host_after, parse_size(value));
  }
  if (key == "max_size") return assign(options.most, parse_size(value));
  if (key == "keep") return assign(options.keep, parse_lasting(value));
  if (key == "reloadable") return assign(options.reloadable, parse_choice(value, "false", "true"));
  if (key == "mode") return assign(options.mode, parse_mode(value));
  if (key == "group") return assign(options.group, parse_group(value));
  return error(
      Status::invalid_argument,
      "There is no such option. They are owner, create, device, access, wait, dtype, "
      "shape, devices, placement, host_after, max_size, keep, reloadable, mode and group.");
}

}  // namespace

Result<> SegmentOptions::set(std::string_view key, std::string_view value) {
  const auto parsed = parse(*this, lowercase(trim(key)), trim(value));
  if (parsed) return {};
  return error(parsed.status(), "Segment option {}: {}", quote(key), parsed.error().message);
}

}  // namespace vrampool
