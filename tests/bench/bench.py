"""Runs vrampool beside PyTorch's allocator, prints one table and draws the charts."""

import argparse
import sys
from pathlib import Path

import allocators
import fits
import handovers
import pause
import placement
import pool
import preload
import report
import start
import weights
from machines import ROOT

PARTS = (
    *("handovers", "traces", "fits", "start", "stalls", "threads", "idle", "models", "calls"),
    *("pool", "placement", "weights", "preload", "pause"),
)


def say(doing: str) -> None:
    print(f"bench: {doing}", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=ROOT / "examples/traces", metavar="FOLDER")
    parser.add_argument("--charts", type=Path, default=ROOT / "build/bench", metavar="FOLDER")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13, 14], help="for fits")
    arguments = parser.parse_args()

    paths = sorted(arguments.traces.glob("*.trace"))
    if not paths:
        parser.error(f"{arguments.traces} has no file named *.trace")

    rows = []
    if "handovers" in arguments.only:
        say("running jobs in turns")
        rows += report.handover_rows(handovers.measure())
    if "traces" in arguments.only:
        traces = {}
        for path in paths:
            say(f"replaying {path.name}")
            traces[path.stem] = allocators.compare_on(path)
        rows += report.trace_rows(traces)
        report.draw_charts(traces, arguments.charts)
        say(f"the charts are in {arguments.charts}")
    if "fits" in arguments.only:
        say("recording workloads, and finding their smallest cards")
        rows += report.fit_rows(fits.measure(arguments.seeds))
    if "start" in arguments.only:
        say("starting trainers")
        rows += report.start_rows(start.measure())
    if "stalls" in arguments.only:
        say("allocating millions of blocks")
        rows += report.stall_rows(allocators.time_stalls())
    if "threads" in arguments.only:
        say("allocating from many threads")
        rows += report.thread_rows(allocators.time_threads())
    if "idle" in arguments.only:
        say("trying the rules for idle chunks")
        rows += report.give_up_rows([allocators.give_up_on(path) for path in paths])
    if "models" in arguments.only:
        say("training the models")
        rows += report.model_rows({model: allocators.train(model) for model in allocators.MODELS})
    if "calls" in arguments.only:
        say("timing the adapter's methods")
        rows += report.call_rows(allocators.time_calls())
    if "pool" in arguments.only:
        say("loading the daemon")
        rows += report.pool_rows(pool.measure())
    if "placement" in arguments.only:
        say("placing a thousand jobs")
        rows += report.placement_rows(placement.measure())
    if "weights" in arguments.only:
        say("starting workers on one model")
        rows += report.weights_rows(weights.measure())
    if "preload" in arguments.only:
        say("timing the preload")
        rows += report.preload_rows(preload.measure())
    if "pause" in arguments.only:
        say("pausing jobs")
        rows += report.pause_rows(pause.measure())
    print(report.table(rows))


if __name__ == "__main__":
    main()
