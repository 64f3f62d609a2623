#include <poll.h>
#include <sys/wait.h>

#include <array>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/launch/environment.hpp"
#include "cli/launch/private_daemon.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

// "train" for `python train.py` and `python -m train`, and otherwise the program's name. Everyone
// sees it, so it is never the value of an option or of a variable.
Program program_of(const std::vector<std::string>& command) {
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
    if (word.extension() == ".py" && !is_value) return {printable(word.stem().native(), 64)};
    under_python = under_python || word.filename().native().starts_with("python");
    previous = argument;
  }
  if (!module.empty()) return {printable(module, 64)};
  return {printable(std::filesystem::path{command.front()}.filename().native(), 64),
          /*is_vague=*/true};
}

void await_news(const Signals& signals, const Keeper& keeper) {
  std::array<pollfd, 2> watched{{{signals.fd(), POLLIN}, {keeper.fd(), POLLIN}}};
  poll(watched.data(), watched.size(), keeper.rest());
}

// The terminal signals the whole foreground group, so the command has those already: a second
// Ctrl-C would cut its clean-up short. Only a hang-up goes to the session's leader alone.
bool should_pass_on(const signalfd_siginfo& signal) {
  if (signal.ssi_signo == SIGCHLD || static_cast<pid_t>(signal.ssi_pid) == getpid()) return false;
  return signal.ssi_code != SI_KERNEL || (signal.ssi_signo == SIGHUP && getsid(0) == getpid());
}

// Gives the signal that ended the wait, or 0 once the job is admitted.
Result<int> await_admission(const Signals& signals, Keeper& keeper, PrivateDaemon* daemon) {
  if (daemon == nullptr) TRY(keeper.connect());
  while (!keeper.admitted()) {
    await_news(signals, keeper);
    if (const int signal = signals.take_fatal()) return signal;
    if (daemon != nullptr) TRY(daemon->check_running());
    // Ctrl-C also ends the child that lists the GPUs.
    if (const auto advanced = keeper.advance(); !advanced) {
      if (const int signal = signals.take_fatal()) return signal;
      return advanced.error();
    }
  }
  return 0;
}

// Gives the command's wait status.
int await_command(pid_t command, const Signals& signals, Keeper& keeper, PrivateDaemon* daemon) {
  for (;;) {
    while (const auto signal = signals.take()) {
      if (should_pass_on(*signal)) kill(command, static_cast<int>(signal->ssi_signo));
    }
    if (const auto status = reap(command)) return *status;
    // Nothing that happens to the daemon is a reason to end the command.
    if (const auto running = daemon != nullptr ? daemon->check_running() : Result<>{}; !running) {
      tell(running.error().message);
    }
    (void)keeper.advance();
    await_news(signals, keeper);
  }
}

Result<int> run_command(const RunOptions& options, const Signals& signals, Keeper& keeper,
                        PrivateDaemon* daemon) {
  TRY_VALUE(environment, command_environment(keeper));
  TRY(add_python_hook(environment, keeper.backend()));
  const bool is_inner = !options.job.outer.name.empty();
  const bool by_default = has_preload(environment) || (!is_inner && keeper.preloads_by_default());
  // On the host backend there is nothing to count.
  const bool preloads = keeper.backend() == "cuda" && options.preload.value_or(by_default);
  TRY(preloads ? keeper.check_credit() : Result<>{});
  TRY(set_preload(environment, preloads));
  keeper.advise_on_strays(
      preloads ? "It started CUDA with no daemon, or without LD_PRELOAD and the VRAMPOOL_ "
                 "variables. Start it again with them."
               : "Add --preload to `vrampool run`, and its allocations count as the job's.");
  if (!options.record.empty()) TRY(add_recording(environment, options.record));
  TRY_VALUE(command, start_child({options.command, environment}, signals));
  return await_command(command, signals, keeper, daemon);
}

// Gives a wait status, after the private daemon is gone.
Result<int> run_job(const RunOptions& options) {
  TRY_VALUE(signals, Signals::intercept());
  std::unique_ptr<PrivateDaemon> daemon;
  if (options.standalone) {
    TRY_VALUE(started, PrivateDaemon::start(signals));
    daemon = std::move(started);
  }
  Keeper keeper{daemon ? daemon->socket() : socket_path_from_environment(), options.job,
                program_of(options.command), options.gpus};
  auto interruption = await_admission(signals, keeper, daemon.get());
  if (interruption.status() == Status::no_daemon && !daemon) {
    return error(Status::no_daemon, "{} `run --standalone` needs none.",
                 interruption.error().message);
  }
  if (!interruption) return interruption;
  if (*interruption != 0) return W_EXITCODE(0, *interruption);

  auto status = run_command(options, signals, keeper, daemon.get());
  if (!daemon) keeper.leave(status ? *status : W_EXITCODE(exit_run_failure, 0));
  return status;
}

}  // namespace

Result<int> run(const RunOptions& options) {
  TRY_VALUE(status, run_job(options));
  if (WIFSIGNALED(status)) die_of(WTERMSIG(status));
  return WEXITSTATUS(status);
}

}  // namespace vrampool::cli
