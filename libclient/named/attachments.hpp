// The named segments that one client has open.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "base/mutex.hpp"
#include "libclient/link/holdings.hpp"

namespace vrampool {

class Attachment;

// Thread-safe.
class Attachments {
 public:
  Attachments();
  // Closes them all.
  ~Attachments();

  AttachmentId new_id() { return AttachmentId{++last_id_}; }
  void add(std::unique_ptr<Attachment> attachment) EXCLUDES(mutex_);
  void close(Attachment* attachment) EXCLUDES(mutex_);
  // Ends the closes that a graph capture had put off.
  void finish_closes() EXCLUDES(mutex_);

 private:
  std::atomic<uint64_t> last_id_ = 0;
  Mutex mutex_;
  std::map<Attachment*, std::unique_ptr<Attachment>> open_ GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<Attachment>> closing_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
