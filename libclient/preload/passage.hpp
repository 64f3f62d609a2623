// What each entry point has to do with the gate. Any that is not listed here is gated.
#pragma once

#include <cstdint>
#include <string_view>

namespace vrampool::preload {

enum class Passage : uint8_t {
  // It touches no memory of a heap's, and passes a closed gate. The stubs know this one's number.
  harmless = 0,
  // It waits for an open gate, and is in flight until it returns.
  gated,
  // It waits for an open gate, and may then wait for the daemon. So it is not in flight.
  allocates,
  // These three are gated too. An open capture counts as in flight.
  begins_capture,
  ends_capture,
  pins,
  // It waits for an open gate, which then never closes again. Work in another context would not
  // be drained, and what the table lacks may do anything.
  escapes,
};

// The arguments of a call that pins: which is the address, and which the size or -1.
struct Pinning {
  std::string_view name;
  int address;
  int size;
};
inline constexpr Pinning pinnings[] = {{"cuMemRetainAllocationHandle", 1, -1},
                                       {"cuMemGetHandleForAddressRange", 1, 2},
                                       {"cuMemSetAccess", 0, 1},
                                       {"cuPointerSetAttribute", 2, -1}};

consteval Passage passage_of(std::string_view name) {
  const auto begins = [name](auto... starts) { return (name.starts_with(starts) || ...); };
  // Questions, waits and events: a monitor may go on asking, and a free may record one.
  if (begins("cuInit", "cuDriverGet", "cuGetError", "cuGetProcAddress", "cuGetExportTable",
             "cuDeviceGet", "cuDeviceCanAccessPeer", "cuDeviceComputeCapability",
             "cuDeviceTotalMem", "cuDevicePrimaryCtxGetState", "cuDevicePrimaryCtxRetain",
             "cuCtxGet", "cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent",
             "cuCtxSynchronize", "cuThreadExchange", "cuEvent", "cuStreamGet",
             "cuStreamIsCapturing", "cuStreamQuery", "cuStreamSynchronize", "cuMemGetInfo",
             "cuMemPoolGetAttribute", "cuProfilerStop")) {
    return Passage::harmless;
  }
  // Frees and destroys, so that a paused program can end.
  if (begins("cuMemFree", "cuMemRelease", "cuMemUnmap", "cuMemAddressFree", "cuMemHostUnregister",
             "cuMemPoolTrimTo", "cuMemPoolDestroy", "cuDeviceGraphMemTrim", "cuArrayDestroy",
             "cuMipmappedArrayDestroy", "cuTexObjectDestroy", "cuSurfObjectDestroy",
             "cuStreamDestroy", "cuGraphDestroy", "cuGraphExecDestroy", "cuUserObjectRelease",
             "cuModuleUnload", "cuLibraryUnload", "cuLinkDestroy", "cuIpcCloseMemHandle",
             "cuDestroyExternal", "cuDevicePrimaryCtxRelease")) {
    return Passage::harmless;
  }
  if (begins("cuMemAlloc", "cuMemCreate", "cuArrayCreate", "cuArray3DCreate",
             "cuMipmappedArrayCreate")) {
    return Passage::allocates;
  }
  if (begins("cuStreamBeginCapture")) return Passage::begins_capture;
  if (begins("cuStreamEndCapture")) return Passage::ends_capture;
  if (begins("cuCtxCreate", "cuGreenCtxCreate", "cuGLCtxCreate", "cuVDPAUCtxCreate",
             "cuMulticastBindAddr", "cuCheckpointProcess")) {
    return Passage::escapes;
  }
  for (const Pinning& pinning : pinnings) {
    if (name == pinning.name) return Passage::pins;
  }
  return Passage::gated;
}

}  // namespace vrampool::preload
