// The command line. This is the only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <clocale>
#include <cstdlib>
#include <span>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/terminal/spelling.hpp"
#include "cli/terminal/terminal.hpp"
#include "ipc/socket.hpp"
#include "ipc/stats_page.hpp"
#include "metrics/job_record.hpp"

namespace vrampool::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

// Both end the program with their message.
void check_usage(const Result<>& result) {
  if (!result) throw CLI::ValidationError(result.error().message);
}
void finish(const Result<>& result, int exit_status = exit_failure) {
  if (result) return;
  tell(result.error().message);
  throw CLI::RuntimeError(exit_status);
}

// An option whose value `parse` reads and stores.
CLI::Option* add_parsed(CLI::App& command, const std::string& name, const std::string& kind,
                        const std::string& help,
                        const std::function<Result<>(const std::string&)>& parse) {
  const auto store = [parse](const std::string& value) { check_usage(parse(value)); };
  return command.add_option_function<std::string>(name, store, help)->type_name(kind)->take_last();
}

CLI::Option* add_job_name(CLI::App& command, const std::string& option, const std::string& help,
                          std::string& name) {
  return add_parsed(command, option, "NAME", help, [&name](const std::string& value) {
    name = trim(value);
    return check_name("job name", name);
  });
}

void add_job_settings(CLI::App& command, JobOptions& options) {
  const auto add = [&](const std::string& key, const char* kind, const char* help) {
    add_parsed(command, "--" + key, kind, help, [&options, key](const std::string& value) {
      return options.set_typed(key, value);
    })->group("Job options");
  };
  add("limit", "SIZE", "The most that the job may hold on each GPU: 8g, 50% or none");
  add("guarantee", "SIZE", "What it can always get on each GPU that it sees");
  add("priority", "N", "Higher is served first and reclaimed from last (default: 0)");
  add("peak", "SIZE|auto|none",
      "Always take turns, growing to this within a step; or never (default: when the GPU is "
      "tight)");
  add("wait", "DURATION", "How long an allocation may wait for memory: 30s, 1h30m or forever");
  add("commit", "lazy|eager", "Create the guarantee's memory at first need, or at the start");
  add("pause", "never|idle",
      "Whether its memory may move to the host while it is idle (under `run`, idle implies "
      "--preload)");
}

void add_job(CLI::App& command, JobChoice& job) {
  add_job_name(command, "--job", "Join your job of this name, or start it", job.name)
      ->group("Job options");
  add_job_settings(command, job.options);
}

// What no flag gave comes from its variable. Under a `run`, a command that has options of its own,
// or is `apart`, is a job of its own.
Result<> complete_from_environment(JobChoice& job, bool apart = false) {
  for (const std::string_view key : JobOptions::keys) {
    if (job.options.given().contains(std::string{key})) {
      unsetenv(JobOptions::variable_of(key).c_str());
    }
  }
  TRY_VALUE(inherited, JobOptions::from_environment());
  TRY(job.options.set_all(inherited.to_wire()));
  const char* name = std::getenv("VRAMPOOL_JOB");
  TRY_VALUE(outer, OuterJob::from_environment());
  job.outer = std::move(outer);
  if (name != nullptr && name == job.outer.name && (apart || !job.options.given().empty())) {
    unsetenv("VRAMPOOL_JOB");
  } else if (job.name.empty() && name != nullptr) {
    job.name = trim(name);
  }
  return job.name.empty() ? Result<>{} : check_name("job name", job.name);
}

void add_socket(CLI::App& command) {
  add_parsed(command, "--socket", "PATH",
             text("The daemon's socket (default: $VRAMPOOL_SOCKET, or {})", default_socket_path),
             [](const std::string& path) -> Result<> {
               if (path.empty()) return error(Status::invalid_argument, "--socket is empty.");
               setenv("VRAMPOOL_SOCKET", path.c_str(), 1);
               return {};
             });
}

CLI::App& add_command(CLI::App& app, const char* name, const char* help) {
  CLI::App& command = *app.add_subcommand(name, help);
  add_socket(command);
  return command;
}

// Its commands and its options.
std::vector<std::string> words_of(const CLI::App& command) {
  std::vector<std::string> words;
  for (const CLI::App* each : command.get_subcommands({})) words.push_back(each->get_name());
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
  }
  return words;
}

