"""Compares ways to run several jobs on one simulated GPU: the memory they need, and the time."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress, count, islice
from pathlib import Path

import allocators
import jobs
import report
from machines import GIB, MIB, ROOMY

# The number of jobs that run each example.
COPIES = {"large transformer": 4, "graph network": 4, "small transformer": 8}
HEADINGS = ("Jobs", "Run", "GPU memory", "First ends", "All end", "Longest wait for a step")
# The pool is tried on cards that are this much larger each, so many at a time.
CARD_RATIO = 1.03
CARDS_AT_ONCE = 5
GRANULE = 2 * MIB


def say(doing: str) -> None:
    print(f"sharing: {doing}", file=sys.stderr, flush=True)


def cards_for_the_pool(work: jobs.Work, too_small: int, enough: int) -> Iterator[int]:
    """Those on which the jobs ran, smallest first. Several are tried side by side."""
    ladder = (int(too_small * CARD_RATIO**rung) // GRANULE * GRANULE for rung in count(1))
    while (cards := list(islice(ladder, CARDS_AT_ONCE)))[0] < enough:
        with ThreadPoolExecutor(CARDS_AT_ONCE) as runners:
            runs = list(runners.map(partial(jobs.pooled, work), cards))
        yield from compress(cards, runs)


def compare(work: jobs.Work) -> list[list[str]]:
    if (roomy := allocators.play(allocators.EXPANDABLE, work.trace)) is None:
        raise SystemExit(f"{work.trace} does not fit in {ROOMY // GIB} GiB.")
    if not roomy.floor:
        say(f"{work.trace.name} is left out: it keeps nothing between steps, or marks none")
        return []
    one_job = allocators.smallest_card(allocators.EXPANDABLE, work.trace, roomy)[0] + work.context
    too_small = work.jobs * work.context + (work.jobs - 1) * roomy.floor + roomy.peak_live

    for card in cards_for_the_pool(work, too_small, enough := 2 * work.jobs * one_job):
        # The third is what a user of PyTorch alone would do with the pool's card.
        widths = sorted({work.jobs, 1, min(max(card // one_job, 1), work.jobs)}, reverse=True)
        # After the search, which loads the host, and side by side, so that all meet the same noise.
        with ThreadPoolExecutor(len(widths)) as runners:
            stock = runners.map(partial(jobs.stock, work), widths)
            if pooled := jobs.pooled(work, card):
                break
    else:
        raise SystemExit(f"The jobs of {work.trace} do not all run in {enough / GIB:.1f} GiB.")

    def row(way: str, memory: int, courses: list[jobs.Course]) -> list[str]:
        ends = [course.end for course in courses]
        times = min(ends), max(ends), max(course.longest_wait for course in courses)
        return ["", way, f"{memory / GIB:.1f} GiB", *(f"{time:.1f} s" for time in times)]

    ways = {work.jobs: "together", 1: "one by one"}
    rows = [
        row(f"PyTorch, {ways.get(at_once, f'{at_once} at a time')}", at_once * one_job, courses)
        for at_once, courses in zip(widths, stock, strict=True)
    ]
    rows.append(row("vrampool, in turns", card, pooled))
    rows[0][0] = f"{work.jobs} x {work.trace.stem}"
    rows[1][0] = f"floor {roomy.floor / GIB:.2f}, peak {roomy.peak_live / GIB:.2f} GiB"
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("traces", type=Path, nargs="*", help="in place of those that it records from the examples")
    add("--jobs", type=int, default=4, help="copies of each trace that is given")
    add("--gpu-ms", type=float, default=80, help="a step's time on the GPU")
    add("--host-ms", type=float, default=20, help="a step's time on the host")
    add("--costs", default="typical", help="of the driver's calls, as for vrampool-sim")
    add("--context-mib", type=int, default=560, help="the memory of a context")
    flags = parser.parse_args()
    if flags.jobs < 2:
        parser.error(f"--jobs is {flags.jobs}, and sharing takes 2 or more")

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        copies = dict.fromkeys(flags.traces, flags.jobs)
        if not copies:
            say("recording the examples")
            copies = {jobs.record_example(name, folder): number for name, number in COPIES.items()}
        for trace, number in copies.items():
            say(f"running {number} x {trace.stem}")
            context = flags.context_mib * MIB
            rows += compare(
                jobs.Work(trace, number, flags.gpu_ms, flags.host_ms, flags.costs, context)
            )
    print(report.table(rows, HEADINGS))


if __name__ == "__main__":
    main()
