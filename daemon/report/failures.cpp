// Requests that are refused. Each failure is counted, logged and recorded here, so that the
// metrics, the log and `vrampool why` agree.
#include "daemon/server.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {

Server::Failure Server::describe_failure(const Client& client, DeviceId id, Cause cause,
                                         Bytes asked, Bytes block, const std::string& detail,
                                         const std::string& segment) {
  const Job& job = roster_.job(client.job);
  const Terms& terms = ledger().job(job.id).terms;
  std::string message =
      explain({cause, job.name, job.user.uid, id, asked, block, device(id).size(),
               terms.devices[number(id)], terms.wait, terms.turns != Turns::none, detail, segment},
              reporter_.snapshot());
  return {job.id,
          id,
          cause,
          {std::time(nullptr), job.name, job.user.name, job.user.uid, client.pid, client.command,
           client.origin, device(id).info().uuid, cause_names[number(cause)], std::move(message)}};
}

void Server::record(const Failure& failure) {
  const std::string& message = failure.record.message;
  arbiter_.count_failure(failure.job, failure.device, failure.cause);
  log_warning("{}", message.substr(0, message.find('\n')));
  failures_.add(failure.record);
}

Error Server::record_failure(const Client& client, DeviceId id, Cause cause, Bytes asked,
                             Bytes block, const std::string& detail, const std::string& segment) {
  const Failure failure = describe_failure(client, id, cause, asked, block, detail, segment);
  record(failure);
  return {Status::out_of_memory, failure.record.message};
}

void Server::refuse_growth(const PendingGrow& pending, Cause cause, const Error& reason) {
  const Request& request = pending.request;
  Failure failure = describe_failure(roster_.client(request.client), request.device, cause,
                                     request.bytes, pending.block, reason.message, {});
  const Error reply{reason.status, failure.record.message};
  const bool may_recover = pending.may_recover && reason.status == Status::out_of_memory;
  if (may_recover && undecided_[request.client].size() < max_unanswered_requests) {
    undecided_[request.client].emplace(pending.asker.request, std::move(failure));
  } else {
    record(failure);
  }
  fail(pending, reply);
}

void Server::on_verdict(ClientId client, const wire::VerdictT& verdict) {
  const auto entry = undecided_[client].extract(RequestId{verdict.request});
  if (entry && !verdict.recovered) record(entry.mapped());
}

void Server::record_undecided(ClientId client) {
  const auto entry = undecided_.extract(client);
  if (!entry) return;
  for (const auto& [request, failure] : entry.mapped()) record(failure);
}

}  // namespace vrampool