void add_status(CLI::App& app) {
  static StatusOptions options;
  CLI::App& command =
      add_command(app, "status", "Show the GPUs, what each job holds, and the queue");
  add_job_name(command, "JOB", "Only this job, with all its processes", options.job);
  command.add_flag("--json", options.json, "Print JSON");
  command.callback([] { finish(status(options)); });
}

void add_why(CLI::App& app) {
  static WhyOptions options;
  CLI::App& command = add_command(app, "why", "Explain recent out-of-memory errors");
  add_job_name(command, "JOB", "Only this job's", options.job);
  command.add_flag("--json", options.json, "Print all that are on record, as JSON");
  command.callback([] { finish(why(options)); });
}

void add_history(CLI::App& app) {
  static HistoryOptions options;
  CLI::App& command =
      add_command(app, "history", "List the jobs that have ended, and total them by user");
  add_job_name(command, "JOB", "Only the jobs of this name, and what to give the next",
               options.job);
  add_parsed(command, "--since", "DURATION",
             "Only those that ended within 12h, 1w, 30d or the like",
             [](const std::string& value) -> Result<> {
               const auto time = parse_duration(value);
               if (!time || trim(value).ends_with('M')) {
                 return error(Status::invalid_argument,
                              "--since {} is not clear. Write it like 30min, 12h, 1w, or 30d for a "
                              "month, up to 365d.",
                              quote(value));
               }
               options.since = std::max<Duration>(*time, 1ms);
               return {};
             });
  add_parsed(command, "--last", "N", "List this many (default: 20, or 1000 as JSON)",
             [](const std::string& value) -> Result<> {
               TRY_VALUE(count, parse_integer(value, 1, max_listed_jobs));
               options.last = count;
               return {};
             });
  command.add_flag("--json", options.json, "Print JSON");
  command.callback([] { finish(history(options)); });
}

void add_set(CLI::App& app) {
  static SetOptions options;
  CLI::App& command = add_command(app, "set", "Change the options of a running job");
  add_job_name(command, "JOB", "The job, as `status` names it", options.job.name)->required();
  command.add_option("--user", options.user, "The job's owner, for administrators");
  add_job_settings(command, options.job.options);
  command.callback([] {
    if (options.job.options.given().empty()) {
      throw CLI::ValidationError("There is nothing to set. Give an option, such as --limit 8g.");
    }
    finish(set_job(options));
  });
}

void add_trim(CLI::App& app) {
  static TrimOptions options;
  CLI::App& command = add_command(app, "trim", "Give idle memory back to the driver now");
  add_job_name(command, "JOB", "Only this job's", options.job);
  command.add_option("--user", options.user, "The job's owner, for administrators");
  command.callback([] { finish(trim_pool(options)); });
}

void add_pause_and_resume(CLI::App& app) {
  static PauseOptions options;
  const auto add = [&](const char* name, const char* help, auto* action) {
    CLI::App& command = add_command(app, name, help);
    add_job_name(command, "JOB", "The job, as `status` names it", options.job)->required();
    command.add_option("--user", options.user, "The job's owner, for administrators");
    command.callback([action] { finish(action(options)); });
  };
  add("pause", "Move a job's memory to the host, and hold the job until `resume`", pause_job);
  add("resume", "Give a paused job its memory again, and let it go on", resume_job);
}

