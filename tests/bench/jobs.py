"""Copies of one job on one simulated GPU, with PyTorch's allocator or in a pool."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from subprocess import PIPE
from typing import Any

from machines import BUILD, ROOMY, ROOT, Environment, daemon_on, machine, output_of, record

HERE = Path(__file__).resolve().parent
GPU_WAS_FULL = 2
LARGE = "--layers 12 --width 768 --vocabulary 50304 --batch 8 --longest 1024"
EXAMPLES = {
    "large transformer": f"transformer.py {LARGE}",
    "graph network": "graph_network.py --most-nodes 20000",
    "small transformer": "transformer.py",
}


@dataclass
class Work:
    trace: Path
    jobs: int
    gpu_ms: float
    host_ms: float
    costs: str
    context: int
    steps: int = 0  # as the trace has them


@dataclass
class Course:
    """Of one job, in seconds from the start of all."""

    steps: list[float]
    end: float

    @property
    def longest_wait(self) -> float:
        return max(later - earlier for earlier, later in pairwise([0, *self.steps]))


def record_example(name: str, folder: str) -> Path:
    script, *flags = EXAMPLES[name].split()
    record(trace := Path(folder, f"{name}.trace"), ROOT / "examples" / script, *flags, "--steps=60")
    return trace


def run(
    work: Work, way: str, launcher: list[Any], environment: Environment, at_once: int
) -> list[Course] | None:
    """None if a job ran out of memory. The clock starts when all have loaded, with no context."""
    folder = Path(environment["VRAMPOOL_SIM_DIR"])
    cores = folder.parent / "cores"
    cores.write_bytes(bytes(8))
    command = [*launcher, sys.executable, HERE / "job.py", BUILD / "lib/libbench_replayer.so", way]
    command += [work.trace, cores, *(str(round(ms * 1000)) for ms in (work.gpu_ms, work.host_ms))]
    command += [str(work.steps)]

    def follow(process: subprocess.Popen[str]) -> Course | None:
        output, _ = process.communicate("\n")
        if process.returncode == GPU_WAS_FULL:
            return None
        if process.returncode != 0:
            raise SystemExit(f"A job of {work.trace} ended with status {process.returncode}.")
        return Course([float(at) - start for at in output.split()], time.monotonic() - start)

    with ExitStack() as stack:
        processes = []
        for _ in range(work.jobs):
            process = subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True)
            processes.append(stack.enter_context(process))
            assert process.stdout is not None
            process.stdout.readline()
        start = time.monotonic()
        with ThreadPoolExecutor(at_once) as slots:
            courses = list(slots.map(follow, processes))
    state = json.loads(output_of([BUILD / "bin/vrampool-sim", "show", folder], {}))
    if state["violations"]:
        raise SystemExit("\n".join(["The simulation saw violations:", *state["violations"]]))
    finished = [course for course in courses if course]
    return finished if len(finished) == work.jobs else None


def stock(work: Work, at_once: int) -> list[Course]:
    """On a roomy card, where PyTorch never has to unmap and map again."""
    with machine(
        at_once * ROOMY, lenient=True, costs=work.costs, context=work.context
    ) as environment:
        environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        courses = run(work, "torch", [], environment, at_once)
    assert courses is not None
    return courses


def pooled(work: Work, card: int) -> list[Course] | None:
    """None unless all finish, and all have made a step before any ends."""
    launcher = [BUILD / "bin/vrampool", "run", "--"]
    with (
        machine(card, costs=work.costs, context=work.context) as environment,
        daemon_on(environment) as pool,
    ):
        courses = run(work, "c-api", launcher, pool.environment, work.jobs)
    if courses and max(each.steps[0] for each in courses) < min(each.end for each in courses):
        return courses
    return None
