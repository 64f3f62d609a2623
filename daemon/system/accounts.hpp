// What the daemon knows of the system's users and groups.
//
// A look-up can go over the network, so the event loop makes none. Nor can one that finds nothing
// be told from a directory that is down. So that is never an answer: the last one stands, the
// question is asked again, and the answers are stored for the next daemon.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "daemon/system/errands.hpp"

namespace vrampool {

struct PoolPolicy;

struct User {
  uid_t uid = 0;
  // Its number, while no name is known.
  std::string name;
};

class Accounts {
 public:
  // `on_change` is called when an answer is new.
  Accounts(Scheduler& scheduler, std::filesystem::path file, std::function<void()> on_change);

  User user(uid_t uid) const;
  // Of the users whom the policy names, those that have been found.
  std::map<std::string, uid_t> uids() const;
  std::optional<gid_t> admin_group() const;

  // Looks up the users and the group that the policy names, from now on.
  void follow(const PoolPolicy& policy);
  // Calls back once the user's name is known, or is worth no more waiting for.
  void await(uid_t uid, std::function<void()> then);
  // Call it every second, with the users who have something in the pool.
  void refresh(const std::set<uid_t>& present);
  Result<> save() const;

 private:
  enum class Kind : uint8_t { name_of_uid, uid_of_name, gid_of_name, name_of_gid };
  using Question = std::pair<Kind, std::string>;

  struct Inquiry {
    // Empty until there has been one.
    std::string answer;
    std::optional<TimePoint> under_way_since;
    TimePoint next_at;
    int failures = 0;
  };

  struct Wait {
    uid_t uid;
    TimePoint deadline;
    std::function<void()> then;
  };

  static std::string look_up(const Question& question);
  // Empty if there is no such name, and nothing if that is not known.
  static std::optional<std::string> settle(const Question& question, const std::string& earlier);
  void load();
  void ask(const Question& question, bool even_if_early = false);
  void note(const Question& question, const std::optional<std::string>& answer);
  std::optional<uint32_t> id_of(const Question& question) const;
  TimePoint wait_ends(uid_t uid) const;
  void end_waits();

  Scheduler& scheduler_;
  const std::filesystem::path file_;
  const std::function<void()> on_change_;
  std::map<Question, Inquiry> inquiries_;
  // The policy's.
  std::set<Question> followed_;
  std::string admin_group_;
  std::vector<Wait> waits_;
  Errands errands_;
};

}  // namespace vrampool
