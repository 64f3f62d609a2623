#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "base/quantity.hpp"
#include "ipc/message.hpp"

namespace vrampool {

enum class Commit : uint8_t { lazy, eager };
Result<Commit> parse_commit(std::string_view input);
enum class Pause : uint8_t { never, idle };
Result<Pause> parse_pause(std::string_view input);

// A job's settings. They travel and are stored as the text that was given, so a new key needs no
// change to the wire, and a share such as "50%" is resolved for each device.
class JobOptions {
 public:
  static constexpr std::array<std::string_view, 7> keys{"limit", "guarantee", "priority", "peak",
                                                        "wait",  "commit",    "pause"};
  static constexpr int max_priority = 1000;
  using List = std::vector<std::unique_ptr<wire::OptionT>>;

  // "VRAMPOOL_LIMIT" for "limit".
  static std::string variable_of(std::string_view key, std::string_view prefix = "VRAMPOOL_");
  static Result<JobOptions> from_environment(std::string_view prefix = "VRAMPOOL_");

  // On failure nothing changes. "none" takes a limit, guarantee or peak away.
  Result<> set(std::string_view key, std::string_view value);
  // The same for a value that a person has just typed, whose size may lack its unit. What a job
  // has already, in a lease or on the wire, is never held to that.
  Result<> set_typed(std::string_view key, std::string_view value);
  Result<> set_all(const List& list);
  // Takes the other's value for each key that it has not been given itself.
  void fill_in(const JobOptions& other);
  // "limit 8g, not 2g", for each key that `asked` has been given another value for.
  std::string differences(const JobOptions& asked) const;
  List to_wire() const;
  const std::map<std::string, std::string>& given() const { return given_; }

  bool takes_turns() const { return peak || auto_peak; }

  std::optional<Amount> limit;
  Amount guarantee;
  int priority = 0;
  Amount peak;
  bool auto_peak = false;
  std::optional<Duration> wait;
  std::optional<Commit> commit;
  std::optional<Pause> pause;

 private:
  Result<> parse(const std::string& key, std::string_view value);

  std::map<std::string, std::string> given_;
};

// What `vrampool run` tells its command of their job. A process may start after all the job's
// others have ended, and so have to start it again.
struct OuterJob {
  // VRAMPOOL_OUTER_JOB, VRAMPOOL_OUTER_LIMIT and so on.
  static constexpr std::string_view prefix = "VRAMPOOL_OUTER_";
  static Result<OuterJob> from_environment();

  // Empty for a process that is under no `run`.
  std::string name;
  JobOptions options;
};

// The job that a process asks to be in.
struct JobChoice {
  // Empty for a new job.
  std::string name;
  JobOptions options;
  OuterJob outer;

  // `known` is what a daemon has last said the job's options are, if one has.
  void describe(wire::JoinT& join, const std::optional<JobOptions>& known) const;
};

}  // namespace vrampool
