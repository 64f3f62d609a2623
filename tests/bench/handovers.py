"""What four jobs lose by taking turns, against one by one. All run side by side, mostly asleep."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise, product

import jobs
from machines import GIB, MIB, ROOMY

JOBS, STEPS = 4, 900
COSTS = ("typical", "worst")
# In GiB. None holds two peaks. The first of each has next to nothing to spare.
CARDS = {"large transformer": (22, 24, 26), "graph network": (16, 20)}


@dataclass
class Loss:
    # Of the steps a second of a job that has the pool to itself, once all are well under way.
    settled: float
    # Over the whole run, against PyTorch's own allocator.
    whole: float
    longest_wait: float


def settled_step_time(courses: list[jobs.Course]) -> float:
    """Over all but the first third of the run, in whole turns, until a job ends."""
    steps = sorted((at, job) for job, course in enumerate(courses) for at in course.steps)
    steps = [step for step in steps[len(steps) // 3 :] if step[0] <= min(c.end for c in courses)]
    lasts = [place for place, (one, other) in enumerate(pairwise(steps)) if one[1] != other[1]]
    first, last = (lasts[0], lasts[-1]) if len(lasts) > 1 else (0, len(steps) - 1)
    return (steps[last][0] - steps[first][0]) / (last - first)


def measure() -> dict[tuple[str, str, int], Loss | None]:
    """By costs, example and card. None where the jobs did not all run."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(64) as runners:
        traces = {name: jobs.record_example(name, folder) for name in CARDS}
        runs = {}
        for costs, name in product(COSTS, CARDS):
            work = jobs.Work(traces[name], JOBS, 80, 20, costs, 560 * MIB, STEPS)
            alone = runners.submit(jobs.pooled, replace(work, jobs=1), ROOMY)
            stock = runners.submit(jobs.stock, replace(work, jobs=1), 1)
            for card in CARDS[name]:
                runs[costs, name, card] = (
                    runners.submit(jobs.pooled, work, card * GIB),
                    alone,
                    stock,
                )

        losses: dict[tuple[str, str, int], Loss | None] = dict.fromkeys(runs)
        for key, (in_turns, alone, stock) in runs.items():
            if (courses := in_turns.result()) and (lone := alone.result()):
                losses[key] = Loss(
                    settled=1 - settled_step_time(lone) / settled_step_time(courses),
                    whole=1 - JOBS * stock.result()[0].end / max(each.end for each in courses),
                    longest_wait=max(each.longest_wait for each in courses),
                )
        return losses
