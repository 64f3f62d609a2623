"""PyTorch under the preload: bytes against NVML's, launches against the profiler's, step times."""

import ctypes
import os
import subprocess
import sys

from nvml import Comparison
from pool import build_adapter, started_pool
from stage import MIB, STAGE, sized, stand_in
from trainer import TRANSFORMER, Trainer, expect_same_losses

LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")
RUNNERS = {"without": ["vrampool", "run", "--"], "with": ["vrampool", "run", "--preload", "--"]}


def launches_seen():
    calls = ctypes.CDLL(None).vrampool_preload_calls
    calls.restype = ctypes.c_uint64
    return sum(calls(f"{name}{end}".encode()) for name in LAUNCHES for end in ("", "_ptsz"))


def train_and_compare():
    import torch
    from torch import nn

    torch.backends.cudnn.enabled = stand_in("cuDNN", True, simulation=False)
    layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.Flatten(), nn.Linear(32 * 30 * 30, 512)]
    model = nn.Sequential(*layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            model(torch.ones(64, 3, 32, 32, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    step()
    comparison = Comparison()
    if torch.cuda.get_allocator_backend() == "native":
        kept = [torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")]
        step()
    else:
        kept = [ctypes.c_uint64()]
        driver = ctypes.CDLL("libcuda.so.1")
        assert driver.cuMemAlloc_v2(ctypes.byref(kept[0]), ctypes.c_size_t(300 * MIB)) == 0
    comparison.expect_agreement(torch.cuda.get_allocator_backend())

    with torch.profiler.profile() as profile:
        before = launches_seen()
        for _ in range(3):
            step()
        seen = launches_seen() - before
    on_gpu = [each.name for each in profile.events() if each.device_type.name == "CUDA"]
    kernels = [name for name in on_gpu if not name.startswith(("Memcpy", "Memset", "Optimizer."))]
    print(f"The preload saw {seen} launches, and the profiler {len(kernels)} kernels.")
    assert seen > 0 and profile.events()
    if STAGE == "gpu":
        assert seen == len(kernels), "Some work reaches the GPU past the preload's wrappers."
    else:
        print("Not judged, as the simulation has no CUPTI: that the two are equal")


def compare_steps():
    flags = [f"--steps={sized(100, 3)}", *TRANSFORMER]
    reports = {side: [] for side in RUNNERS}
    for side in sized(("without", "with", "with", "without"), ("without", "with")):
        reports[side].append(Trainer("transformer.py", flags, RUNNERS[side]).report())
    expect_same_losses(reports["without"] + reports["with"], "the preload changes no loss")
    before, after = (min(run["median_step_seconds"] for run in runs) for runs in reports.values())
    print(f"A step takes {before * 1000:.2f} ms, and {after / before - 1:+.2%} under the preload.")
    print("Step times are judged on a GPU alone.")
    assert STAGE != "gpu" or after / before < 1.01


if "VRAMPOOL_JOB" in os.environ:
    train_and_compare()
else:
    with started_pool():
        build_adapter()
        # Without the hook PyTorch keeps its own allocator, and all of its memory is counted.
        for between in ([], ["env", "-u", "VRAMPOOL_HOOK"]):
            subprocess.check_call([*RUNNERS["with"], *between, sys.executable, *sys.argv])
        compare_steps()
