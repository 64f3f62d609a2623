"""What the preload adds to a call, to an allocation, and to the start of a process."""

import json
import os
import statistics
import time
from typing import Any

from machines import BUILD, daemon, output_of

STARTS = 1000


def start_ns(environment: dict[str, str]) -> int:
    began = time.perf_counter_ns()
    os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
    return time.perf_counter_ns() - began


def measure() -> dict[str, dict[str, Any]]:
    with daemon(gpus=2) as pool:
        command = [BUILD / "bin/vrampool", "run", "--preload", "--", BUILD / "bin/bench_preload"]
        lines = map(json.loads, output_of(command, pool.environment).splitlines())
        figures = {line["name"]: line for line in lines}
    sides = {"bare": {}, "ours": {"LD_PRELOAD": str(BUILD / "lib/libvrampool-preload.so")}}
    starts = [{side: start_ns(sides[side]) for side in sides} for _ in range(STARTS)]
    figures["start"] = {side: statistics.median(each[side] for each in starts) for side in sides}
    return figures
