#include "daemon/transport/dispatcher.hpp"

#include "daemon/system/limits.hpp"

namespace vrampool {

void Dispatcher::on_message(Session& session, const Message& message) {
  if (const auto* cancel = message.as<wire::CancelT>()) {
    return withdrawn.tell(session, RequestId{cancel->request});
  }
  if (const auto notice = notices_.find(message.body.type); notice != notices_.end()) {
    return notice->second.tell(session, message);
  }
  const Reply reply{session, message.request};
  if (const auto handled = on_request(reply, message); !handled) reply.send(handled.error());
}

Result<> Dispatcher::on_request(const Reply& reply, const Message& message) {
  const Session& session = reply.session();
  if (!session.greeted && message.as<wire::HelloT>() == nullptr) {
    return error(Status::protocol, "A connection must begin with a Hello.");
  }
  if (session.unanswered > max_unanswered_requests) {
    return error(Status::denied,
                 "This connection has {} requests under way. Wait for their answers.",
                 max_unanswered_requests);
  }
  const auto handler = requests_.find(message.body.type);
  const bool known = handler != requests_.end();
  if (!known || handler->second.cost == Cost::growing) TRY(spend(session.user.uid));
  if (known) return handler->second.call(reply, message);
  return error(Status::unsupported, "vrampoold {} does not know this request. Upgrade the daemon.",
               VRAMPOOL_VERSION_TEXT);
}

Result<> Dispatcher::spend(uid_t uid) {
  if (++spent_[uid] <= max_costly_requests_per_second) return {};
  return error(
      Status::denied,
      "This user has made more than {} requests to join, or for status, why, history, set, trim, "
      "segment ls or segment rm, in one second. Ask less often.",
      max_costly_requests_per_second);
}

void Dispatcher::on_close(Session& session) {
  withdrawn.tell(session, std::nullopt);
  closed.tell(session);
}

}  // namespace vrampool
