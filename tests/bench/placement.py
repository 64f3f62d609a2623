"""`run --gpus` and `history` at scale, with real processes on eight simulated GPUs."""

import json
import random
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from machines import BUILD, GIB, MIB, Daemon, daemon_on, machine, output_of
from queued import cpu_seconds

VRAMPOOL = BUILD / "bin/vrampool"
GPUS = 8
CONTEXT = 560 * MIB
QUEUED = 1000
RECORDED = 100_000
POLL_SECONDS = 0.25


@contextmanager
def pool_of_eight() -> Iterator[Daemon]:
    with machine(gpus=GPUS, context=CONTEXT) as box, daemon_on(box, 'wait = "0s"\n') as pool:
        yield pool


def folder_of(pool: Daemon) -> Path:
    return Path(pool.environment["VRAMPOOL_SOCKET"]).parent


def ask(pool: Daemon, *words: str) -> Any:
    return json.loads(output_of([VRAMPOOL, *words, "--json"], pool.environment))


def median_seconds(pool: Daemon, *words: str) -> float:
    """From the command's start to its end."""
    times = []
    for _ in range(21):
        start = time.perf_counter()
        output_of([VRAMPOOL, *words], pool.environment)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


# ---- A long queue


def with_long_queue() -> dict[str, float]:
    """Each job has a GPU to itself, so each end lets in the next, and no other."""
    command = [VRAMPOOL, "run", "--gpus", "1", "--guarantee", "60g", "--", "sh", "-c"]
    command += ["echo; read _"]
    with pool_of_eight() as pool, ExitStack() as stack:
        runs = {}
        for _ in range(GPUS + QUEUED):
            pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL}
            run = stack.enter_context(subprocess.Popen(command, env=pool.environment, **pipes))
            stack.callback(run.kill)
            runs[run.pid] = run
        while len((status := ask(pool, "status"))["queue"]) != QUEUED or len(status["jobs"]) < GPUS:
            time.sleep(0.5)
        figures = {"status": median_seconds(pool, "status")}

        groups = {"daemon_cpu": [pool.pid], "queue_cpu": [each["pid"] for each in status["queue"]]}
        before = {name: cpu_seconds(pids) for name, pids in groups.items()}
        time.sleep(10)
        figures |= {name: (cpu_seconds(pids) - before[name]) / 10 for name, pids in groups.items()}

        ending = runs[status["jobs"][0]["clients"][0]["pid"]]
        gaps = []
        for queued in status["queue"][:101]:
            start = time.perf_counter()
            ending.stdin.close()
            ending = runs[queued["pid"]]
            ending.stdout.readline()
            gaps.append(time.perf_counter() - start)
            time.sleep(0.05)
    return figures | {"fill": statistics.median(gaps), "slowest_fill": max(gaps)}


# ---- A sweep, three ways


@dataclass
class Trial:
    size: int
    seconds: float
    trace: Path

    def command(self) -> list[Any]:
        return [VRAMPOOL, "replay", self.trace, "--step-time", f"{self.seconds}s"]


def trials(folder: Path, count: int) -> list[Trial]:
    """As those of placement_bench.cpp, with a tenth of a second for a minute."""
    dice = random.Random(1)
    made = []
    for index in range(count):
        size = round(2 * 20 ** dice.random()) * GIB
        trace = folder / f"{index}.trace"
        trace.write_text(f"a 0 {size} 0\ns\nf 0\n")
        made.append(Trial(size, dice.randint(10, 30) / 10, trace))
    return made


def start(pool: Daemon, words: list[Any], **variables: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(words, env=pool.environment | variables, stdout=DEVNULL, stderr=DEVNULL)


def placed(pool: Daemon, sweep: list[Trial]) -> list[int]:
    run = [VRAMPOOL, "run", "--gpus", "1", "--guarantee"]
    runs = [start(pool, [*run, str(trial.size), "--", *trial.command()]) for trial in sweep]
    return [each.wait() for each in runs]


def one_a_gpu(pool: Daemon, sweep: list[Trial]) -> list[int]:
    """With a name of its own, nothing is known of a job's size."""
    run = [VRAMPOOL, "run", "--gpus", "1", "--job"]
    runs = [start(pool, [*run, f"{trial.trace.stem}th", "--", *trial.command()]) for trial in sweep]
    return [each.wait() for each in runs]


def polled(pool: Daemon, sweep: list[Trial]) -> list[int]:
    """What people write. It starts one job on a GPU for each look, or its figures would be old."""
    show = [BUILD / "bin/vrampool-sim", "show", pool.environment["VRAMPOOL_SIM_DIR"]]
    room = ask(pool, "status")["devices"][0]["capacity_bytes"]
    left, runs = sweep[::-1], []
    while left:
        gpus = json.loads(output_of(show, pool.environment))["gpus"]
        free = {gpu: room - each["bytes_in_use"] for gpu, each in enumerate(gpus)}
        while left and free and free[gpu := max(free, key=free.get)] >= left[-1].size + CONTEXT:
            runs.append(start(pool, left.pop().command(), CUDA_VISIBLE_DEVICES=str(gpu)))
            del free[gpu]
        time.sleep(POLL_SECONDS)
    return [each.wait() for each in runs]


def time_sweep(way: Callable[[Daemon, list[Trial]], list[int]], count: int) -> dict[str, float]:
    with pool_of_eight() as pool:
        sweep = trials(folder_of(pool), count)
        room = sum(device["capacity_bytes"] for device in ask(pool, "status")["devices"])
        best = sum((trial.size + CONTEXT) * trial.seconds for trial in sweep) / room
        begun = time.perf_counter()
        failed = sum(status != 0 for status in way(pool, sweep))
        seconds = time.perf_counter() - begun
    return {"seconds": seconds, "stretch": seconds / best, "failed": failed}


# ---- The history


def with_full_history() -> dict[str, float]:
    """A real job's row, copied for 20 users and a year. Half are one sweep."""
    with pool_of_eight() as pool:
        (trial,) = trials(folder_of(pool), 1)
        placed(pool, [trial])
        with closing(sqlite3.connect(folder_of(pool) / "socket.state/history.db")) as store, store:
            store.row_factory = sqlite3.Row
            row = dict(store.execute("SELECT * FROM jobs").fetchone())
            insert = f"INSERT INTO jobs VALUES ({', '.join(':' + column for column in row)})"
            for index in range(1, RECORDED):
                stem = "sweep" if index % 2 else f"name{index % 1000}"
                ended = row["ended"] - (RECORDED - index) * 315
                names = {"name": f"{stem}-{index}", "stem": stem, "user": f"u{index % 20}"}
                times = {"started": ended - 600, "ended": ended}
                store.execute(insert, row | names | times | {"uid": index % 20})
        assert sum(user["jobs"] for user in ask(pool, "history")["users"]) == RECORDED
        questions = ("", "--json", "--since 30d", "sweep")
        return {each: median_seconds(pool, "history", *each.split()) for each in questions}


def measure() -> dict[str, Any]:
    ways = {"placed": placed, "one_a_gpu": one_a_gpu, "polled": polled}
    return {
        "model": json.loads(output_of([BUILD / "bin/bench_placement"], {})),
        "queue": with_long_queue(),
        "history": with_full_history(),
        "sweeps": {name: time_sweep(way, QUEUED) for name, way in ways.items()},
    }
