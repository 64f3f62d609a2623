#include "libclient/link/membership.hpp"

#include <fcntl.h>

#include <cerrno>

#include "ipc/identity.hpp"

namespace vrampool {
namespace {

// Other requests count up from 1.
constexpr RequestId join_request{UINT64_MAX};

}  // namespace

Message Membership::ask_to_join(wire::JoinT join) {
  stage_ = Stage::asking;
  describe_process(join);
  job_.describe(join, job_options_);
  if (!job_name_.empty()) join.job = job_name_;
  join.lease = lease_.name();
  Message message{std::move(join)};
  message.request = join_request;
  if (stats_page_.size() != 0) {
    message.fds.emplace_back(fcntl(stats_page().get(), F_DUPFD_CLOEXEC, 0));
  }
  return message;
}

Result<> Membership::hear(Received& received) {
  const Message& message = received.message;
  if (const auto* policy = message.as<wire::PolicyT>()) {
    (void)job_options_.emplace().set_all(policy->options);
    if (stage_ == Stage::joined) stage_ = Stage::admitted;
  } else if (message.as<wire::RenewLeaseT>() != nullptr) {
    if (received.fds.size() == 1) lease_.renew(std::move(received.fds));
  } else if (is_answer(message) && message.as<wire::QueuedT>() != nullptr) {
    stage_ = Stage::queued;
  } else if (is_answer(message)) {
    TRY_VALUE(joined, message.expect<wire::JoinedT>());
    TRY(accept(*joined, std::move(received.fds)));
    stage_ = Stage::joined;
  }
  return {};
}

// A daemon that refuses the connection itself gives its reason with no request's id.
bool Membership::is_answer(const Message& message) const {
  return stage_ < Stage::joined &&
         (message.request == join_request || message.as<wire::FailureT>() != nullptr);
}

Result<> Membership::accept(const wire::JoinedT& joined, ClosedOnFork fds) {
  if (joined.lease == lease_.name()) return {};
  if (!joined.notice.empty()) tell_(joined.notice);
  const bool first = stats_page_.size() == 0;
  if (fds.size() != (first ? 2 : 1)) return os_error(EMFILE, "Cannot receive the lease");
  if (first) {
    stats_page_ = fds.take_last();
    job_name_ = joined.job;
  }
  return lease_.replace(joined.lease, std::move(fds));
}

}  // namespace vrampool
