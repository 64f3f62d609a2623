"""PyTorch's CUDA build on the simulation, through the real daemon."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from pools import ALLOC_CONF, MIB, ROOT, TORCH, listed_differences, reports, started_pool

TRANSFORMER = [ROOT / "examples/transformer.py", "--steps", "4", "--batch", "4"]


def test_each_listed_difference_has_a_scenario_that_shows_it():
    scenarios = "".join(map(Path.read_text, ROOT.glob("tests/python/beside_stock/test_*.py")))
    assert set(re.findall(r'differ\(\s*"(\w+)"', scenarios)) == listed_differences()


def test_two_ranks_train_on_two_gpus_as_one_job(cuda_pool, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = cuda_pool.run(
        *torchrun,
        *TRANSFORMER,
        *("--collectives", "gloo", "--layers", "1"),
        options=["--record", tmp_path / "trace"],
        GLOO_SOCKET_IFNAME="lo",
    )
    ranks = sorted((each["device"], each["allocator"]) for each in reports(done))
    assert ranks == [("cuda:0", "vrampool"), ("cuda:1", "vrampool")]
    traces = [path.read_text().splitlines() for path in tmp_path.glob("trace*")]
    assert [lines.count("s") for lines in traces] == [4, 4]


def test_torchrun_gets_four_free_gpus_of_six(tmp_path):
    script = tmp_path / "ranks.py"
    script.write_text(
        "import os, torch\n"
        "assert torch.cuda.device_count() == 4\n"
        "torch.empty(1 << 20, device=int(os.environ['LOCAL_RANK']))\n"
    )
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=gpu", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    with started_pool("cuda", gpus=6) as pool:
        holding = ("-c", "print(flush=True); input()")
        with pool.start(*holding, options=["--gpus", "2"]) as holder:
            holder.stdout.readline()
            pool.run(*torchrun, script, options=["--gpus", "4"])
            holder.communicate("\n")
        (job,) = json.loads(pool.command("history", "ranks", "--json").stdout)["jobs"]
    assert (job["indices"], job["ending"]) == ([2, 3, 4, 5], "succeeded")
    assert job["peak_live_bytes"] == 4 * MIB


@pytest.mark.parametrize("example", ["transformer", "graph_network"])
def test_a_recorded_trace_replays_to_the_same_peak(cuda_pool, tmp_path, example):
    trace = tmp_path / "job.trace"
    trace.write_text("what an earlier run left")
    script = [ROOT / f"examples/{example}.py", "--steps", "4", "--batch", "4", "--workers", "2"]
    (report,) = reports(cuda_pool.run(*script, options=["--record", trace]))
    replayed = json.loads(cuda_pool.command("replay", trace, "--json").stdout)
    assert report["peak_allocated_bytes"] > 50 * MIB
    assert replayed["peak_live_bytes"] == pytest.approx(report["peak_allocated_bytes"], rel=1e-3)
    assert trace.read_text().splitlines().count("s") == 4


def test_importing_torch_does_not_start_cuda(cuda_pool):
    script = """
import os, torch
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
if (child := os.fork()) == 0:
    os._exit(torch.empty(1, device="cuda").device.index)
assert os.waitpid(child, 0)[1] == 0
tensor = torch.empty(1 << 20, device="cuda")
import pools
print([device["held_bytes"] > 0 for device in pools.Pool(dict(os.environ)).status()["devices"]][1])
"""
    assert cuda_pool.run("-c", script).stdout == "True\n"


def test_no_block_is_known_before_cuda_has_started(cuda_pool):
    script = "import torch; torch.cuda.caching_allocator_delete(1024)"
    assert "invalid device pointer" in cuda_pool.run("-c", script, check=False).stderr


def test_a_mem_pool_whose_own_allocator_takes_from_the_heap_keeps_its_segment(cuda_pool):
    script = """
import torch, vrampool.torch
own = vrampool.torch.pluggable_allocator()
mem_pool = torch.cuda.MemPool(own.allocator())
with torch.cuda.use_mem_pool(mem_pool):
    first, second = torch.empty(128, device=0), torch.empty(256, device=0)
outside = torch.empty(512, device=0)
del first, outside
print(vrampool.client().stats().live_bytes, torch.cuda.memory_allocated())
del second, mem_pool
"""
    assert cuda_pool.run("-c", script).stdout == f"{2 * MIB} 1024\n"


def test_enable_from_code_takes_options_and_can_be_repeated(cuda_pool):
    script = """
import vrampool.torch
vrampool.torch.enable(job="from code", limit="64 MiB")
vrampool.torch.enable()
import torch
import raw_driver
assert raw_driver.as_nccl_reads("NCCL_GRAPH_REGISTER") == "0"
print(torch.cuda.mem_get_info()[0] >> 20, vrampool.client().job_name)
torch.empty(40 << 20, dtype=torch.uint8, device=0)
"""
    setting = f"per_process_memory_fraction:{1 / 64}"
    done = cuda_pool.python("-c", script, check=False, PYTORCH_ALLOC_CONF=setting)
    assert done.stdout == "64 from code\n"
    assert ("32.00 MiB allowed" in done.stderr) == (TORCH >= (2, 10))


def test_enable_from_code_takes_spawned_children_into_the_same_job(cuda_pool):
    child = "import torch, vrampool; x = torch.empty(25, device=0); pool = vrampool.client()"
    child += "; print(pool.job_name, pool.stats().live_bytes)"
    script = f"""
import subprocess, sys, vrampool.torch
vrampool.torch.enable()
print(vrampool.client().job_name, 100, flush=True)
subprocess.run([sys.executable, "-c", {child!r}])
"""
    ours, theirs = cuda_pool.python("-c", script).stdout.splitlines()
    assert ours == theirs


def test_enable_after_cuda_has_started_is_an_error(cuda_pool):
    script = "import torch, vrampool.torch; torch.empty(1, device=0); vrampool.torch.enable()"
    assert "CUDA has started already" in cuda_pool.python("-c", script, check=False).stderr


def test_the_pluggable_allocator_needs_no_compiler_and_is_never_unsafe_in_silence(cuda_pool):
    checks = ROOT / "tests/python/beside_stock/pluggable.py"
    cuda_pool.python(checks, CXX="false", VRAMPOOL_WAIT="0s")


@pytest.mark.parametrize("library", ["cupy", "rmm"])
def test_other_libraries_need_no_setting_to_cross_gpus(cuda_pool, library):
    if find_spec(library) is None:
        pytest.skip(f"{library} is missing; `make venv` installs it")
    cuda_pool.python(ROOT / "tests/python/beside_stock/without_torch.py", library)


def test_settings_that_would_take_tensors_out_of_the_pool_are_errors(cuda_pool):
    script = """
import os, torch, vrampool.torch
names = "PYTORCH_NO_CUDA_MEMORY_CACHING", "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
for name in (*names, "HARMLESS"):
    os.environ[name] = "1"
    try:
        vrampool.torch.enable()
    except vrampool.Error as failure:
        print(name in str(failure), "replaced already" in str(failure))
    del os.environ[name]
"""
    done = cuda_pool.python("-c", script, **{ALLOC_CONF: "backend:cudaMallocAsync"})
    assert done.stdout == "True False\nTrue False\nFalse True\n"


def test_cuda_tensors_beside_a_host_daemon_are_an_error(cuda_pool, host_pool):
    socket = host_pool.environment["VRAMPOOL_SOCKET"]
    script = "import torch; torch.empty(1, device=0)"
    done = cuda_pool.run("-c", script, check=False, VRAMPOOL_SOCKET=socket)
    assert "CUDA tensors would be outside the pool" in done.stderr
