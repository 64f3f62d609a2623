// Takes the library through the handshake, and waits for each step of it.
#pragma once

#include "libclient/link/client_options.hpp"
#include "libclient/link/inbox.hpp"

namespace vrampool {

// For the thread that receives. On success the channel is open for calls.
class Joiner {
 public:
  Joiner(const ClientOptions& options, Channel& channel, Membership& membership, PoolTerms& terms,
         Inbox& inbox)
      : socket_path_(options.socket),
        is_counter_(options.counter),
        is_gated_(options.gated),
        channel_(channel),
        membership_(membership),
        terms_(terms),
        inbox_(inbox) {}

  // For the program's call to connect, which may queue for hours while daemons come and go. It
  // opens the backend that the daemon uses.
  Result<std::unique_ptr<Backend>> join();
  // One attempt, after the daemon was lost.
  Result<> rejoin(const Backend& backend);

 private:
  // `own` is this process's backend, if it has one yet.
  Result<BackendKind> greet(const Backend* own, bool interruptible);
  Result<BackendKind> greet_successor(const Error& failure, const Backend* own);
  Result<> enter(const Backend& backend, std::vector<std::string> starting);
  Result<> await_admission();

  const std::string socket_path_;
  const bool is_counter_;
  const bool is_gated_;
  Channel& channel_;
  Membership& membership_;
  PoolTerms& terms_;
  Inbox& inbox_;
};

}  // namespace vrampool
