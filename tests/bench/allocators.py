"""vrampool beside PyTorch's allocator: on traces, and under models in training."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from subprocess import PIPE
from typing import Any

from machines import BUILD, GIB, MIB, ROOMY, Environment, daemon, machine, output_of

HERE = Path(__file__).resolve().parent
DEFAULT, EXPANDABLE, VRAMPOOL, ADAPTER = "default", "expandable", "vrampool", "adapter"
# With several GPUs, the adapter must ask CUDA for the current one, as PyTorch's allocator does.
ADAPTER_OF_EIGHT = "adapter on eight GPUs"
MODELS = ("30M", "0.5B")
ROUNDS = 25
LIVE_TENSORS = (1000, 100_000)
THREADS = (1, 2, 4, 8)


@dataclass
class Figures:
    floor: int
    peak_live: int
    peak_held: int
    handles: int
    warm_calls: int = 0
    ns: float = 0
    smallest_card: int = 0
    handles_on_smallest_card: int = 0


@contextmanager
def card(contender: str, memory: int, gpus: int = 1) -> Iterator[Environment]:
    if contender in (VRAMPOOL, ADAPTER, ADAPTER_OF_EIGHT):
        with daemon(memory, gpus=8 if contender == ADAPTER_OF_EIGHT else gpus) as pool:
            yield pool.environment
    else:
        with machine(memory, gpus, lenient=True) as environment:
            setting = f"expandable_segments:{contender == EXPANDABLE}"
            yield environment | {"PYTORCH_CUDA_ALLOC_CONF": setting}


class Replayer:
    """A process of replay.py."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def answer(self) -> Any:
        assert self.process.stdout is not None
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"The replay ended with status {self.process.wait()}.")
        return json.loads(line)

    def ask(self, line: str = "") -> Any:
        print(line, file=self.process.stdin, flush=True)
        return self.answer()


@contextmanager
def replayer(contender: str, memory: int, *trace: Path, gpus: int = 1) -> Iterator[Replayer]:
    way = {VRAMPOOL: "c-api", ADAPTER: "adapter", ADAPTER_OF_EIGHT: "adapter"}.get(
        contender, "torch"
    )
    command = [sys.executable, HERE / "replay.py", BUILD / "lib/libbench_replayer.so", way, *trace]
    # On a card that is too small, PyTorch warns of each failed attempt.
    quiet = {"TORCH_CPP_LOG_LEVEL": "ERROR"}
    with (
        card(contender, memory, gpus) as environment,
        subprocess.Popen(
            command, env=environment | quiet, stdin=PIPE, stdout=PIPE, text=True
        ) as process,
    ):
        yield Replayer(process)


def first_pass(process: Replayer) -> Figures | None:
    """None if the card is too small."""
    figures = process.answer()
    return Figures(**figures) if figures else None


def play(contender: str, trace: Path, memory: int = ROOMY) -> Figures | None:
    with replayer(contender, memory, trace) as process:
        return first_pass(process)


def smallest_card(contender: str, trace: Path, roomy: Figures) -> tuple[int, int]:
    """Its bytes, by bisection to a thousandth or a granule, and the handles mapped on it."""
    granule = 2 * MIB
    fails, completes = (roomy.peak_live - 1) // granule, roomy.peak_held // granule
    handles = roomy.handles
    while completes - fails > max(1, fails // 1000):
        middle = (fails + completes) // 2
        if attempt := play(contender, trace, middle * granule):
            completes, handles = middle, attempt.handles
        else:
            fails = middle
    return completes * granule, handles


def compare_on(trace: Path) -> dict[str, Figures]:
    with ExitStack() as stack:
        replays = {
            contender: stack.enter_context(replayer(contender, ROOMY, trace))
            for contender in (DEFAULT, EXPANDABLE, VRAMPOOL, ADAPTER, ADAPTER_OF_EIGHT)
        }
        figures = {name: found for name, each in replays.items() if (found := first_pass(each))}
        if missing := replays.keys() - figures.keys():
            raise SystemExit(f"{trace} does not fit in {ROOMY // GIB} GiB with {min(missing)}.")
        # In turns, so that a busy spell of the machine does not fall on one contender.
        rounds = [[each.ask() for each in replays.values()] for _ in range(ROUNDS)]
    for each, timings in zip(figures.values(), zip(*rounds, strict=True), strict=True):
        each.ns = statistics.median(ns for ns, _ in timings)
        each.warm_calls = timings[-1][1]
    for contender in (DEFAULT, EXPANDABLE, VRAMPOOL):
        each = figures[contender]
        each.smallest_card, each.handles_on_smallest_card = smallest_card(contender, trace, each)
    return figures


def time_threads() -> dict[str, dict[tuple[int, int], float]]:
    """Nanoseconds a call by contender, and by the numbers of threads and of GPUs."""
    loads = [(threads, 1) for threads in THREADS] + [(threads, threads) for threads in THREADS[1:]]
    with ExitStack() as stack:
        processes = {
            contender: stack.enter_context(replayer(contender, ROOMY, gpus=max(THREADS)))
            for contender in (DEFAULT, EXPANDABLE, VRAMPOOL, ADAPTER)
        }
        times = defaultdict(list)
        for _, load, (contender, process) in product(range(7), loads, processes.items()):
            times[contender, load].append(process.ask("threads {} {}".format(*load)))
    return {
        contender: {load: statistics.median(times[contender, load]) for load in loads}
        for contender in processes
    }


def time_stalls() -> dict[str, dict[str, float]]:
    """The figures of loads.cpp by contender, each the median of five processes."""
    runs = defaultdict(list)
    for _, contender in product(range(5), (DEFAULT, EXPANDABLE, VRAMPOOL)):
        with replayer(contender, ROOMY) as process:
            runs[contender].append(process.ask("stalls"))
    return {
        contender: {key: statistics.median(run[key] for run in each) for key in each[0]}
        for contender, each in runs.items()
    }


def give_up_on(trace: Path) -> dict[str, dict[str, float]]:
    """The figures of give_up.cpp, by rule."""
    return json.loads(output_of([BUILD / "bin/bench_give_up", trace], {}))


def figures_of(contender: str, script: str, *arguments: str) -> dict:
    """What a script of this folder prints, on a roomy card."""
    with card(contender, ROOMY) as environment:
        run = [BUILD / "bin/vrampool", "run", "--"] if contender == VRAMPOOL else []
        return json.loads(output_of([*run, sys.executable, HERE / script, *arguments], environment))


def train(model: str) -> dict[str, dict[str, int]]:
    """The peaks of live and held bytes, by contender."""
    return {
        each: figures_of(each, "train.py", model, "60") for each in (DEFAULT, EXPANDABLE, VRAMPOOL)
    }


def time_calls() -> dict[str, list[dict[str, float]]]:
    """The figures of calls.py by contender, for each of LIVE_TENSORS."""
    return {
        each: [figures_of(each, "calls.py", str(tensors)) for tensors in LIVE_TENSORS]
        for each in (DEFAULT, VRAMPOOL)
    }
