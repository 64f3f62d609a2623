"""Whether cuCheckpointProcess* could pause a program that has no heap. It needs no PyTorch."""

import ctypes
import tempfile
import time

from nvml import used_bytes
from plain import build, stages
from pool import started_pool
from stage import MIB, expect_computed, skip


def checkpoint_and_restore(driver, pid):
    for call in ("Lock", "Checkpoint", "Restore", "Unlock"):
        before, began = used_bytes(), time.perf_counter()
        # Each takes a struct of 64 bytes, in which zeros are the defaults.
        result = getattr(driver, f"cuCheckpointProcess{call}")(pid, bytes(64))
        seconds, change = time.perf_counter() - began, (used_bytes() - before) / MIB
        print(f"{call:10} gave {result} in {seconds:.2f} s, and NVML shows {change:+.0f} MiB.")
        if result != 0 and call in ("Lock", "Checkpoint"):
            driver.cuCheckpointProcessUnlock(pid, bytes(64))
            return


with tempfile.TemporaryDirectory() as folder, started_pool():
    program = build(folder)
    undisturbed = dict(stages([program]))
    driver = ctypes.CDLL("libcuda.so.1")
    if not hasattr(driver, "cuCheckpointProcessLock"):
        skip("this driver has no cuCheckpointProcessLock, which came with 570")
    assert driver.cuInit(0) == 0
    pids, figures = [], {}
    for stage, figure in stages([program], pids.append):
        figures[stage] = figure
        if stage == "stream-ordered":
            checkpoint_and_restore(driver, pids[0])

expect_computed(figures["sum"] == undisturbed["sum"] > 0, "the program went on with its data")
