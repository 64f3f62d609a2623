// Ctrl-C needs no handler here: the daemon takes back all that a process held when it ends.
#include <vrampool/vrampool.h>

#include <cerrno>
#include <filesystem>

#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/verifier.hpp"
#include "cli/formats/documents.hpp"
#include "cli/formats/trace.hpp"
#include "cli/terminal/progress.hpp"
#include "cli/terminal/terminal.hpp"
#include "device/open_backend.hpp"

namespace vrampool::cli {
namespace {

using Kind = TraceEvent::Kind;

Result<> checked(vrampool_status status) {
  if (status == VRAMPOOL_OK) [[likely]] {
    return {};
  }
  return Error{static_cast<Status>(status), vrampool_last_error()};
}

class Player {
 public:
  Player(const ReplayOptions& options, const Trace& trace)
      : options_(options), trace_(trace), peaks_(step_peaks(trace)), blocks_(trace.slots) {}
  Player(const Player&) = delete;
  // Before the streams go.
  ~Player() { vrampool_close(client_); }

  Result<> connect() {
    vrampool_options* chosen = nullptr;
    TRY(checked(vrampool_options_create(&chosen)));
    const ScopeExit destroy{[&] { vrampool_options_destroy(chosen); }};
    std::map<std::string, std::string> settings = options_.job.options.given();
    if (!options_.job.name.empty()) settings["job"] = options_.job.name;
    for (const auto& [key, value] : settings) {
      TRY(checked(vrampool_options_set(chosen, key.c_str(), value.c_str())));
    }
    TRY(checked(vrampool_connect(chosen, &client_)));
    TRY(checked(vrampool_reset_peaks(client_, options_.device)));  // refuses a wrong device

    TRY_VALUE(kind, parse_backend(vrampool_backend(client_)));
    TRY_VALUE(backend, open_backend(kind, Calls::of_program));
    backend_ = std::move(backend);
    while (streams_.size() < trace_.streams) {
      TRY_VALUE(stream, backend_->create_stream(options_.device));
      streams_.push_back(reinterpret_cast<void*>(stream->value));
      owned_streams_.push_back(std::move(stream));
    }
    if (options_.verify) verifier_.emplace(*backend_, options_.device);
    return {};
  }

  Result<ReplayReport> play() {
    Progress progress{trace_.events.size() * options_.repeat};
    const TimePoint start = Clock::now();
    for (int64_t pass = 0; pass < options_.repeat && !trace_.events.empty(); ++pass) {
      TRY(play_once(progress));
    }
    const Duration elapsed = Clock::now() - start;

    vrampool_stats stats{.size = sizeof stats};
    TRY(checked(vrampool_get_stats(client_, options_.device, &stats)));
    return ReplayReport{.job = vrampool_job_name(client_),
                        .backend = vrampool_backend(client_),
                        .events = played_,
                        .steps = peaks_.size() * options_.repeat,
                        .seconds = to_seconds(elapsed),
                        .ns_per_event = to_seconds(elapsed - paused_) * 1e9 /
                                        static_cast<double>(std::max<uint64_t>(played_, 1)),
                        .peak_live_bytes = Bytes{stats.peak_live_bytes},
                        .peak_held_bytes = Bytes{stats.peak_held_bytes},
                        .chunks_mapped = stats.chunks_mapped,
                        .chunks_unmapped = stats.chunks_unmapped,
                        .verified = options_.verify};
  }

 private:
  Result<> play_once(Progress& progress) {
    size_t next = 0;
    const auto play_until = [&](size_t end) -> Result<> {
      for (; next < end; ++next) {
        const TraceEvent& event = trace_.events[next];
        if (const auto done = apply(event); !done) [[unlikely]] {
          return error(done.status(), "{}, line {}: {}", quote(options_.trace), event.line,
                       done.error().message);
        }
        progress.set(++played_);
      }
      return {};
    };
    for (const size_t peak : peaks_) {
      TRY(play_until(peak));
      if (options_.step_time > 0s) pause();
    }
    TRY(play_until(trace_.events.size()));
    for (void*& block : blocks_) TRY(free(block));
    return {};
  }

  // A whole step time, however long the allocations took: waits and handovers then add to a step,
  // as they do to a real one.
  void pause() {
    const TimePoint start = Clock::now();
    std::this_thread::sleep_for(options_.step_time);
    paused_ += Clock::now() - start;
  }

  Result<> apply(const TraceEvent& event) {
    if (event.kind == Kind::step) return checked(vrampool_step(client_));
    void*& block = blocks_[event.slot];
    if (event.kind == Kind::free) return free(block);
    TRY(checked(vrampool_malloc(client_, options_.device, event.size.count(),
                                streams_[event.stream], &block)));
    if (verifier_) TRY(verifier_->stamp(reinterpret_cast<Address>(block), event.size));
    return {};
  }

  Result<> free(void*& block) {
    if (verifier_) TRY(verifier_->check(reinterpret_cast<Address>(block)));
    return checked(vrampool_free(client_, std::exchange(block, nullptr)));
  }

  const ReplayOptions& options_;
  const Trace& trace_;
  const std::vector<size_t> peaks_;
  std::vector<void*> blocks_;
  vrampool_client* client_ = nullptr;
  std::unique_ptr<Backend> backend_;
  std::vector<OwnedStream> owned_streams_;
  std::vector<void*> streams_{nullptr};
  std::optional<Verifier> verifier_;
  uint64_t played_ = 0;
  Duration paused_{};
};

std::string render(const ReplayReport& report) {
  const double overhead = static_cast<double>(report.peak_held_bytes.count()) /
                          static_cast<double>(std::max(report.peak_live_bytes, 1_B).count());
  return text(
      "{}: {} events and {} step{} in {:.2f} s on the {} backend{}\n"
      "  peak live {}, peak held {} ({:.3f} times), {} chunks mapped, {:.0f} ns an event\n",
      printable(report.job), report.events, report.steps, report.steps == 1 ? "" : "s",
      report.seconds, report.backend, report.verified ? ", every block verified" : "",
      report.peak_live_bytes, report.peak_held_bytes, overhead, report.chunks_mapped,
      report.ns_per_event);
}

}  // namespace

Result<> replay(const ReplayOptions& options) {
  TRY_VALUE(trace, read_trace(options.trace));
  // A job that is given no name gets the program's, and the trace's says more.
  static std::string program;
  program = printable(std::filesystem::path{options.trace}.stem().native(), 64);
  if (options.trace != "-") program_invocation_short_name = program.data();

  Player player{options, trace};
  TRY(player.connect());
  TRY_VALUE(report, player.play());
  return print(options.json ? to_json(report) : render(report));
}

}  // namespace vrampool::cli
