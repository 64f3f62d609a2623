// The daemon's log: stderr, with priorities where that is the journal.
#pragma once

#include "base/error.hpp"

namespace vrampool {

enum class Severity : uint8_t { info, warning, error };

// One entry is one line, whatever the message holds.
void log_line(Severity severity, std::string_view message);

template <class... Args>
void log_info(Pattern<Args...> pattern, const Args&... arguments) {
  log_line(Severity::info, text<Args...>(pattern, arguments...));
}

template <class... Args>
void log_warning(Pattern<Args...> pattern, const Args&... arguments) {
  log_line(Severity::warning, text<Args...>(pattern, arguments...));
}

}  // namespace vrampool
