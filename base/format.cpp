#include "base/format.hpp"

#include <fmt/format.h>

#include <array>

namespace vrampool {

std::string detail::vformat(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string to_text(Bytes size) {
  if (size < 1_KiB) return fmt::format("{} B", size.count());
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(size.count()) / 1024;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, unit < 2 ? 1 : 2, units.at(unit));
}

std::string to_text(Duration duration) {
  if (duration >= forever) return "forever";
  const double seconds = to_seconds(duration);
  if (seconds > 0 && seconds < 0.9995) return fmt::format("{:.3g} ms", seconds * 1000);
  if (seconds < 120) return fmt::format("{:.3g} s", seconds);
  if (seconds < 7200) return fmt::format("{:.3g} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace vrampool
