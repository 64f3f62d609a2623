#include "daemon/system/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>

#include "base/text.hpp"
#include "base/time.hpp"
#include "daemon/system/limits.hpp"

namespace vrampool {
namespace {

// The variable is inherited by whatever a service starts, so it must name this very stream.
bool stderr_is_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat file {};
  return stream != nullptr && fstat(STDERR_FILENO, &file) == 0 &&
         stream == text("{}:{}", file.st_dev, file.st_ino);
}

void write_line(Severity severity, std::string_view message) {
  static const bool journal = stderr_is_journal();
  static spdlog::logger logger = [] {
    spdlog::logger made{"vrampoold", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
    made.set_pattern(journal ? "%v" : "%Y-%m-%d %T.%e %n %l: %v");
    return made;
  }();
  constexpr std::array levels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  constexpr std::array priorities{"<6>", "<4>", "<3>"};
  const auto index = static_cast<size_t>(severity);
  logger.log(levels[index], (journal ? priorities[index] : "") + printable(message, 2000));
}

struct Quota {
  TimePoint renews_at;
  size_t left = 0;
  size_t dropped = 0;
};

}  // namespace

// Any client can cause a line with each message, and must not be able to fill the disk.
void log_line(Severity severity, std::string_view message) {
  static std::mutex mutex;
  static std::array<Quota, 3> quotas;
  const std::lock_guard lock{mutex};
  Quota& quota = quotas[static_cast<size_t>(severity)];
  if (const TimePoint now = Clock::now(); now >= quota.renews_at) {
    if (quota.dropped != 0) {
      write_line(severity, text("{} lines were left out, past {} in one second.", quota.dropped,
                                max_log_lines_per_second));
    }
    quota = {.renews_at = now + 1s, .left = max_log_lines_per_second};
  }
  if (quota.left == 0) {
    ++quota.dropped;
    return;
  }
  --quota.left;
  write_line(severity, message);
}

}  // namespace vrampool
