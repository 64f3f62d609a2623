#include "base/quantity.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <initializer_list>

#include "base/text.hpp"

namespace vrampool {
namespace {

struct Quantity {
  double value;
  std::string unit;
};

constexpr size_t max_quantity_bytes = 64;
constexpr std::string_view number_characters = "0123456789.";

// Trimmed and in lower case. Text that is copied from a page has a no-break space before its unit.
std::string plain(std::string_view input) {
  std::string result = lowercase(input);
  for (const std::string_view space : {"\u00a0", "\u202f"}) {
    for (size_t at = 0; (at = result.find(space, at)) != std::string::npos;) {
      result.replace(at, space.size(), " ");
    }
  }
  return std::string{trim(result)};
}

// Takes the number that `rest` begins with.
std::optional<double> take_number(std::string_view& rest) {
  const size_t digits = std::min(rest.find_first_not_of(number_characters), rest.size());
  double value = 0;
  const auto [end, failure] = std::from_chars(rest.data(), rest.data() + digits, value);
  if (failure != std::errc{} || end != rest.data() + digits) return std::nullopt;
  rest.remove_prefix(digits);
  return value;
}

std::optional<Quantity> split_quantity(std::string_view input) {
  if (trim(input).size() > max_quantity_bytes) return std::nullopt;
  const std::string words = plain(input);
  std::string_view rest = words;
  const auto value = take_number(rest);
  if (!value) return std::nullopt;
  return Quantity{*value, std::string{trim(rest)}};
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::optional<double> bytes_per(std::string_view unit) {
  if (is_one_of(unit, {"", "b", "byte", "bytes"})) return 1;
  const size_t power = std::string_view{"kmgt"}.find(unit.front());
  if (power == std::string_view::npos || !is_one_of(unit.substr(1), {"", "b", "i", "ib"})) {
    return std::nullopt;
  }
  return std::ldexp(1024, 10 * static_cast<int>(power));
}

std::optional<double> seconds_per(std::string_view unit) {
  if (unit == "us") return 1e-6;
  if (unit == "ms") return 1e-3;
  if (is_one_of(unit, {"s", "sec", "secs", "second", "seconds"})) return 1;
  if (is_one_of(unit, {"m", "min", "mins", "minute", "minutes"})) return 60;
  if (is_one_of(unit, {"h", "hr", "hrs", "hour", "hours"})) return 3600;
  if (is_one_of(unit, {"d", "day", "days"})) return 86400;
  if (is_one_of(unit, {"w", "week", "weeks"})) return 7 * 86400;
  return std::nullopt;
}

Error unreadable(std::string_view input, std::string_view what, std::string_view examples) {
  const bool comma = input.find(',') != std::string_view::npos;
  return error(Status::invalid_argument, "{} is not {}{}. Write it like {}.", quote(input), what,
               comma ? ": a comma could mark decimals or thousands" : "", examples);
}

Error not_a_duration(std::string_view input) {
  return unreadable(input, "a duration", "250ms, 30s, 5min, 1h30m or 01:30:00");
}

// Slurm's H:M:S, D-H, D-H:M and D-H:M:S.
Result<double> clock_seconds(std::string_view input, std::string_view rest) {
  constexpr std::array<double, 4> units{86400, 3600, 60, 1};
  const bool has_days = rest.find('-') != std::string_view::npos;
  double seconds = 0;
  size_t field = has_days ? 0 : 1;
  for (;; ++field) {
    const bool is_last = field + 1 == units.size();
    const auto value = take_number(rest);
    if (!value || (!is_last && *value != std::floor(*value))) return not_a_duration(input);
    seconds += *value * units.at(field);
    if (rest.empty()) break;
    if (is_last || rest.front() != (field == 0 ? '-' : ':')) return not_a_duration(input);
    rest.remove_prefix(1);
  }
  if (has_days || field + 1 == units.size()) return seconds;
  return error(Status::invalid_argument,
               "{0} could be hours and minutes, or minutes and seconds as in Slurm. Write {1}:00 "
               "for the first, or 0:{1} for the second.",
               quote(input), trim(input));
}

// Terms with falling units, as in "1h30m". The last may be a clock's, as in Python's
// "1 day, 2:00:00".
Result<double> seconds_in(std::string_view input) {
  if (trim(input).size() > max_quantity_bytes) return not_a_duration(input);
  const std::string words = plain(input);
  if (words.empty()) return not_a_duration(input);
  double seconds = 0;
  std::optional<double> last_unit;
  for (std::string_view rest = words; !rest.empty(); rest = trim(rest)) {
    if (last_unit && rest.starts_with(", ")) rest = trim(rest.substr(1));
    const std::string_view term = rest;
    const auto value = take_number(rest);
    if (!value) return not_a_duration(input);
    if (rest.starts_with(':') || rest.starts_with('-')) {
      if (!last_unit) return clock_seconds(input, term);
      const auto clock = clock_seconds(input, term);
      if (!clock || *clock >= *last_unit) return not_a_duration(input);
      return seconds + *clock;
    }
    if (rest.empty() && !last_unit) return *value;
    if (rest.empty()) {
      return error(Status::invalid_argument,
                   "{} ends in a number with no unit. Give each its own, as in 1h30m.",
                   quote(input));
    }
    const size_t letters = std::min(rest.find_first_of("0123456789,"), rest.size());
    const auto unit = seconds_per(trim(rest.substr(0, letters)));
    if (!unit || (last_unit && *unit >= *last_unit)) return not_a_duration(input);
    rest.remove_prefix(letters);
    seconds += *value * *unit;
    last_unit = unit;
  }
  return seconds;
}

}  // namespace

Result<Bytes> parse_size(std::string_view input) {
  const auto quantity = split_quantity(input);
  const auto unit = quantity ? bytes_per(quantity->unit) : std::nullopt;
  if (!unit) return unreadable(input, "a size", "512m, 8g or 1.5 GiB");
  const double bytes = quantity->value * *unit;
  if (*unit == 1 && bytes != std::floor(bytes)) {
    return unreadable(input, "a whole number of bytes", "512m, 8g or 1.5 GiB");
  }
  if (bytes > static_cast<double>(max_size.count())) {
    return error(Status::invalid_argument, "{} is above the largest size, {}.", quote(input),
                 max_size);
  }
  return Bytes{static_cast<uint64_t>(bytes)};
}

Result<Amount> parse_amount(std::string_view input) {
  if (const auto quantity = split_quantity(input); quantity && quantity->unit == "%") {
    if (quantity->value > 100) {
      return error(Status::invalid_argument, "{} is more than the whole. Give at most 100%.",
                   quote(input));
    }
    return Amount{.share = quantity->value / 100};
  }
  TRY_VALUE(bytes, parse_size(input));
  return Amount{.bytes = bytes};
}

Result<> check_unit(std::string_view input) {
  const auto quantity = split_quantity(input);
  if (!quantity || !quantity->unit.empty()) return {};
  const double value = quantity->value;
  if (value == 0 || value >= static_cast<double>((1_MiB).count())) return {};
  const std::string_view number = trim(input);
  return error(
      Status::invalid_argument,
      "{} has no unit, so it would be {} bytes, which is too little to be meant. Write {}.",
      quote(input), number,
      value < 1      ? text("{}g for GiB, or {:g}% for a share", number, value * 100)
      : value < 1024 ? text("{0}g for GiB, or {0}m for MiB", number)
                     : text("{}m for MiB", number));
}

Result<Duration> parse_duration(std::string_view input) {
  TRY_VALUE(count, seconds_in(input));
  const std::chrono::duration<double> seconds{count};
  if (seconds > 24h * 365) {
    return error(Status::invalid_argument, "{} is above the longest duration, 365 days.",
                 quote(input));
  }
  return std::chrono::round<Duration>(seconds);
}

Result<Duration> parse_time_limit(std::string_view input) {
  // Slurm's words, and Python's and TOML's. "never" and "none" could as well mean no wait at all.
  if (is_one_of(lowercase(trim(input)), {"forever", "unlimited", "infinite", "infinity", "inf"})) {
    return forever;
  }
  auto duration = parse_duration(input);
  if (duration) return duration;
  return error(duration.status(), "{} For no end, write forever.", duration.error().message);
}

Result<int64_t> parse_integer(std::string_view input, int64_t least, int64_t most) {
  std::string_view digits = trim(input);
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  int64_t value = 0;
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (failure != std::errc{} || end != digits.data() + digits.size() || value < least ||
      value > most) {
    return error(Status::invalid_argument, "{} is not a whole number from {} to {}.", quote(input),
                 least, most);
  }
  return value;
}

}  // namespace vrampool
