"""From the command to the end of a trainer's first step, with and without `vrampool run`."""

import json
import statistics
import sys
import time
from itertools import product

from allocators import HERE, MODELS
from machines import BUILD, daemon_on, machine, output_of

PAIRS = 21


def seconds_of(model: str, pooled: bool) -> float:
    with machine(costs="typical") as environment, daemon_on(environment) as pool:
        runner = [BUILD / "bin/vrampool", "run", "--"] if pooled else []
        began = time.monotonic()
        output = output_of(
            [*runner, sys.executable, HERE / "train.py", model, "1"], pool.environment
        )
    return json.loads(output)["ended_at"] - began


def measure() -> dict[str, dict[str, float]]:
    """By model: the median of stock's times, and that of what each run beside it took more."""
    seconds_of(MODELS[0], pooled=True)  # a checkout compiles its adapter once
    times: dict[tuple[str, bool], list[float]] = {key: [] for key in product(MODELS, (False, True))}
    for _, key in product(range(PAIRS), times):
        times[key].append(seconds_of(*key))
    return {
        model: {
            "stock": statistics.median(times[model, False]),
            "more": statistics.median(
                ours - stock
                for stock, ours in zip(times[model, False], times[model, True], strict=True)
            ),
        }
        for model in MODELS
    }
