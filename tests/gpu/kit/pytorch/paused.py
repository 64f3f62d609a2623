"""Each part is a process of its own, since a call that gets past the gate ends it."""

import random
import runpy
import subprocess
import sys
import time

from pool import build_adapter, cli, started_pool, status
from stage import MIB, STAGE, expect_computed, has_module, sized
from trainer import EXAMPLES, TRANSFORMER, Trainer, expect_same_losses

import vrampool

PAUSABLE = ["vrampool", "run", "--pause", "idle", "--job", "paused", "--"]
FLAGS = [f"--steps={sized(200, 40)}", *TRANSFORMER]


def train_with_pauses():
    from torch.optim.optimizer import register_optimizer_step_post_hook

    dice = random.Random(1)
    register_optimizer_step_post_hook(lambda *_: vrampool.pause() if dice.random() < 0.2 else None)
    sys.argv[1:] = FLAGS
    sys.path.insert(0, str(EXAMPLES))
    runpy.run_path(str(EXAMPLES / "transformer.py"), run_name="__main__")


def compare_losses():
    reports = [Trainer("transformer.py", FLAGS).report()]
    reports.append(Trainer(__file__, ["train"], PAUSABLE).report())
    trainer, pauses = Trainer("transformer.py", FLAGS, PAUSABLE), 0
    while trainer.process.poll() is None:
        if subprocess.run(["vrampool", "pause", "paused"], capture_output=True).returncode == 0:
            pauses += 1
            subprocess.run(["vrampool", "resume", "paused"], capture_output=True)
        time.sleep(random.random() * 0.1)
    reports.append(trainer.report())
    print(f"One trainer paused itself between steps, and one was paused {pauses} times by hand.")
    assert pauses > 0
    expect_same_losses(reports, "pauses change no loss")


def triton_double(values):
    import torch
    import triton
    import triton.language as tl

    # Triton looks the name up among the globals.
    globals()["tl"] = tl

    @triton.jit
    def double(source, target):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(target + at, 2 * tl.load(source + at))

    out = torch.empty_like(values)
    return lambda: (double[(values.numel() // 256,)](values, out), out)[1]


def graph_replay(values):
    import torch

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = values.clone()
    return lambda: (graph.replay(), out)[1]


def call_first(library):
    import torch

    values = torch.rand(512, 512).cuda()
    half, images = values.half(), values.view(4, 16, 64, 64)
    filters = torch.rand(16, 16, 3, 3).cuda()
    call = {
        "cuBLASLt": lambda: lambda: torch.addmm(half[0], half, half),
        "cuDNN": lambda: lambda: torch.nn.functional.conv2d(images, filters),
        "cuFFT": lambda: lambda: torch.fft.rfft2(values),
        "Triton": lambda: triton_double(values),
        "a graph": lambda: graph_replay(values),
    }[library]()
    # Twice, so that nothing is left to load or to allocate that would wake the job before it.
    expected = [call().cpu() for _ in range(2)][-1]
    vrampool.pause()
    same = torch.equal(call().cpu(), expected)
    expect_computed(same, f"{library} is right as the first call after a pause")
    # It must be able to end like this.
    cli("pause", "paused")


def time_pauses():
    import torch

    size = sized(8192, 128) * MIB
    tensors = [torch.ones(32 * MIB, dtype=torch.uint8).cuda() for _ in range(size // (32 * MIB))]

    def move(device):
        tensors[:] = [tensor.to(device) for tensor in tensors]
        torch.cuda.empty_cache()

    steps = {"pause": vrampool.pause, "resume": vrampool.resume}
    steps |= {".cpu()": lambda: move("cpu"), ".cuda()": lambda: move("cuda")}
    for name, step in [*steps.items()] * 2:
        began = time.perf_counter()
        step()
        torch.cuda.synchronize()
        print(f"{name:8} {size / 2**30 / (time.perf_counter() - began):6.2f} GiB/s")


def run_part(*words):
    done = subprocess.run([*PAUSABLE, sys.executable, __file__, *words], timeout=sized(60, 300))
    while status()["jobs"]:
        time.sleep(0.02)
    return done.returncode == 0


if sys.argv[1:]:
    {"train": train_with_pauses, "first": call_first, "time": time_pauses}[sys.argv[1]](
        *sys.argv[2:]
    )
else:
    libraries = ["cuBLASLt", "a graph"]
    if STAGE == "gpu":
        libraries += ["cuDNN", "cuFFT", *(["Triton"] if has_module("triton") else [])]
    else:
        print("Not tried, as the simulation lacks them: cuDNN, cuFFT and Triton")
    with started_pool():
        build_adapter()
        failed = [library for library in libraries if not run_part("first", library)]
        assert run_part("time")
        compare_losses()
    assert not failed, f"These failed as the first call after a pause, or could not end: {failed}"
