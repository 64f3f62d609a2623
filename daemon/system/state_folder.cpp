#include "daemon/system/state_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <fstream>

#include "base/text.hpp"
#include "base/uuid.hpp"
#include "daemon/system/deleted_leases.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {

namespace fs = std::filesystem;

Result<StateFolder> StateFolder::open(const fs::path& path) {
  StateFolder state{path};
  TRY(state.reopen());
  return state;
}

Result<> StateFolder::reopen() {
  const std::string name = quote(path_.native());
  std::error_code failure;
  fs::create_directories(path_, failure);
  // A second fd of the same folder would wait for the first one's lock.
  UniqueFd folder{is_at(lock_, path_) ? fcntl(lock_.get(), F_DUPFD_CLOEXEC, 0)
                                      : ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  struct stat file {};
  if (failure || !folder || fstat(folder.get(), &file) != 0) {
    return os_error(failure ? failure.value() : errno,
                    text("Cannot use the state folder {} (choose one with --state-dir)", name));
  }
  if (file.st_uid != geteuid()) {
    return error(Status::denied,
                 "The state folder {} belongs to uid {}, who could forge leases. Choose one of "
                 "uid {} with --state-dir.",
                 name, file.st_uid, geteuid());
  }
  if (flock(folder.get(), LOCK_EX | LOCK_NB) != 0) {
    // No fault of the config's: the last daemon may be slow to end.
    return error(Status::system,
                 "The state folder {} is in use by a running daemon. Stop that one, or give this "
                 "one its own --socket and --state-dir.",
                 name);
  }
  is_new_ = mkdirat(folder.get(), "leases", 0700) == 0;
  if (is_new_ || errno == EEXIST) {
    if (UniqueFd leases{openat(folder.get(), "leases", O_RDONLY | O_DIRECTORY | O_CLOEXEC)}) {
      lock_ = std::move(folder);
      leases_ = std::move(leases);
      return {};
    }
  }
  return os_error(errno, text("Cannot write to the state folder {}", name));
}

bool StateFolder::is_whole() const {
  const std::array files{segments_file(), failures_file(), accounts_file(), job_number_file()};
  return is_at(leases_, path_ / "leases") && std::ranges::all_of(files, [](const fs::path& file) {
           return access(file.c_str(), F_OK) == 0;
         });
}

Result<> StateFolder::probe() const {
  const fs::path path = path_ / "probe";
  // More than a file system keeps in an inode.
  Result<> written = replace_file(path, std::string((4_KiB).count(), ' '));
  unlink(path.c_str());
  return written;
}

void StateFolder::mend() {
  const bool gone = !is_whole();
  Result<> usable = gone ? reopen() : Result<>{};
  if (usable) usable = probe();
  const bool was_well = trouble_.empty();
  if (!usable) {
    trouble_ = text(
        "The state folder is full or gone, so new jobs cannot join and a restart "
        "could lose track of running ones. {}. Make room there, or restart the "
        "daemon if it cannot make the folder again.",
        usable.error().message);
    if (was_well) log_line(Severity::error, trouble_);
    return;
  }
  if (was_well && !gone) return;
  trouble_.clear();
  log_warning("The state folder {} was full or gone, and is written again.", quote(path_.native()));
  must_be_written.tell();
}

Result<> StateFolder::check() {
  if (!trouble_.empty() || !is_whole()) mend();
  if (trouble_.empty()) return {};
  return Error{Status::system, trouble_};
}

Result<LeaseFile> StateFolder::new_lease() const {
  return LeaseFile::open(path_ / "leases" / random_token());
}

Result<std::vector<std::pair<LeaseFile, wire::LeaseT>>> StateFolder::live_leases() const {
  std::vector<std::pair<LeaseFile, wire::LeaseT>> leases;
  std::error_code failure;
  for (const fs::directory_entry& entry : fs::directory_iterator{path_ / "leases", failure}) {
    // The daemon makes nothing else here.
    if (std::error_code ignored; !fs::is_regular_file(entry.symlink_status(ignored))) continue;
    TRY_VALUE(lease, LeaseFile::open(entry.path()));
    auto record = lease.read();
    if (record && !this_boot().empty() && record->awaits_lock_in == this_boot())
      lease.await_lock_of(record->pid);
    if (lease.is_locked()) {
      if (record) {
        leases.emplace_back(std::move(lease), std::move(*record));
        continue;
      }
      log_warning(
          "The lease {} is damaged: {}. Its client's memory counts as outside the pool "
          "until it reconnects.",
          quote(entry.path().native()), record.error().message);
    }
    lease.remove();
  }
  if (failure) {
    return os_error(failure.value(), text("Cannot list the leases in {}", quote(path_.native())));
  }
  for (LeaseFile& lease : find_deleted_leases(path_ / "leases")) {
    const bool renewed = std::ranges::any_of(
        leases, [&](const auto& live) { return live.first.name() == lease.name(); });
    auto record = lease.read();
    if (!renewed && record && lease.is_locked())
      leases.emplace_back(std::move(lease), std::move(*record));
  }
  return leases;
}

uint64_t StateFolder::last_job_number() const {
  const fs::path path = job_number_file();
  std::ifstream file{path};
  uint64_t number = 0;
  if (!file || file >> number) return number;
  log_warning("{} is damaged: it holds no number. Jobs are numbered from 1 again.",
              quote(path.native()));
  return 0;
}

void StateFolder::save_job_number(uint64_t number) const {
  if (const auto saved = replace_file(job_number_file(), text("{}\n", number)); !saved) {
    log_warning("{}", saved.error().message);
  }
}

const std::string& this_boot() {
  static const std::string id = [] {
    std::string line;
    std::ifstream{"/proc/sys/kernel/random/boot_id"} >> line;
    return line;
  }();
  return id;
}

Result<> replace_file(const fs::path& path, std::string_view content) {
  const fs::path draft = path.native() + ".new";
  // Made first, so that no other user can have it open when the content goes in.
  unlink(draft.c_str());
  const UniqueFd made{::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
  if (!made) return os_error(errno, text("Cannot write {}", quote(path.native())));
  std::ofstream file{draft, std::ios::binary};
  file << content;
  file.close();
  if (!file || rename(draft.c_str(), path.c_str()) != 0) {
    return os_error(errno, text("Cannot write {}", quote(path.native())));
  }
  return {};
}

}  // namespace vrampool
