"""Hugging Face, Lightning and Accelerate with no option, in a pool with room for one peak."""

import os
import time
from pathlib import Path

from pool import started_pool, watch_until
from stage import DEVICE, MIB, STAGE, has_module, skip
from trainer import Trainer, expect_same_losses

NEEDS = {
    "huggingface": ("transformers", "accelerate"),
    "lightning": ("transformers", "lightning"),
    "accelerate": ("transformers", "accelerate"),
}
NAMES = [name for name, modules in NEEDS.items() if all(map(has_module, modules))]
# Steps, width and batch. A turn lasts 2 s.
SIZES = {"gpu": (300, 256, 64), "simulation": (14, 32, 64), "host": (3, 32, 2)}[STAGE]


def train_together(pooled):
    script = Path(__file__).with_name("framework_trainer.py")
    trainers = []
    for name in NAMES:
        before = ["vrampool", "run", "--job", name, "--"] if pooled else []
        trainers.append(Trainer(script, [name, *map(str, SIZES)], before, HF_HUB_OFFLINE="1"))
    # Their imports take different times, and one could end before the next began.
    for trainer in trainers:
        trainer.wait_until_it_prints("ready\n")
    began = time.monotonic()
    for trainer in trainers:
        trainer.process.stdin.close()
    if pooled:
        watch_until([trainer.process for trainer in trainers])
    reports = [trainer.report() for trainer in trainers]
    peaks = [report["peak_allocated_bytes"] // MIB for report in reports]
    title = "In the pool" if pooled else "With stock PyTorch"
    print(f"{title}, {NAMES} finish in {time.monotonic() - began:.1f} s; GPU peaks of {peaks} MiB")
    return reports


if not NAMES:
    skip("this Python lacks transformers, or both accelerate and lightning")
print(f"{len(NAMES)} of the {len(NEEDS)} frameworks are installed.")
# Each would take all the GPUs that it sees.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

stock = train_together(pooled=False)
# PyTorch counts no CPU tensors.
peak = max(report["peak_allocated_bytes"] for report in stock) if DEVICE == "cuda" else 512 * MIB
capacity = peak * 7 // 4 // MIB
print(f"The pool has {capacity} MiB.")
with started_pool("--capacity", f"{capacity}MiB"):
    pooled = train_together(pooled=True)
for name, before, after in zip(NAMES, stock, pooled, strict=True):
    assert DEVICE != "cuda" or after["allocator"] == "vrampool", after
    expect_same_losses([before, after], f"{name} has stock PyTorch's losses in the pool")
