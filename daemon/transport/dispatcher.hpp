// Takes each message to its handler. A part adds its handlers when it is made, and a handler's
// parameters say which message it is for.
#pragma once

#include <map>

#include "daemon/system/observers.hpp"
#include "daemon/transport/reply.hpp"

namespace vrampool {

// A handler's last parameter, if it wants the message's fds. They are closed after it.
using Fds = std::span<const UniqueFd>;

// Each user may make only so many of the requests whose cost grows with the pool.
enum class Cost : uint8_t { fixed, growing };

class Dispatcher {
 public:
  // For a request. A handler that succeeds has replied, or will. Else its error is the reply.
  template <class Part, class Body, class... Extra>
  void add(Part* part, Result<> (Part::*handler)(const Reply&, const Body&, Extra...),
           Cost cost = Cost::fixed) {
    requests_[type_of<Body>] = {cost, [=](const Reply& reply, const Message& message) {
                                  return (part->*handler)(reply, *message.as<Body>(),
                                                          Extra{message.fds}...);
                                }};
  }

  // For a notice, which gets no reply. Several parts may hear the same one.
  template <class Part, class Body, class... Extra>
  void add(Part* part, void (Part::*handler)(Session&, const Body&, Extra...)) {
    notices_[type_of<Body>].add([=](Session& session, const Message& message) {
      (part->*handler)(session, *message.as<Body>(), Extra{message.fds}...);
    });
  }

  void on_message(Session& session, const Message& message);
  void on_close(Session& session);
  // Each user may spend anew.
  void begin_second() { spent_.clear(); }

  // One of a session's requests is cancelled or, since the session is closing, all.
  Observers<const Session&, std::optional<RequestId>> withdrawn;
  // It follows that.
  Observers<Session&> closed;

 private:
  struct RequestHandler {
    Cost cost;
    std::function<Result<>(const Reply&, const Message&)> call;
  };

  template <class Body>
  static constexpr wire::Body type_of = wire::BodyUnionTraits<Body>::enum_value;

  Result<> on_request(const Reply& reply, const Message& message);
  Result<> spend(uid_t uid);

  std::map<wire::Body, RequestHandler> requests_;
  std::map<wire::Body, Observers<Session&, const Message&>> notices_;
  std::map<uid_t, size_t> spent_;
};

}  // namespace vrampool