void add_replay(CLI::App& app) {
  static ReplayOptions options;
  CLI::App& command = add_command(app, "replay", "Make the allocations of a recorded trace");
  command.add_option("TRACE", options.trace, "The trace, or - for standard input")->required();
  command.add_flag("--verify", options.verify, "Stamp each block, and check it at its free");
  command.add_flag("--json", options.json, "Print the result as JSON");
  add_parsed(command, "--repeat", "N", "Replay it N times", [](const std::string& n) -> Result<> {
    TRY_VALUE(count, parse_integer(n, 1, 1'000'000'000));
    options.repeat = count;
    return {};
  });
  add_parsed(command, "--step-time", "DURATION", "Sleep this long in each step, at its peak",
             [](const std::string& value) -> Result<> {
               TRY_VALUE(time, parse_duration(value));
               options.step_time = time;
               return {};
             });
  command.add_option("--device", options.device, "The CUDA ordinal (default: 0)")->type_name("N");
  add_job(command, options.job);
  command.callback([] {
    check_usage(complete_from_environment(options.job));
    finish(replay(options));
  });
}

void add_segment(CLI::App& app) {
  static SegmentOptions options;
  CLI::App& group = add_command(app, "segment", "List, load, save and remove named segments");
  group.require_subcommand(1);
  const auto add = [&](const char* name, const char* help, auto* action) -> CLI::App& {
    return *add_command(group, name, help).callback([action] { finish(action(options)); });
  };
  const auto add_setting = [](CLI::App& command, std::string key, const char* kind,
                              const char* help) {
    const std::string flag = "--" + key;
    std::ranges::replace(key, '-', '_');
    add_parsed(command, flag, kind, help, [key](const std::string& value) {
      return check_segment_option(key, options.settings[key] = value);
    });
  };
  CLI::App& ls = add("ls", "List your segments", list_segments);
  ls.add_flag("--json", options.json, "Print JSON");
  CLI::App& put = add("put", "Load a file, or a model's folder, into a new segment", put_segment);
  CLI::App& get = add("get", "Save a segment to a file", get_segment);
  CLI::App& rm = add("rm", "Remove a segment. Those who have it open keep it", remove_segment);
  for (CLI::App* command : {&put, &get, &rm}) {
    add_parsed(*command, "NAME", "TEXT", "The segment", [](const std::string& name) {
      return check_name("segment name", options.name = name);
    })->required();
  }
  put.add_option("FILE", options.file,
                 "Plain bytes, an .npy array, or .safetensors weights or their folder")
      ->required();
  get.add_option("FILE", options.file, "The same, or - for standard output")->required();
  add_setting(put, "devices", "N,N|all", "The GPUs, by CUDA ordinal (default: 0)");
  add_setting(put, "placement", "striped|replicated",
              "Spread over them (default), or a copy on each");
  add_setting(put, "host-after", "SIZE", "Put what is past this size in pinned host memory");
  add_setting(put, "max-size", "SIZE", "The size that it may grow to");
  add_setting(put, "keep", "DURATION", "How long it lasts after its last user (default: forever)");
  add_setting(put, "mode", "OCTAL", "Who may read and write it, as for a file (default: 600)");
  add_setting(put, "group", "GROUP", "The group that the mode speaks of");
  for (CLI::App* command : {&ls, &get, &rm}) {
    add_setting(*command, "owner", "USER", "For another user's, by name or uid");
  }
  for (CLI::App* command : {&put, &get}) {
    add_setting(*command, "wait", "DURATION", "For another process that fills it (default: 30min)");
  }
}

// `tail` is the command line from its first "--" on.
void add_run(CLI::App& app, const std::vector<std::string>& tail) {
  static RunOptions options;
  CLI::App& command = add_command(app, "run", "Run a command as a job: run [OPTIONS] -- COMMAND");
  add_parsed(command, "--gpus", "N", "Queue until N GPUs have room, and run the command on those",
             [](const std::string& value) -> Result<> {
               const auto count = parse_integer(value, 1, max_devices);
               if (!count) {
                 return error(count.status(),
                              "--gpus says how many GPUs, and the pool chooses which. {}",
                              count.error().message);
               }
               options.gpus = *count;
               return {};
             });
  command.add_flag_callback(
      "--preload", [] { options.preload = true; },
      "Count what any CUDA program allocates, as the job's");
  command
      .add_flag_callback(
          "--no-preload", [] { options.preload = false; },
          "Do not, whatever the daemon's config says")
      ->excludes("--preload");
  command.add_flag("--standalone", options.standalone, "Start a private daemon for the command");
  command.add_option("--record", options.record, "Write the allocations as a trace for `replay`")
      ->type_name("FILE");
  add_job(command, options.job);
  command.prefix_command();
  command.callback([&command, tail] {
    std::vector<std::string>& words = options.command = command.remaining();
    if (!words.empty() && words.front().starts_with('-')) {
      throw CLI::ValidationError(text("`run` has no option {}.{}", quote(words.front()),
                                      suggestion(words.front(), words_of(command))));
    }
    // A "--" that comes after the command's first word is the command's own.
    words.insert(words.end(), tail.begin() + (words.empty() && !tail.empty() ? 1 : 0), tail.end());
    if (words.empty()) {
      throw CLI::ValidationError("There is no command. Try: vrampool run -- python train.py");
    }
    check_usage(
        complete_from_environment(options.job, /*apart=*/options.standalone || options.gpus != 0));
    if (options.preload == false && options.job.options.pause == Pause::idle) {
      throw CLI::ValidationError(
          "A paused job is woken by the preload. Drop --no-preload, or give --pause never.");
    }
    finish(run(options), exit_run_failure);
  });
}

// For the shell: prints what may follow `words`, a line each.
int complete(const CLI::App& app, std::span<char* const> words) {
  const CLI::App* command = &app;
  for (size_t i = 0; i < words.size(); ++i) {
    if (std::string_view{words[i]} == "--socket" && i + 1 < words.size()) {
      setenv("VRAMPOOL_SOCKET", words[i + 1], 1);
    }
    for (const CLI::App* each : command->get_subcommands({})) {
      if (each->get_name() == words[i]) command = each;
    }
  }
  const bool is_option = !words.empty() && words.back()[0] == '-';
  const CLI::Option* last = is_option ? command->get_option_no_throw(words.back()) : nullptr;
  std::vector<std::string> choices;
  if (last != nullptr && last->get_name() == "--job") {
    choices = names_in_pool(/*of_segments=*/false);
  } else if (last != nullptr && last->get_expected_min() > 0) {
    // Those of "SIZE|auto|none" that stand for themselves.
    choices = CLI::detail::split(last->get_type_name(), '|');
    std::erase_if(choices, [](const std::string& choice) { return choice != lowercase(choice); });
  } else {
    choices = words_of(*command);
    for (const std::string_view kind : {"JOB", "NAME"}) {
      if (command->get_option_no_throw(std::string{kind}) == nullptr) continue;
      std::ranges::move(names_in_pool(/*of_segments=*/kind == "NAME"), std::back_inserter(choices));
    }
  }
  for (const std::string& choice : choices) std::cout << choice << '\n';
  return 0;
}

// What CLI11 says of a word that it does not know lists them all, backwards.
std::string explain_misuse(const CLI::App& app, const CLI::ParseError& misuse) {
  const CLI::App* command = &app;
  std::string path = "vrampool";
  while (command->remaining().empty() && !command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
    path += ' ' + command->get_name();
  }
  std::string what = misuse.what();
  if (!command->get_prefix_command() && !command->remaining().empty()) {
    const std::string word = command->remaining().front();
    const bool has_commands = !command->get_subcommands({}).empty();
    if (word.starts_with('-') || has_commands) {
      what = text("`{}` has no {} {}.{}", path, word.starts_with('-') ? "option" : "command",
                  quote(word), suggestion(word, words_of(*command)));
    }
  }
  return text("{}\nSee `{} --help`.", what, path);
}

int dispatch(int argc, char** argv) {
  CLI::App app{"Use and inspect the pool of this machine's GPU memory.", "vrampool"};
  app.set_version_flag("--version", "vrampool " VRAMPOOL_VERSION_TEXT);
  app.require_subcommand(0, 1);
  add_socket(app);

  // CLI11 never sees what `run` passes on: it would split "[a,b]", for one.
  char** const end = argv + argc;
  const std::string_view run_word = "run";
  char** const mark = std::find(argv, end, std::string_view{"--"});
  char** const tail = std::find(argv, mark, run_word) != mark ? mark : end;

  add_run(app, {tail, end});
  add_status(app);
  add_command(app, "top", "Watch the GPUs and the jobs as live bars").callback([] {
    finish(top());
  });
  add_why(app);
  add_history(app);
  add_set(app);
  add_trim(app);
  add_pause_and_resume(app);
  add_replay(app);
  add_command(app, "doctor", "Check that a job would work here, and say what to fix").callback([] {
    finish(doctor());
  });
  add_segment(app);
  if (argc > 1 && std::string_view{argv[1]} == "--complete") return complete(app, {argv + 2, end});
  try {
    app.parse(static_cast<int>(tail - argv), argv);
  } catch (const CLI::RuntimeError& ended) {
    return ended.get_exit_code();
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& misuse) {
    tell(explain_misuse(app, misuse));
    return exit_usage;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return exit_usage;
}

}  // namespace
}  // namespace vrampool::cli

int main(int argc, char** argv) {
  // Names are UTF-8 whatever the user's locale is, and tables need their width.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  return vrampool::cli::dispatch(argc, argv);
}
