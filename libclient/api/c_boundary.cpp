#include "libclient/api/c_boundary.hpp"

#include <pthread.h>

#include <cstdlib>
#include <cstring>

namespace vrampool {
namespace {

static_assert(static_cast<int>(Status::out_of_memory) == VRAMPOOL_ERROR_OUT_OF_MEMORY &&
              static_cast<int>(Status::system) == VRAMPOOL_ERROR_SYSTEM);

// Not a thread_local string: calls come from other libraries' destructors, after that would be
// gone.
pthread_key_t message_key() {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, std::free);
    return created;
  }();
  return key;
}

void keep_message(const char* message) {
  std::free(pthread_getspecific(message_key()));
  pthread_setspecific(message_key(), strdup(message));
}

}  // namespace

vrampool_status report(const Error& failure) noexcept {
  keep_message(failure.message.c_str());
  return static_cast<vrampool_status>(failure.status);
}

vrampool_status report(const std::exception& failure) noexcept {
  const bool memory = dynamic_cast<const std::bad_alloc*>(&failure) != nullptr;
  keep_message(memory ? "The process is out of host memory." : failure.what());
  return VRAMPOOL_ERROR_SYSTEM;
}

vrampool_range describe(const Range& range) {
  const Lane& lane = *range.segment->arena->lane;
  return {.size = sizeof(vrampool_range),
          .address = reinterpret_cast<void*>(range.begin),
          .bytes = range.size,
          .stream = reinterpret_cast<void*>(lane.key.stream),
          .graph_pool = number(lane.key.graph_pool),
          .state = range.state == Range::State::live      ? VRAMPOOL_RANGE_LIVE
                   : range.state == Range::State::pending ? VRAMPOOL_RANGE_PENDING
                                                          : VRAMPOOL_RANGE_FREE,
          .small = range.segment->arena->is_small() ? 1 : 0};
}

Result<> require(const void* argument, const char* name) {
  if (argument != nullptr) return {};
  return error(Status::invalid_argument, "The argument `{}` must not be NULL.", name);
}

Result<> check_usable(const vrampool_client* client) {
  TRY(require(client, "client"));
  if (!client->inherited()) return {};
  return error(Status::forked,
               "This client belongs to the process that forked this one. Start the child with exec "
               "(Python's 'spawn'), and connect there.");
}

}  // namespace vrampool

const char* vrampool_last_error(void) {
  const void* message = pthread_getspecific(vrampool::message_key());
  return message != nullptr ? static_cast<const char*>(message) : "";
}
