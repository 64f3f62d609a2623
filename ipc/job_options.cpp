#include "ipc/job_options.hpp"

#include <cstdlib>

#include "base/text.hpp"

namespace vrampool {
namespace {

bool is_size(std::string_view key) { return key == "limit" || key == "guarantee" || key == "peak"; }

Error of_option(std::string_view key, const Error& failure) {
  return error(failure.status, "Option {}: {}", quote(key), failure.message);
}

}  // namespace

Result<Commit> parse_commit(std::string_view input) {
  const std::string word = lowercase(trim(input));
  if (word == "lazy") return Commit::lazy;
  if (word == "eager") return Commit::eager;
  return error(Status::invalid_argument, "{} is not a way to commit. Use lazy or eager.",
               quote(input));
}

Result<Pause> parse_pause(std::string_view input) {
  const std::string word = lowercase(trim(input));
  if (word == "never") return Pause::never;
  if (word == "idle") return Pause::idle;
  return error(Status::invalid_argument, "{} is not a time to pause. Use never or idle.",
               quote(input));
}

std::string JobOptions::variable_of(std::string_view key, std::string_view prefix) {
  std::string name{prefix};
  for (const char letter : key) name += static_cast<char>(letter - 'a' + 'A');
  return name;
}

Result<JobOptions> JobOptions::from_environment(std::string_view prefix) {
  JobOptions options;
  for (const std::string_view key : keys) {
    const std::string variable = variable_of(key, prefix);
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr || trim(value).empty()) continue;
    const bool typed = prefix != OuterJob::prefix;
    if (auto done = typed ? options.set_typed(key, value) : options.set(key, value); !done) {
      return error(done.status(), "{} (It comes from {}.)", done.error().message, variable);
    }
  }
  return options;
}

Result<> JobOptions::set(std::string_view key, std::string_view value) {
  const std::string name = lowercase(trim(key));
  if (auto parsed = parse(name, value); !parsed) return of_option(name, parsed.error());
  given_[name] = trim(value);
  return {};
}

Result<> JobOptions::set_typed(std::string_view key, std::string_view value) {
  const std::string name = lowercase(trim(key));
  const Result<> meant = is_size(name) ? check_unit(value) : Result<>{};
  return meant ? set(name, value) : of_option(name, meant.error());
}

Result<> JobOptions::parse(const std::string& key, std::string_view value) {
  const std::string word = lowercase(trim(value));
  if (is_size(key)) {
    const bool is_auto = key == "peak" && word == "auto";
    const Result<Amount> parsed = word == "none" || is_auto ? Amount{} : parse_amount(value);
    if (!parsed && key == "peak") {
      return error(parsed.status(), "{} It may also be auto or none.", parsed.error().message);
    }
    TRY_VALUE(amount, parsed);
    if (key == "limit") limit = word == "none" ? std::nullopt : std::optional{amount};
    if (key == "guarantee") guarantee = amount;
    if (key == "peak") std::tie(peak, auto_peak) = std::pair{amount, is_auto};
  } else if (key == "priority") {
    TRY_VALUE(level, parse_integer(value, -max_priority, max_priority));
    priority = static_cast<int>(level);
  } else if (key == "wait") {
    TRY_VALUE(duration, parse_time_limit(value));
    wait = duration;
  } else if (key == "commit") {
    TRY_VALUE(way, parse_commit(value));
    commit = way;
  } else if (key == "pause") {
    TRY_VALUE(when, parse_pause(value));
    pause = when;
  } else {
    return error(Status::invalid_argument,
                 "there is none of this name. A job has limit, guarantee, priority, peak, wait, "
                 "commit and pause.");
  }
  return {};
}

Result<> JobOptions::set_all(const List& list) {
  JobOptions changed = *this;
  for (const auto& option : list) TRY(changed.set(option->key, option->value));
  *this = std::move(changed);
  return {};
}

void JobOptions::fill_in(const JobOptions& other) {
  for (const auto& [key, value] : other.given_) {
    if (!given_.contains(key)) (void)set(key, value);
  }
}

std::string JobOptions::differences(const JobOptions& asked) const {
  const auto values = [](const JobOptions& of) {
    return std::tie(of.limit, of.guarantee, of.priority, of.peak, of.auto_peak, of.wait, of.commit,
                    of.pause);
  };
  std::string found;
  for (const auto& [key, value] : asked.given_) {
    JobOptions changed = *this;
    (void)changed.set(key, value);
    if (values(changed) == values(*this)) continue;
    const auto own = given_.find(key);
    found += text("{}{}, not {}", found.empty() ? "" : "; ",
                  own != given_.end() ? key + ' ' + own->second : "the default " + key, value);
  }
  return found;
}

JobOptions::List JobOptions::to_wire() const {
  List list;
  for (const auto& [key, value] : given_) append(list) = {.key = key, .value = value};
  return list;
}

Result<OuterJob> OuterJob::from_environment() {
  const char* name = std::getenv(JobOptions::variable_of("job", prefix).c_str());
  if (name == nullptr) return OuterJob{};
  TRY_VALUE(options, JobOptions::from_environment(prefix));
  return OuterJob{name, std::move(options)};
}

void JobChoice::describe(wire::JoinT& join, const std::optional<JobOptions>& known) const {
  const bool inherits = !name.empty() && name == outer.name;
  join.job = name;
  join.options = options.to_wire();
  join.outer_job = outer.name;
  join.by_name = !name.empty() && !inherits;
  if (known || inherits) join.known_options = known.value_or(outer.options).to_wire();
}

}  // namespace vrampool
