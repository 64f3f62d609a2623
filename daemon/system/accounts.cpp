// The file has a line for each answer: its kind, the question and the answer, with tabs between.
#include "daemon/system/accounts.hpp"

#include <grp.h>
#include <pwd.h>

#include <array>
#include <fstream>

#include "base/text.hpp"
#include "daemon/system/config.hpp"
#include "daemon/system/log.hpp"
#include "daemon/system/state_folder.hpp"

namespace vrampool {
namespace {

constexpr std::array kind_names{"uid", "user", "group"};
constexpr Duration answer_life = 10min;
constexpr Duration longest_retry_pause = 30s;
// For a name that is only shown, and for one that decides a user's caps. A client gives the daemon
// 10 s to greet it.
constexpr Duration brief_patience = 250ms;
constexpr Duration long_patience = 5s;

std::optional<uint32_t> as_id(const std::string& word) {
  const auto id = parse_integer(word, 0, UINT32_MAX - 1);
  return id ? std::optional{static_cast<uint32_t>(*id)} : std::nullopt;
}

}  // namespace

Accounts::Accounts(Scheduler& scheduler, std::filesystem::path file,
                   std::function<void()> on_change)
    : scheduler_(scheduler),
      file_(std::move(file)),
      on_change_(std::move(on_change)),
      errands_(scheduler, "vrampoold-users") {
  load();
}

User Accounts::user(uid_t uid) const {
  const std::string number = std::to_string(uid);
  const auto known = inquiries_.find({Kind::name_of_uid, number});
  const bool named = known != inquiries_.end() && !known->second.answer.empty();
  return {uid, named ? known->second.answer : number};
}

std::map<std::string, uid_t> Accounts::uids() const {
  std::map<std::string, uid_t> found;
  for (const Question& question : followed_) {
    const auto id = id_of(question);
    if (id && question.first == Kind::uid_of_name) found[question.second] = *id;
  }
  return found;
}

std::optional<gid_t> Accounts::admin_group() const {
  const auto number = as_id(admin_group_);
  return number ? number : id_of({Kind::gid_of_name, admin_group_});
}

std::optional<uint32_t> Accounts::id_of(const Question& question) const {
  const auto known = inquiries_.find(question);
  return known != inquiries_.end() ? as_id(known->second.answer) : std::nullopt;
}

void Accounts::follow(const PoolPolicy& policy) {
  followed_.clear();
  admin_group_ = policy.admin_group;
  const auto add = [this](Kind kind, const std::string& name) {
    if (name.empty() || as_id(name)) return;
    const Question& question = *followed_.emplace(kind, name).first;
    // So that each reload says what it cannot find.
    inquiries_[question].failures = 0;
    ask(question, /*even_if_early=*/true);
  };
  add(Kind::gid_of_name, admin_group_);
  for (const auto& [name, caps] : policy.users) add(Kind::uid_of_name, name);
}

void Accounts::await(uid_t uid, std::function<void()> then) {
  const Question question{Kind::name_of_uid, std::to_string(uid)};
  ask(question, /*even_if_early=*/inquiries_[question].answer.empty());
  const TimePoint deadline = wait_ends(uid);
  if (scheduler_.now() >= deadline) return then();
  waits_.push_back({uid, deadline, std::move(then)});
  scheduler_.post_at(deadline, [this] { end_waits(); });
}

// Counted from a look-up's start, so that one that hangs delays only the first to ask.
TimePoint Accounts::wait_ends(uid_t uid) const {
  const auto awaited = [this](const Question& question, Duration patience) {
    const Inquiry& inquiry = inquiries_.at(question);
    return inquiry.answer.empty() && inquiry.under_way_since ? *inquiry.under_way_since + patience
                                                             : TimePoint::min();
  };
  TimePoint end = TimePoint::min();
  Duration patience = brief_patience;
  for (const Question& question : followed_) {
    const Inquiry& inquiry = inquiries_.at(question);
    if (inquiry.failures == 0) end = std::max(end, awaited(question, brief_patience));
    if (question.first == Kind::uid_of_name && inquiry.answer.empty()) patience = long_patience;
  }
  return std::max(end, awaited({Kind::name_of_uid, std::to_string(uid)}, patience));
}

void Accounts::end_waits() {
  std::erase_if(waits_, [this, now = scheduler_.now()](const Wait& wait) {
    if (now < std::min(wait.deadline, wait_ends(wait.uid))) return false;
    scheduler_.post(wait.then);
    return true;
  });
}

void Accounts::refresh(const std::set<uid_t>& present) {
  for (const Question& question : followed_) ask(question);
  for (const uid_t uid : present) ask({Kind::name_of_uid, std::to_string(uid)});
}

void Accounts::ask(const Question& question, bool even_if_early) {
  Inquiry& inquiry = inquiries_[question];
  const TimePoint now = scheduler_.now();
  if (inquiry.under_way_since || (now < inquiry.next_at && !even_if_early)) return;
  inquiry.under_way_since = now;
  errands_.run([this, question, earlier = inquiry.answer] {
    return [this, question, answer = settle(question, earlier)] { note(question, answer); };
  });
}

std::optional<std::string> Accounts::settle(const Question& question, const std::string& earlier) {
  if (std::string answer = look_up(question); !answer.empty()) return answer;
  if (question.first == Kind::name_of_uid || !as_id(earlier)) return std::nullopt;
  // If the id that the name had is found, the directory is up, and the id may be another's by now.
  const Kind reverse = question.first == Kind::uid_of_name ? Kind::name_of_uid : Kind::name_of_gid;
  if (look_up({reverse, earlier}).empty()) return std::nullopt;
  return look_up(question);
}

std::string Accounts::look_up(const Question& question) {
  const auto& [kind, key] = question;
  const bool of_group = kind == Kind::gid_of_name || kind == Kind::name_of_gid;
  // A group's entry lists its members.
  std::vector<char> buffer((of_group ? 16_MiB : 64_KiB).count());
  if (of_group) {
    group entry{};
    group* found = nullptr;
    if (kind == Kind::gid_of_name) {
      getgrnam_r(key.c_str(), &entry, buffer.data(), buffer.size(), &found);
      return found != nullptr ? std::to_string(found->gr_gid) : "";
    }
    getgrgid_r(std::stoul(key), &entry, buffer.data(), buffer.size(), &found);
    return found != nullptr ? printable(found->gr_name) : "";
  }
  passwd entry{};
  passwd* found = nullptr;
  if (kind == Kind::uid_of_name) {
    getpwnam_r(key.c_str(), &entry, buffer.data(), buffer.size(), &found);
    return found != nullptr ? std::to_string(found->pw_uid) : "";
  }
  getpwuid_r(std::stoul(key), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? printable(found->pw_name) : "";
}

void Accounts::note(const Question& question, const std::optional<std::string>& answer) {
  Inquiry& inquiry = inquiries_.at(question);
  inquiry.under_way_since.reset();
  const bool found = answer && !answer->empty();
  const bool is_news = answer && std::exchange(inquiry.answer, *answer) != *answer;
  inquiry.failures = found ? 0 : is_news ? 1 : inquiry.failures + 1;
  const Duration retry_pause = std::min<Duration>(inquiry.failures * 1s, longest_retry_pause);
  inquiry.next_at = scheduler_.now() + (found ? answer_life : retry_pause);

  if (inquiry.failures == 1 && followed_.contains(question)) {
    if (!inquiry.answer.empty()) {
      log_warning("The {} {} cannot be found now, and is still taken to have the id {}.",
                  kind_names[static_cast<size_t>(question.first)], quote(question.second),
                  inquiry.answer);
    } else if (question.first == Kind::gid_of_name) {
      log_warning(
          "admin_group: the group {} cannot be found, and makes nobody an administrator until it "
          "is. Check it with `getent group`.",
          quote(question.second));
    } else {
      log_warning(
          "[users.{}]: no such user can be found. Until one is, these caps also bind each user "
          "whose name cannot be found. Check it with `getent passwd`, or write the uid.",
          printable(question.second));
    }
  }
  if (is_news) {
    // The state folder's health covers a failure.
    (void)save();
    on_change_();
  }
  end_waits();
}

Result<> Accounts::save() const {
  std::string content;
  for (const auto& [question, inquiry] : inquiries_) {
    if (inquiry.answer.empty()) continue;
    content += text("{}\t{}\t{}\n", kind_names[static_cast<size_t>(question.first)],
                    printable(question.second), inquiry.answer);
  }
  return replace_file(file_, content);
}

// What is damaged is only looked up again.
void Accounts::load() {
  std::ifstream file{file_};
  std::string kind;
  std::string key;
  std::string answer;
  while (std::getline(file, kind, '\t') && std::getline(file, key, '\t') &&
         std::getline(file, answer) && !file.eof()) {
    const auto* name = std::ranges::find(kind_names, kind);
    if (name == kind_names.end()) return;
    inquiries_[{static_cast<Kind>(name - kind_names.begin()), key}].answer = printable(answer);
  }
}

}  // namespace vrampool
