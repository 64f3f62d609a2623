#include "base/timeline.hpp"

#include <nvtx3/nvToolsExt.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace vrampool {
namespace {

// Comes before every other call: NVTX's first one rewrites its table of functions, with no lock.
nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t const handle = nvtxDomainCreateA("vrampool");
  return handle;
}

nvtxEventAttributes_t event_with(const char* message) {
  return {.version = NVTX_VERSION,
          .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
          .messageType = NVTX_MESSAGE_TYPE_ASCII,
          .message = {.ascii = message}};
}

}  // namespace

TimelineRange::TimelineRange(const char* name, Bytes size) {
  nvtxEventAttributes_t event = event_with(name);
  event.payloadType = size ? NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 : NVTX_PAYLOAD_UNKNOWN;
  event.payload.ullValue = size.count();
  id_ = nvtxDomainRangeStartEx(domain(), &event);
}

TimelineRange::~TimelineRange() { nvtxDomainRangeEnd(domain(), id_); }

void mark_timeline(const std::string& message) {
  const nvtxEventAttributes_t event = event_with(message.c_str());
  nvtxDomainMarkEx(domain(), &event);
}

void name_thread_on_timeline(const std::string& name) {
  domain();
  nvtxNameOsThreadA(syscall(SYS_gettid), name.c_str());
}

}  // namespace vrampool
