// The kinds of call that a test can count, fail, delay or block.
#pragma once

#include <cstdint>

namespace vrampool::sim {

enum class Call : std::uint32_t {
  init,             // cuInit
  device_query,     // cuDeviceGet*, cuDeviceTotalMem, cuDeviceCanAccessPeer, cuMemGetInfo
  granularity,      // cuMemGetAllocationGranularity
  context_retain,   // cuDevicePrimaryCtxRetain, cuCtxCreate
  context_release,  // cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxReset, cuCtxDestroy
  context_push,     // cuCtxPushCurrent, cuCtxSetCurrent
  context_pop,      // cuCtxPopCurrent
  context_synchronize,
  address_reserve,
  address_free,
  create,
  release,
  map,
  unmap,
  set_access,
  export_handle,
  import_handle,
  alloc,  // cuMemAlloc, its pitched, managed and stream-ordered forms, and making an array
  free,   // cuMemFree, cuMemFreeAsync, and destroying an array
  event_create,
  event_record,
  event_query,
  event_synchronize,
  event_destroy,
  stream_create,
  stream_destroy,
  stream_query,
  stream_synchronize,
  stream_wait_event,
  capture_begin,
  capture_end,
  capture_info,  // cuStreamGetCaptureInfo, cuStreamIsCapturing
  capture_mode,  // cuThreadExchangeStreamCaptureMode
  graph_launch,
  copy,    // cuMemcpy*
  memset,  // cuMemset*
  kernel,  // cuLaunchKernel, queue_work
  nvml_init,
  nvml_device,  // nvmlDeviceGetHandleBy*, and the questions about a device bar its memory
  nvml_memory,  // nvmlDeviceGetMemoryInfo
  other,
};

inline constexpr std::uint32_t call_kinds = static_cast<std::uint32_t>(Call::other) + 1;

}  // namespace vrampool::sim
