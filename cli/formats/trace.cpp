#include "cli/formats/trace.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <unordered_map>

#include "base/text.hpp"
#include "base/unique_fd.hpp"

namespace vrampool {
namespace {

using Kind = TraceEvent::Kind;

std::string_view take_word(std::string_view& rest) {
  rest = trim(rest);
  const std::string_view word = rest.substr(0, rest.find_first_of(" \t"));
  rest.remove_prefix(word.size());
  return word;
}

std::string_view take_line(std::string_view& rest) {
  const auto* end =
      std::find_if(rest.begin(), rest.end(), [](char c) { return c == '\n' || c == '\r'; });
  const std::string_view line{rest.begin(), end};
  rest.remove_prefix(line.size());
  rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
  return line;
}

Result<uint64_t> take_number(std::string_view& rest, std::string_view name) {
  const std::string_view word = take_word(rest);
  if (word.empty()) return error(Status::invalid_argument, "{} is missing", name);
  uint64_t value = 0;
  const auto [end, failure] = std::from_chars(word.begin(), word.end(), value);
  if (failure != std::errc{} || end != word.end()) {
    return error(Status::invalid_argument, "{} is {}, not a whole number from 0 to 2^64 - 1", name,
                 quote(word));
  }
  return value;
}

class Parser {
 public:
  Result<> add_line(std::string_view line, uint32_t number) {
    // Files that were joined with cat can have one in the middle.
    if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
    if (line.find('\0') != std::string_view::npos) {
      return error(Status::invalid_argument,
                   "there is a zero byte, so this is UTF-16, compressed or not text. Save it as "
                   "plain UTF-8.");
    }
    line = trim(line.substr(0, line.find('#')));
    if (line.empty()) return {};
    const auto fields = split(line);
    if (!fields) {
      return error(Status::invalid_argument,
                   "in {}, {}. A line is `a ID BYTES STREAM`, `f ID`, `s` or a # comment.",
                   quote(line), fields.error().message);
    }
    TraceEvent event{.kind = fields->kind, .line = number};
    if (event.kind == Kind::allocate) TRY(allocate(*fields, event));
    if (event.kind == Kind::free) TRY(free(fields->id, event));
    trace_.events.push_back(event);
    return {};
  }

  Trace finish() { return std::move(trace_); }

 private:
  struct Fields {
    Kind kind = Kind::step;
    uint64_t id = 0;
    Bytes size;
    uint64_t stream = 0;
  };

  static Result<Fields> split(std::string_view rest) {
    const std::string_view letter = take_word(rest);
    Fields fields;
    if (letter == "a" || letter == "A") {
      TRY_VALUE(id, take_number(rest, "ID"));
      TRY_VALUE(bytes, take_number(rest, "BYTES"));
      TRY_VALUE(stream, take_number(rest, "STREAM"));
      fields = {Kind::allocate, id, Bytes{bytes}, stream};
    } else if (letter == "f" || letter == "F") {
      TRY_VALUE(id, take_number(rest, "ID"));
      fields = {Kind::free, id};
    } else if (letter != "s" && letter != "S") {
      return error(Status::invalid_argument, "the first word is not an event");
    }
    if (!rest.empty()) return error(Status::invalid_argument, "{} is left over", quote(trim(rest)));
    return fields;
  }

  Result<> allocate(const Fields& fields, TraceEvent& event) {
    if (fields.size > max_size) {
      return error(Status::invalid_argument, "{} bytes is above the largest size, {}.",
                   fields.size.count(), max_size);
    }
    event.size = fields.size;
    event.stream = streams_.try_emplace(fields.stream, streams_.size()).first->second;
    trace_.streams = streams_.size();
    if (trace_.streams > max_trace_streams) {
      return error(Status::invalid_argument, "stream {} is one more than the {} a trace may have.",
                   fields.stream, max_trace_streams);
    }
    if (spare_slots_.empty()) spare_slots_.push_back(trace_.slots++);
    event.slot = spare_slots_.back();
    spare_slots_.pop_back();
    if (const auto [other, added] = live_.try_emplace(fields.id, event); !added) {
      return error(Status::invalid_argument,
                   "block {} is still live from line {}. Free it first, or use another id.",
                   fields.id, other->second.line);
    }
    live_bytes_ += event.size;
    trace_.peak_live = std::max(trace_.peak_live, live_bytes_);
    return {};
  }

  Result<> free(uint64_t id, TraceEvent& event) {
    const auto block = live_.extract(id);
    if (!block) {
      return error(Status::invalid_argument,
                   "block {} is not live: it was freed already, or never allocated.", id);
    }
    event.stream = block.mapped().stream;
    event.slot = block.mapped().slot;
    event.size = block.mapped().size;
    spare_slots_.push_back(event.slot);
    live_bytes_ -= event.size;
    return {};
  }

  Trace trace_;
  std::unordered_map<uint64_t, TraceEvent> live_;
  std::unordered_map<uint64_t, uint16_t> streams_{{0, 0}};
  std::vector<uint32_t> spare_slots_;
  Bytes live_bytes_;
};

Result<std::string> read_text(const std::string& path) {
  const std::string action = text("Cannot read the trace {}", quote(path));
  const UniqueFd fd{path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat file {};
  if (!fd || fstat(fd.get(), &file) != 0) return os_error(errno, action);
  std::string content;
  std::array<char, 64 * 1024> buffer{};
  while (Bytes{std::max<uint64_t>(file.st_size, content.size())} <= max_trace_size) {
    const ssize_t size = TEMP_FAILURE_RETRY(read(fd.get(), buffer.data(), buffer.size()));
    if (size < 0) return os_error(errno, action);
    const std::string_view piece{buffer.data(), static_cast<size_t>(size)};
    content += piece;
    // The parser stops at a zero byte, so the rest of a binary file is not needed.
    if (piece.empty() || piece.find('\0') != std::string_view::npos) return content;
  }
  return error(Status::invalid_argument, "{}: it is above the limit of {}. Record fewer steps.",
               action, max_trace_size);
}

}  // namespace

Result<Trace> parse_trace(std::string_view content) {
  Parser parser;
  for (uint32_t number = 1; !content.empty(); ++number) {
    if (const auto added = parser.add_line(take_line(content), number); !added) {
      return error(added.status(), "line {}: {}", number, added.error().message);
    }
  }
  return parser.finish();
}

Result<Trace> read_trace(const std::string& path) {
  TRY_VALUE(content, read_text(path));
  auto trace = parse_trace(content);
  if (!trace) return error(trace.status(), "{}, {}", quote(path), trace.error().message);
  if (trace->events.empty()) {
    return error(Status::invalid_argument,
                 "{} has no event. Record it again, from a program that allocates in the pool.",
                 quote(path));
  }
  return trace;
}

std::vector<size_t> step_peaks(const Trace& trace) {
  std::vector<size_t> peaks;
  bool has_peak = false;
  Bytes highest;
  Bytes live;
  size_t count = 0;
  for (const TraceEvent& event : trace.events) {
    ++count;
    if (event.kind == Kind::free) {
      live -= event.size;
      continue;
    }
    live += event.size;
    if (!has_peak) peaks.emplace_back();
    if (!has_peak || live > highest) {
      highest = live;
      peaks.back() = event.kind == Kind::step ? count - 1 : count;
    }
    has_peak = event.kind != Kind::step;
  }
  return peaks;
}

}  // namespace vrampool
