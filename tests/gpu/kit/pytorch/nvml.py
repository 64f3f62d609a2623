"""What NVML says is in use on the pool's GPUs."""

import ctypes
import time

from pool import status
from stage import MIB


def used_bytes():
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    assert nvml.nvmlInit_v2() == 0
    used = 0
    for each in status()["devices"]:
        device, memory = ctypes.c_void_p(), (ctypes.c_uint64 * 3)()
        assert nvml.nvmlDeviceGetHandleByUUID(each["uuid"].encode(), ctypes.byref(device)) == 0
        assert nvml.nvmlDeviceGetMemoryInfo(device, memory) == 0
        used += memory[2]
    return used


class Comparison:
    """From now on, by how much NVML's figure and the pool's have changed."""

    def __init__(self):
        self.start = self.read()

    @staticmethod
    def read():
        there = [device for job in status()["jobs"] for device in job["devices"]]
        return used_bytes(), sum(device["counted_bytes"] for device in there)

    def expect_agreement(self, stage):
        # A stream-ordered pool is read ten times a second.
        deadline = time.monotonic() + 3
        while True:
            used, counted = (now - then for now, then in zip(self.read(), self.start, strict=True))
            agree = abs(used - counted) <= 8 * MIB + counted // 100
            if agree or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        print(f"{stage:15} NVML {used / MIB:+8.1f} MiB, counted {counted / MIB:+8.1f} MiB")
        assert agree and counted > 0, "The count is not what the driver has allocated."
