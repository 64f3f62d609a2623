// What memory is. The daemon and the client reach the driver only through this interface.
#pragma once

#include <sys/types.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/ids.hpp"
#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool {

class Backend;

// Something of a backend's that must be given back. It must not outlive the backend.
template <class Raw>
class Owned {
 public:
  Owned() = default;
  Owned(Backend& backend, Raw raw) : backend_(&backend), raw_(raw) {}
  Owned(Owned&& other) noexcept
      : backend_(std::exchange(other.backend_, nullptr)), raw_(other.raw_) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(backend_, other.backend_);
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Owned();

  explicit operator bool() const { return backend_ != nullptr; }
  const Raw* operator->() const { return &raw_; }
  const Raw& operator*() const { return raw_; }
  // Gives up ownership.
  void release() { backend_ = nullptr; }

 private:
  Backend* backend_ = nullptr;
  Raw raw_{};
};

// In all of these, `device` is this process's ordinal.
struct RawReservation {
  Address base;
  Bytes size;
};
struct RawHandle {
  uint64_t value;
  Bytes size;
};
struct RawMapping {
  int device;
  Address base;
  Bytes size;
};
struct RawEvent {
  int device;
  void* value;
};
struct RawStream {
  int device;
  Stream value;
};

using Reservation = Owned<RawReservation>;
using Handle = Owned<RawHandle>;
using Mapping = Owned<RawMapping>;
using Event = Owned<RawEvent>;
using OwnedStream = Owned<RawStream>;

enum class BackendKind : uint8_t { cuda, host };
// The preload neither counts nor gates vrampool's own calls of the driver.
enum class Calls : uint8_t { own, of_program };
enum class Access : uint8_t { read, read_write };
// Whether one process will map a chunk, or several.
enum class Sharing : uint8_t { one_tenant, shared };

struct DeviceInfo {
  std::string uuid;
  std::string name;
  Bytes total;
  Bytes granularity;
};

// As the driver counts it. The pid is that of the machine's first PID namespace.
struct GpuProcess {
  pid_t pid = 0;
  Bytes bytes;
};

// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual BackendKind kind() const = 0;
  // The devices this process can see, by ordinal.
  virtual std::span<const DeviceInfo> devices() const = 0;

  // The daemon's side. None of it makes a CUDA context.

  // `hint` may be 0, and may be ignored.
  virtual Result<Reservation> reserve(Bytes size, Address hint) = 0;
  // Fails with Status::out_of_memory when the device is full.
  virtual Result<Handle> create(int device, Bytes size, Sharing sharing) = 0;
  // A shared chunk of pinned host memory, on the NUMA node of `device`.
  virtual Result<Handle> create_pinned(int device, Bytes size) = 0;
  // The fd is empty if the chunk needs none, which is so for the host's private chunks.
  virtual Result<UniqueFd> export_fd(const Handle& handle) = 0;
  // What all programs together use of the device, or nothing where that has no meaning.
  virtual Result<std::optional<Bytes>> used(int device) = 0;
  // These two are for people to read, and give nothing where nvidia-smi would show nothing.
  virtual std::optional<unsigned> index_of(int /*device*/) { return {}; }
  virtual std::vector<GpuProcess> processes_on(int /*device*/) { return {}; }

  // The client's side.

  // Maps a whole chunk, which stays inaccessible until allow(). The fd may be closed afterwards.
  virtual Result<Mapping> map(int device, Address at, Bytes size, const UniqueFd& fd) = 0;
  // `range` is made of whole, adjacent mappings.
  virtual Result<> allow(const RawMapping& range, std::span<const int> devices, Access access) = 0;
  // The caller has waited for all work on the mapping. On failure it stays mapped.
  virtual Result<> unmap(Mapping& mapping) = 0;
  virtual Result<bool> can_access(int device, int owner) = 0;
  // Whether any code in this process has a context on the device. It makes none.
  virtual Result<bool> has_context(int device) = 0;
  // As mapping a chunk would.
  virtual Result<> make_context(int device) = 0;

  // Events behind the work queued so far. Each is empty if a capture is seen to be in the way.

  // On `stream`. It harms no capture, but on the legacy stream it is the next one.
  virtual Result<Event> record(int device, Stream stream) = 0;
  // On all the streams that are blocking, or were. It breaks a capture on one that begins
  // meanwhile.
  virtual Result<Event> record_blocking_streams(int device) = 0;
  // On all streams. It breaks a capture on a non-blocking one, and with a driver before 555 it
  // waits for the work.
  virtual Result<Event> record_all_streams(int device) = 0;

  // Whether record_all_streams() does not wait.
  virtual bool can_poll_all_streams() const { return true; }

  // Whether the legacy stream waits for `stream`.
  virtual Result<bool> is_blocking(int device, Stream stream) = 0;
  virtual Result<bool> has_passed(const Event& event) = 0;
  // Blocks until the work on all of the device's streams is done.
  virtual Result<> synchronize(int device) = 0;
  // The id of the graph capture that `stream` is part of, or 0.
  virtual Result<uint64_t> capture_of(int device, Stream stream) = 0;

  virtual Result<OwnedStream> create_stream(int device) = 0;
  // These return when the copy is complete.
  virtual Result<> write(int device, Address to, std::span<const std::byte> from) = 0;
  virtual Result<> read(int device, Address from, std::span<std::byte> to) = 0;
  // `device` has access to both ranges.
  virtual Result<> copy(int device, Address to, Address from, Bytes size) = 0;

 private:
  template <class Raw>
  friend class Owned;
  virtual void destroy(const RawReservation& reservation) = 0;
  virtual void destroy(const RawHandle& handle) = 0;
  virtual void destroy(const RawMapping& mapping) = 0;
  virtual void destroy(const RawEvent& event) = 0;
  virtual void destroy(const RawStream& stream) = 0;
};

template <class Raw>
Owned<Raw>::~Owned() {
  if (backend_ != nullptr) backend_->destroy(raw_);
}

std::string to_text(BackendKind kind);
Result<BackendKind> parse_backend(std::string_view input);

// The UUIDs of the devices that this process sees, unless it has a context on one already.
Result<std::vector<std::string>> devices_to_start_on(Backend& backend);

}  // namespace vrampool
