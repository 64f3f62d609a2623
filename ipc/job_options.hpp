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

// A job's settings. They travel and are stored as the text that was given, so a new key needs no
// change to the wire, and a share such as "50%" is resolved for each device.
class JobOptions {
 public:
  static constexpr std::array<std::string_view, 6> keys{"limit", "guarantee", "priority",
                                                        "peak",  "wait",      "commit"};
  static constexpr int max_priority = 1000;
  using List = std::vector<std::unique_ptr<wire::OptionT>>;

  // "VRAMPOOL_LIMIT" for "limit".
  static std::string variable_of(std::string_view key);
  static Result<JobOptions> from_environment();

  // On failure nothing changes. "none" takes a limit, guarantee or peak away.
  Result<> set(std::string_view key, std::string_view value);
  // The same for a value that a person has just typed, whose size may lack its unit. What a job
  // has already, in a lease or on the wire, is never held to that.
  Result<> set_typed(std::string_view key, std::string_view value);
  Result<> set_all(const List& list);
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

 private:
  Result<> parse(const std::string& key, std::string_view value);

  std::map<std::string, std::string> given_;
};

}  // namespace vrampool
