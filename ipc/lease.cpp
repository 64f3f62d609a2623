#include "ipc/lease.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <boost/crc.hpp>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/text.hpp"

namespace vrampool {
namespace {

// Comes before the record. Most changed bytes leave a FlatBuffer well formed, and a wrong count of
// held bytes would be granted a second time.
struct Header {
  uint32_t size;
  uint32_t checksum;
};

uint32_t checksum_of(std::span<const uint8_t> record) {
  boost::crc_32_type crc;
  crc.process_bytes(record.data(), record.size());
  return crc.checksum();
}

bool has_lock(const UniqueFd& fd) {
  flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  // In doubt it is locked: granting a living client's memory again is the worse mistake.
  return fcntl(fd.get(), F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace

Result<> lock_lease(const UniqueFd& fd) {
  flock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  if (fcntl(fd.get(), F_SETLK, &lock) != 0) return os_error(errno, "Cannot lock the lease");
  return {};
}

bool is_at(const UniqueFd& fd, const std::filesystem::path& path) {
  struct stat held {};
  struct stat named {};
  return fstat(fd.get(), &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

Result<LeaseFile> LeaseFile::open(std::filesystem::path path) {
  UniqueFd fd{::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)};
  if (!fd) return os_error(errno, text("Cannot open the lease {}", quote(path.native())));
  return LeaseFile{std::move(path), std::move(fd)};
}

Result<UniqueFd> LeaseFile::fd_for_client() const {
  UniqueFd fd{::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW)};
  if (!fd) return os_error(errno, text("Cannot open the lease {}", quote(path_.native())));
  return fd;
}

bool LeaseFile::is_locked() const {
  if (has_lock(fd_)) {
    unlocked_client_ = 0;
    return true;
  }
  return unlocked_client_ > 0 && (kill(unlocked_client_, 0) == 0 || errno == EPERM);
}

bool LeaseFile::awaits_lock() const {
  return renewal_ ? !has_lock(renewal_) : unlocked_client_ > 0 && !has_lock(fd_);
}

bool LeaseFile::is_in_place() const { return is_at(renewal_ ? renewal_ : fd_, path_); }

Result<> LeaseFile::renew() {
  TRY_VALUE(fresh, open(path_));
  renewal_ = std::move(fresh.fd_);
  return {};
}

Result<> LeaseFile::write(const wire::LeaseT& record) const {
  // What a longer, earlier record leaves behind this one is never reached.
  const std::vector<uint8_t> body = encode(record);
  const Header header{static_cast<uint32_t>(body.size()), checksum_of(body)};
  std::vector<uint8_t> bytes(sizeof header + body.size());
  std::memcpy(bytes.data(), &header, sizeof header);
  std::memcpy(bytes.data() + sizeof header, body.data(), body.size());
  ssize_t written = pwrite(fd_.get(), bytes.data(), bytes.size(), 0);
  if (renewal_ && written == std::ssize(bytes)) {
    written = pwrite(renewal_.get(), bytes.data(), bytes.size(), 0);
  }
  if (written != std::ssize(bytes)) {
    return os_error(written < 0 ? errno : ENOSPC,
                    text("The daemon cannot write the lease {}", quote(path_.native())));
  }
  return {};
}

Result<wire::LeaseT> LeaseFile::read() const {
  std::vector<uint8_t> bytes(max_message_bytes);
  const ssize_t size = pread(fd_.get(), bytes.data(), bytes.size(), 0);
  if (size < 0) return os_error(errno, "it cannot be read");
  Header header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  if (static_cast<size_t>(size) < sizeof header + header.size) {
    return error(Status::protocol, "its {} bytes are not a whole record", size);
  }
  const std::span body{bytes.data() + sizeof header, header.size};
  if (checksum_of(body) != header.checksum) {
    return error(Status::protocol, "its checksum does not match");
  }
  return decode_lease(body);
}

void LeaseFile::remove() const { unlink(path_.c_str()); }

}  // namespace vrampool
