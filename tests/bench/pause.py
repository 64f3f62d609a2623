"""A pause beside a bare copy and beside moving tensors by hand, and a GPU full of idle jobs."""

import ctypes
import json
import mmap
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from machines import BUILD, GIB, MIB, Daemon, daemon_on, machine, tell

ROUNDS = 7
# As in a model: a few large tensors, and many small ones.
SIZES = [64 * MIB] * 8 + [12 * MIB] * 32 + [MIB // 2] * 256
IDLE_JOBS = 8


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def resident() -> int:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024


def warm_free_memory() -> None:
    """A hypervisor takes free pages back within seconds, and their next use is far slower."""
    with (
        mmap.mmap(-1, 2 * sum(SIZES), mmap.MAP_PRIVATE) as small,
        mmap.mmap(-1, 2 * sum(SIZES), mmap.MAP_PRIVATE) as huge,
    ):
        huge.madvise(mmap.MADV_HUGEPAGE)
        for each in (small, huge):
            each[:: mmap.PAGESIZE] = bytes(len(each) // mmap.PAGESIZE)


def work() -> None:
    """Does as each line of its input says, and prints the figures."""
    import torch

    import vrampool

    driver = ctypes.CDLL("libcuda.so.1")
    tensors = [torch.ones(size, dtype=torch.uint8).cuda() for size in SIZES]

    def paused() -> dict[str, float]:
        before, began = resident(), time.perf_counter()
        figures = {"began": began, "out": seconds_of(vrampool.pause), "host": resident() - before}
        print(flush=True)
        sys.stdin.readline()
        return figures | {"in": seconds_of(vrampool.resume), "kept": resident() - before}

    # New memory on both sides, as in a pause: the simulation's GPU has pages to touch too.
    def bare() -> dict[str, float]:
        def copy(call: Any, to_host: bool) -> None:
            at = ctypes.addressof(ctypes.c_char.from_buffer(host))
            for tensor in tensors:
                ends = map(ctypes.c_void_p, (at, tensor.data_ptr())[:: 1 if to_host else -1])
                assert call(*ends, ctypes.c_size_t(tensor.nbytes)) == 0
                at += tensor.nbytes
            torch.cuda.synchronize()

        with mmap.mmap(-1, sum(SIZES), mmap.MAP_PRIVATE) as host:
            out = seconds_of(lambda: copy(driver.cuMemcpyDtoH_v2, to_host=True))
            tensors.clear()
            torch.cuda.empty_cache()
            tensors.extend(torch.empty(size, dtype=torch.uint8, device=0) for size in SIZES)
            return {"out": out, "in": seconds_of(lambda: copy(driver.cuMemcpyHtoD_v2, False))}

    def by_hand() -> dict[str, float]:
        def move(device: str) -> None:
            tensors[:] = [tensor.to(device) for tensor in tensors]
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

        return {"out": seconds_of(lambda: move("cpu")), "in": seconds_of(lambda: move("cuda"))}

    print(flush=True)
    for line in sys.stdin:
        warm_free_memory()
        figures = {"paused": paused, "bare": bare, "by_hand": by_hand}[line.strip()]()
        print(json.dumps(figures), flush=True)


def start(pool: Daemon, *command: Any) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=pool.environment, stdin=pipe, stdout=pipe, text=True)


def start_pausable(pool: Daemon, *command: Any) -> subprocess.Popen[str]:
    return start(pool, BUILD / "bin/vrampool", "run", "--pause", "idle", "--", *command)


def say(process: subprocess.Popen[str], line: str = "") -> None:
    print(line, file=process.stdin, flush=True)


def hear(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline()


def pause_for_a_waiter(pool: Daemon, worker: subprocess.Popen[str]) -> dict[str, float]:
    """The waiter fills the pool, and then asks for one more block."""
    with start(pool, BUILD / "bin/test_client") as waiter:
        tell(waiter, "connect")
        tell(waiter, f"malloc {tell(waiter, 'room 0').split()[0]} 0")
        say(waiter, f"malloc {20 * MIB} 0")
        time.sleep(0.2)
        say(worker, "paused")
        assert hear(waiter).startswith("0 ")
        served = time.perf_counter()
        hear(worker)
    say(worker)
    figures = json.loads(hear(worker))
    return figures | {"first": (served - figures["began"]) / figures["out"]}


def compare() -> dict[str, dict[str, float]]:
    runs: dict[str, list[dict[str, float]]] = {"paused": [], "bare": [], "by_hand": []}
    config = "capacity = '1200m'\npause_after = 'forever'\npeak = 'none'"
    with (
        machine(costs="typical") as box,
        daemon_on(box, config) as pool,
        start_pausable(pool, sys.executable, __file__) as worker,
    ):
        hear(worker)
        for way in [*runs] * ROUNDS:
            if way == "paused":
                runs[way].append(pause_for_a_waiter(pool, worker))
            else:
                say(worker, way)
                runs[way].append(json.loads(hear(worker)))
    return {
        way: {key: statistics.median(run[key] for run in all_) for key in all_[0]}
        for way, all_ in runs.items()
    }


def answer_in_turn() -> list[float]:
    """Each job's time to check all its bytes, once the one before it has been idle for long."""
    size = GIB // 2
    with (
        machine(size, costs="typical", context=8 * MIB) as box,
        daemon_on(box, "pause_after = '1s'") as pool,
    ):
        jobs = []
        for _ in range(IDLE_JOBS):
            jobs.append(start_pausable(pool, BUILD / "bin/sleeper"))
            tell(jobs[-1], f"alloc {size * 6 // 10}")
            tell(jobs[-1], "check")
        times = []
        for job in jobs:
            while not can_all_be_paused(pool):
                time.sleep(0.2)
            time.sleep(1.5)
            times.append(seconds_of(lambda job=job: tell(job, "check")))
        for job in jobs:
            job.communicate()
        return [each for each, job in zip(times, jobs, strict=True) if job.returncode == 0]


def can_all_be_paused(pool: Daemon) -> bool:
    ask = [BUILD / "bin/vrampool", "status", "--json"]
    jobs = json.loads(subprocess.check_output(ask, env=pool.environment))["jobs"]
    return not any(job["pause_obstacle"] for job in jobs)


def measure() -> dict[str, Any]:
    return compare() | {"live": sum(SIZES), "answers": answer_in_turn(), "jobs": IDLE_JOBS}


if __name__ == "__main__":
    work()
