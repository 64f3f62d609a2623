"""The smallest card for workloads of many kinds, beside PyTorch's `expandable_segments`."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from allocators import EXPANDABLE, HERE, VRAMPOOL, play, smallest_card
from machines import record

# Of workloads.py.
KINDS = ("recomputation", "accumulation", "offloading", "experts", "generation", "volumes")


def ratio_on(kind: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        record(trace := Path(folder, "trace"), HERE / "workloads.py", kind, str(seed))
        cards = {}
        for contender in (EXPANDABLE, VRAMPOOL):
            if (roomy := play(contender, trace)) is None:
                raise SystemExit(f"{kind} {seed} fits on no card with {contender}. Try another.")
            cards[contender], _ = smallest_card(contender, trace, roomy)
    return cards[VRAMPOOL] / cards[EXPANDABLE]


def measure(seeds: list[int]) -> dict[str, list[float]]:
    with ThreadPoolExecutor(2) as runners:
        return {kind: list(runners.map(partial(ratio_on, kind), seeds)) for kind in KINDS}
