"""PyTorch and other people's programs under the preload, on the simulation."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest
from pools import MIB, ROOT, compiles_an_adapter, reports, started_pool, wait_until

PRELOAD = ["--preload", "--job", "counted"]
# `make test-third-party` makes it.
THIRD_PARTY = os.environ.get("THIRD_PARTY_PYTHON")


@pytest.fixture(scope="module")
def pool():
    with started_pool("cuda", "3GiB", gpus=1) as started:
        yield started


def shown(pool, name="counted"):
    return pool.job(name)["devices"][0]


def ask(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def finish(pool, process):
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    wait_until(lambda: not pool.status()["jobs"])
    return errors


# Each line of its input is a statement, whose value it prints.
OBEY = """
import ctypes, sys, torch
runtime = ctypes.CDLL(None)
def tensor(mib): return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
def cuda_malloc(mib):
    return runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(mib << 20))
for line in sys.stdin:
    try: print(eval(line), flush=True)
    except torch.OutOfMemoryError: print("oom", flush=True)
"""


def test_what_a_library_allocates_beside_pytorch_is_the_jobs_and_takes_its_cache(pool):
    job = pool.start("-c", OBEY, options=[*PRELOAD, "--limit", "2900m"])
    assert ask(job, "tensor(2900).numel() >> 20") == "2900"
    assert (shown(pool)["counted_bytes"], shown(pool)["idle_bytes"]) == (0, 2900 * MIB)
    assert ask(job, "cuda_malloc(1000)") == "0"
    assert shown(pool)["counted_bytes"] == 1000 * MIB
    assert shown(pool)["reclaimed_bytes"] >= 828 * MIB
    assert ask(job, "tensor(2000).numel() >> 20") == "2000"
    assert ask(job, "cuda_malloc(2100)") == "2"
    assert len(pool.job("counted")["clients"]) == 2
    finish(pool, job)


def test_unused_credit_does_not_lower_pytorchs_free_figure(pool):
    script = """
import raw_driver, torch
def free(): return torch.cuda.mem_get_info()[0] >> 20
before = free()
with raw_driver.outside_the_pool(512 << 20): print(before - free())
print(before - free())
"""
    assert pool.run("-c", script, options=PRELOAD).stdout.split() == ["512", "0"]


def test_pytorch_trains_and_profiles_and_sees_the_card_that_it_sees_without(pool):
    script = f"""
import runpy, sys, torch
sys.argv = ["transformer.py", "--steps=3", "--batch=2", "--layers=1", "--workers=1"]
# CUPTI 13.2 crashes on the simulated driver, under stock PyTorch too.
only_cpu = [torch.profiler.ProfilerActivity.CPU]
with torch.profiler.profile(activities=only_cpu, profile_memory=True) as profile:
    runpy.run_path("{ROOT}/examples/transformer.py", run_name="__main__")
assert any(each.self_device_memory_usage > 0 for each in profile.events())
"""
    kept = ("allocator", "device_bytes", "peak_allocated_bytes", "peak_reserved_bytes")
    runs = [pool.run("-c", script, options=["--limit", "1g", *more]) for more in ([], PRELOAD)]
    without, counted = ([reports(done)[0][key] for key in kept] for done in runs)
    assert counted == without and counted[:2] == ["vrampool", 2048 * MIB]
    assert "vrampool:" not in runs[1].stderr


@pytest.mark.parametrize("lack", ["package", "adapter"])
@compiles_an_adapter
def test_a_pytorch_that_cannot_be_in_the_pool_is_counted_instead(pool, tmp_path, lack):
    python, variables = sys.executable, {"VRAMPOOL_CACHE_DIR": str(tmp_path), "CXX": "false"}
    if lack == "package":
        pool.python("-m", "venv", "--without-pip", tmp_path)
        python, variables = tmp_path / "bin/python", {"PYTHONPATH": sysconfig.get_path("purelib")}
    refused = pool.command("run", "--", python, "-c", "import torch", check=False, **variables)
    assert refused.returncode == 1 and "--preload" in refused.stderr

    job = pool.start("-c", OBEY, options=[*PRELOAD, "--limit", "256m"], python=python, **variables)
    assert ask(job, "torch.cuda.get_allocator_backend()") == "native"
    assert ask(job, "torch.cuda.mem_get_info()") == str((256 * MIB, 256 * MIB))
    assert ask(job, "tensor(200).numel() >> 20") == "200"
    assert shown(pool)["counted_bytes"] == 200 * MIB
    # PyTorch empties its cache at the driver's error, and tries again.
    assert ask(job, "tensor(250).numel() >> 20") == "250"
    assert ask(job, "tensor(300).numel() >> 20") == "oom"
    assert "its memory is counted" in finish(pool, job)


@pytest.mark.parametrize("script", ["cuda_python", "numba_arrays", "jax_arrays"])
def test_another_projects_arrays_are_counted_and_limited_and_take_idle_cache(pool, script):
    if script == "cuda_python":
        pytest.importorskip("cuda.bindings", reason="it comes with PyTorch's CUDA 13 builds")
    python = sys.executable if script == "cuda_python" else THIRD_PARTY
    if python is None:
        pytest.skip("Numba and JAX take 1.3 GB: run `make test-third-party`.")
    neighbour = pool.start("-c", OBEY, options=["--job", "neighbour"])
    assert ask(neighbour, "tensor(3072).numel() >> 20") == "3072"

    path = Path(__file__).with_name("third_party") / f"{script}.py"
    job = pool.start(path, options=[*PRELOAD, "--limit", "1g"], python=python)
    assert job.stdout.readline() == f"ready {1024 * MIB}\n"
    assert ask(job, "alloc 200") == "ok"
    # JAX would have taken three quarters of its GPU, but for `run`.
    assert 200 * MIB <= shown(pool)["counted_bytes"] <= 300 * MIB
    assert shown(pool, "neighbour")["reclaimed_bytes"] >= 200 * MIB
    assert ask(job, "alloc 900") == "oom"
    assert ask(job, "free") == "ok"
    assert ask(job, "alloc 250") == "ok"
    wait_until(lambda: pool.status()["devices"][0]["outside_bytes"] == 0)
    neighbour.communicate()
    finish(pool, job)
