"""The figures that need no trace: the library and the daemon at scale."""

import json
import os
import statistics
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

from machines import BUILD, Daemon, daemon, output_of

PROGRAM = BUILD / "bin/bench_pool"
ROUNDS = 3
IDLE_SECONDS = 10


def median_of(pool: Daemon, family: str, key: str) -> list[dict[str, Any]]:
    """The results of a family of pool_bench.cpp, in order, each from its median round."""
    command = [PROGRAM, f"--benchmark_filter=^{family}/", "--benchmark_format=json"]
    rounds = [json.loads(output_of(command, pool.environment))["benchmarks"] for _ in range(ROUNDS)]
    return [
        sorted(runs, key=lambda run: run[key])[ROUNDS // 2] for runs in zip(*rounds, strict=True)
    ]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def scrape_seconds(address: str) -> float:
    start = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}/metrics"
    ) as page:
        page.read()
    return time.perf_counter() - start


def with_idle_clients(pool: Daemon) -> dict[str, float]:
    command = [PROGRAM, "--benchmark_filter=^idle_clients/"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=pool.environment, stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as clients:
        if clients.stdout is None or "idle\n" not in clients.stdout:
            raise SystemExit(f"The idle clients failed:\n{clients.communicate()[1]}")
        before = cpu_seconds(pool.pid)
        time.sleep(IDLE_SECONDS)
        figures = {
            "idle_cpu": (cpu_seconds(pool.pid) - before) / IDLE_SECONDS,
            "scrape": statistics.median(scrape_seconds(pool.metrics_address) for _ in range(21)),
            "resident": peak_resident_bytes(pool.pid),
        }
        clients.communicate()
    return figures


def measure() -> dict[str, Any]:
    # The host backend's chunks cost two system calls, which leaves little but the round trip.
    with daemon(backend="host") as pool:
        figures = {
            "live_blocks": median_of(pool, "live_blocks", "cpu_time"),
            "in_a_row": median_of(pool, "growth", "median")[0],
            "spaced_out": median_of(pool, "grants/1", "median")[0],
            "attach": median_of(pool, "attach", "median")[0],
        }
    with daemon(gpus=8) as pool:
        return figures | {
            "grants": median_of(pool, "grants/(25|256)", "p99"),
            "idle": with_idle_clients(pool),
        }
