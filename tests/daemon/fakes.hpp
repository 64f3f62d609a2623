// What stands in for the event loop, a socket, the driver and report/.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "daemon/jobs/explainer.hpp"
#include "daemon/transport/dispatcher.hpp"
#include "device/backend.hpp"

namespace vrampool::test {

// Time passes, and callbacks run, only when a test says so.
class ManualScheduler final : public Scheduler {
 public:
  TimePoint now() const override { return now_; }
  void post(Callback callback) override;
  void post_at(TimePoint at, Callback callback) override;

  // Waits for one to be posted, and throws if none is.
  void run_one();
  void advance(Duration duration);

 private:
  TimePoint now_ = TimePoint{} + 1h;
  std::multimap<TimePoint, Callback> timers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Callback> posted_;
};

class FakeSession final : public Session {
 public:
  FakeSession(Dispatcher& dispatcher, uid_t uid);

  void send(Message message) override;
  void send_if_possible(Message message) override { send(std::move(message)); }
  void discard(std::vector<UniqueFd> fds) override { discarded += fds.size(); }
  void close() override;
  bool is_open() const override { return open_; }

  // As the client would. Each message gets an id of its own.
  RequestId say(Message message);
  // Null until it has come.
  const Message* answer(RequestId request) const;
  // Of a Failure. It is `ok` for any other answer, and unset until there is one.
  std::optional<Status> status(RequestId request) const;

  template <class Body>
  std::vector<const Body*> all() const {
    std::vector<const Body*> bodies;
    for (const Message& message : received_) {
      if (const Body* body = message.as<Body>()) bodies.push_back(body);
    }
    return bodies;
  }

  size_t discarded = 0;
  // The client's lock on its lease.
  UniqueFd lock;

 private:
  Dispatcher& dispatcher_;
  bool open_ = true;
  uint64_t last_request_ = 0;
  std::deque<Message> received_;
};

// Two devices, "a" and "b". It has only the daemon's side.
class FakeBackend final : public Backend {
 public:
  BackendKind kind() const override { return BackendKind::host; }
  std::span<const DeviceInfo> devices() const override { return devices_; }
  Result<Handle> create(int device, Bytes size, Sharing sharing) override;
  Result<Handle> create_pinned(int device, Bytes size) override;
  Result<UniqueFd> export_fd(const Handle& handle) override;
  Result<std::optional<Bytes>> used(int device) override {
    return device == 0 ? std::optional{in_use.load()} : std::nullopt;
  }

  Result<Reservation> reserve(Bytes, Address) override { return unused(); }
  Result<Mapping> map(int, Address, Bytes, const UniqueFd&) override { return unused(); }
  Result<> allow(const RawMapping&, std::span<const int>, Access) override { return unused(); }
  Result<> unmap(Mapping&) override { return unused(); }
  Result<bool> can_access(int, int) override { return unused(); }
  Result<bool> has_context(int) override { return unused(); }
  Result<> make_context(int) override { return unused(); }
  Result<Event> record(int, Stream) override { return unused(); }
  Result<Event> record_blocking_streams(int) override { return unused(); }
  Result<Event> record_all_streams(int) override { return unused(); }
  Result<bool> is_blocking(int, Stream) override { return unused(); }
  Result<bool> has_passed(const Event&) override { return unused(); }
  Result<> synchronize(int) override { return unused(); }
  Result<uint64_t> capture_of(int, Stream) override { return unused(); }
  Result<OwnedStream> create_stream(int) override { return unused(); }
  Result<> write(int, Address, std::span<const std::byte>) override { return unused(); }
  Result<> read(int, Address, std::span<std::byte>) override { return unused(); }
  Result<> copy(int, Address, Address, Bytes) override { return unused(); }

  // How many of a device's next chunks meet "out of memory".
  std::array<std::atomic<int>, 2> refusals{};
  std::array<std::atomic<int>, 2> created{};
  std::atomic<int> handles = 0;
  // What NVML would say of the first device.
  std::atomic<Bytes> in_use{};

 private:
  static Error unused() { return {Status::unsupported, "The daemon makes no such call."}; }
  void destroy(const RawHandle&) override { --handles; }
  void destroy(const RawReservation&) override {}
  void destroy(const RawMapping&) override {}
  void destroy(const RawEvent&) override {}
  void destroy(const RawStream&) override {}

  const std::array<DeviceInfo, 2> devices_{{{"a", "A", 1_GiB, 2_MiB}, {"b", "B", 1_GiB, 2_MiB}}};
};

class FakeExplainer final : public Explainer {
 public:
  Error refuse(const Refusal& refusal) override;
  Error refuse_block(const Refusal& refusal, std::optional<RequestId> request) override;
  Error refuse_guarantee(ClientId client, const Admission& admission) override;

  std::vector<Refusal> refusals;
  std::vector<RequestId> awaiting_verdict;
};

}  // namespace vrampool::test
