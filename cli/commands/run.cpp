#include <poll.h>
#include <sys/wait.h>

#include <array>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/launch/companion.hpp"
#include "cli/launch/environment.hpp"
#include "cli/launch/private_daemon.hpp"
#include "cli/terminal/terminal.hpp"
#include "ipc/identity.hpp"

namespace vrampool::cli {
namespace {

// "train" for `python train.py` and `python -m train`, and otherwise the program's name. Everyone
// sees it, so it is never the value of an option or of a variable.
Program program_of(const std::vector<std::string>& command) {
  const auto named = [&](const std::string& name, bool is_vague = false) {
    std::string line = command.front();
    for (size_t i = 1; i < command.size(); ++i) line += ' ' + command[i];
    return Program{printable(name, 64), is_vague, line.substr(0, max_command_line_bytes)};
  };
  std::string module;
  bool under_python = false;
  std::string_view previous;
  for (const std::string& argument : command) {
    if (under_python && argument == "-c") break;
    if (under_python && previous == "-m" && module.empty()) module = argument;
    // An argument of `sh -c` can be "TOKEN=... python train.py".
    const std::filesystem::path word = argument.substr(argument.find_last_of(" \t\n") + 1);
    const bool is_value = word.native().find('=') != std::string::npos ||
                          (!module.empty() && previous.starts_with('-') &&
                           previous.find('=') == std::string_view::npos);
    if (word.extension() == ".py" && !is_value) return named(word.stem());
    under_python = under_python || word.filename().native().starts_with("python");
    previous = argument;
  }
  if (!module.empty()) return named(module);
  return named(std::filesystem::path{command.front()}.filename(), /*is_vague=*/true);
}

void die_of_any(const Signals& signals) {
  if (const int signal = signals.take_fatal()) die_of(signal);
}

Result<> await_admission(const Signals& signals, Keeper& keeper,
                         const std::optional<PrivateDaemon>& daemon) {
  if (!daemon) TRY(keeper.connect());
  while (!keeper.admitted()) {
    std::array<pollfd, 2> watched{{{signals.fd(), POLLIN}, {keeper.fd(), POLLIN}}};
    poll(watched.data(), watched.size(), keeper.rest());
    die_of_any(signals);
    if (daemon) TRY(daemon->check_running());
    if (auto advanced = keeper.advance(); !advanced) {
      // Ctrl-C also ends the child that lists the GPUs.
      die_of_any(signals);
      return advanced;
    }
  }
  return {};
}

Result<Environment> prepare_command(const RunOptions& options, Keeper& keeper) {
  TRY_VALUE(environment, command_environment(keeper));
  TRY(add_python_hook(environment, keeper.backend()));
  const bool is_inner = !options.job.outer.name.empty();
  const bool may_pause = keeper.job_options().pause.value_or(keeper.pauses_by_default() && !is_inner
                                                                 ? Pause::idle
                                                                 : Pause::never) == Pause::idle;
  const bool by_default =
      has_preload(environment) || may_pause || (!is_inner && keeper.preloads_by_default());
  // On the host backend there is nothing to count.
  const bool preloads = keeper.backend() == "cuda" && options.preload.value_or(by_default);
  TRY(preloads ? keeper.check_credit() : Result<>{});
  TRY(set_preload(environment, preloads));
  offer_preload_to_hook(environment, keeper.backend() == "cuda" && options.preload.value_or(true) &&
                                         keeper.check_credit());
  keeper.advise_on_strays(
      preloads ? "It started CUDA with no daemon, or without LD_PRELOAD and the VRAMPOOL_ "
                 "variables. Start it again with them."
               : "Add --preload to `vrampool run`, and its allocations count as the job's.");
  if (!options.record.empty()) TRY(add_recording(environment, options.record));
  return std::move(environment);
}

Result<> keep_job_in_companion(Keeper& keeper, bool has_history) {
  stop_closing_on_fork();
  return start_companion([&] { return keeper.take_over(); },
                         [&](const Principal& command) {
                           while (!command.has_ended()) {
                             (void)keeper.advance();
                             command.await_end_or(keeper.fd(), keeper.rest());
                           }
                           if (has_history) keeper.leave(command.wait_status());
                         });
}

}  // namespace

Result<> run(const RunOptions& options) {
  reserve_standard_fds();
  TRY_VALUE(signals, Signals::intercept());
  std::optional<PrivateDaemon> daemon;
  if (options.standalone) {
    TRY_VALUE(started, PrivateDaemon::start(signals));
    daemon = std::move(started);
  }
  Keeper keeper{daemon ? daemon->socket() : socket_path_from_environment(), options.job,
                program_of(options.command), options.gpus};
  auto admitted = await_admission(signals, keeper, daemon);
  if (admitted.status() == Status::no_daemon && !daemon) {
    return error(Status::no_daemon, "{} `run --standalone` needs none.", admitted.error().message);
  }
  if (!admitted) return admitted;

  const auto environment = prepare_command(options, keeper);
  auto kept = environment ? keep_job_in_companion(keeper, !daemon) : environment.error();
  if (!kept) {
    keeper.leave(W_EXITCODE(exit_run_failure, 0));
    return kept;
  }
  die_of_any(signals);
  become(options.command, *environment, signals);
}

}  // namespace vrampool::cli
