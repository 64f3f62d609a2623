// For LD_PRELOAD: a directory of users whose state is the word in the file $DIRECTORY_STATE. It is
// "up", "failing", "empty" as one that is offline can be, "hung", or "reused" once its ids have
// gone to other names.
#include <grp.h>
#include <pwd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace {

struct Account {
  const char* name;
  uid_t id;
};
// Each is a user and a group.
constexpr std::array<Account, 2> accounts{{{"capped", 54001}, {"favoured", 54002}}};

template <class Entry, class Matches, class Fill>
int look_up(Entry* entry, Entry** found, Matches matches, Fill fill) {
  *found = nullptr;
  std::string state;
  const char* path = std::getenv("DIRECTORY_STATE");
  while (path != nullptr && (!(std::ifstream{path} >> state) || state == "hung")) {
    std::this_thread::sleep_for(std::chrono::milliseconds{10});
  }
  for (const Account& account : accounts) {
    const Account now{state == "reused" ? "successor" : account.name, account.id};
    if ((state != "up" && state != "reused") || !matches(now)) continue;
    *entry = fill(const_cast<char*>(now.name), now.id);
    *found = entry;
  }
  return state == "failing" ? EIO : 0;
}

passwd user(char* name, uid_t id) { return {.pw_name = name, .pw_uid = id, .pw_gid = id}; }
group team(char* name, gid_t id) { return {.gr_name = name, .gr_gid = id}; }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved names
#pragma GCC visibility push(default)

int getpwuid_r(uid_t uid, passwd* entry, char*, size_t, passwd** found) {
  return look_up(
      entry, found, [&](const Account& account) { return account.id == uid; }, user);
}

int getpwnam_r(const char* name, passwd* entry, char*, size_t, passwd** found) {
  return look_up(
      entry, found, [&](const Account& account) { return std::string{name} == account.name; },
      user);
}

int getgrnam_r(const char* name, group* entry, char*, size_t, group** found) {
  return look_up(
      entry, found, [&](const Account& account) { return std::string{name} == account.name; },
      team);
}

int getgrgid_r(gid_t gid, group* entry, char*, size_t, group** found) {
  return look_up(
      entry, found, [&](const Account& account) { return account.id == gid; }, team);
}

#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
