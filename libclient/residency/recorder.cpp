#include "libclient/residency/recorder.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdio>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vrampool {

std::unique_ptr<Recorder> Recorder::from_environment() {
  const char* path = std::getenv("VRAMPOOL_RECORD");
  return path != nullptr && *path != '\0' ? std::make_unique<Recorder>(path) : nullptr;
}

void Recorder::allocated(int device, Address block, Bytes size, void* stream) {
  const Lock lock{mutex_};
  Trace& trace = trace_of(device);
  const size_t stream_number =
      trace.streams.try_emplace(stream, trace.streams.size()).first->second;
  live_[block] = {&trace, trace.blocks};
  write(trace, text("a {} {} {}\n", trace.blocks++, size.count(), stream_number));
}

void Recorder::freeing(Address block) {
  const Lock lock{mutex_};
  if (const auto entry = live_.extract(block)) {
    write(*entry.mapped().first, text("f {}\n", entry.mapped().second));
  }
}

void Recorder::stepped() {
  const Lock lock{mutex_};
  for (auto& [device, trace] : traces_) write(trace, "s\n");
}

Recorder::Trace& Recorder::trace_of(int device) {
  const auto [entry, added] = traces_.try_emplace(device);
  Trace& trace = entry->second;
  if (!added) return trace;

  constexpr int flags = O_WRONLY | O_CREAT | O_CLOEXEC;
  trace.file.reset(open(path_.c_str(), flags, 0666));
  const bool taken =
      trace.file && ((flock(trace.file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
                     lseek(trace.file.get(), 0, SEEK_END) > 0);
  if (taken) {
    trace.file.reset(
        open(text("{}.{}.{}", path_, getpid(), device).c_str(), flags | O_TRUNC, 0666));
  }
  if (!trace.file) give_up(trace, errno);
  write(trace, text("# Recorded by vrampool from {}, on device {}\n",
                    printable(program_invocation_short_name, 64), device));
  return trace;
}

void Recorder::write(Trace& trace, const std::string& line) {
  if (!trace.file) return;
  const ssize_t written = ::write(trace.file.get(), line.data(), line.size());
  if (written == std::ssize(line)) return;
  const int code = written < 0 ? errno : ENOSPC;
  // Half a line would make the whole trace unreadable.
  if (written > 0) {
    std::ignore = ftruncate(trace.file.get(), lseek(trace.file.get(), 0, SEEK_CUR) - written);
  }
  give_up(trace, code);
}

// A trace is not worth the job.
void Recorder::give_up(Trace& trace, int code) const {
  trace.file.reset();
  const Error failure = os_error(code, text("Cannot record to {}", quote(path_)));
  std::fprintf(stderr, "vrampool: %s The job goes on unrecorded.\n", failure.message.c_str());
}

}  // namespace vrampool
