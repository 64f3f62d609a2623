"""Stock PyTorch and PyTorch in the pool, each on a simulated machine of its own."""

import contextlib
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from pools import BIN, PATIENCE, simulated_machine, started_pool, violations

HERE = Path(__file__).parent


class Side:
    def __init__(self, stack, launcher, environment, arguments):
        ours, theirs = os.pipe()
        self.answers = stack.enter_context(os.fdopen(ours))
        command = [*launcher, sys.executable, "-m", "pytest", "-qqs", "-p", "forking", *arguments]
        path = f"{HERE}:{environment['PYTHONPATH']}"
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=environment | {"ANSWERS": str(theirs), "PYTHONPATH": path},
            pass_fds=[theirs],
            stdin=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(self.process)
        os.close(theirs)

    def answer(self):
        if line := self.answers.readline():
            return json.loads(line)
        return {"outcome": "crashed", "text": f"Its process has ended with {self.process.wait()}."}


class Sides:
    def __init__(self, stock, pooled):
        self.both = stock, pooled
        self.tests, _ = stock.answer(), pooled.answer()

    def run(self, test, pool_alone=False):
        """What it came to with stock PyTorch, and in the pool."""
        sides = self.both[pool_alone:]
        for side in sides:
            print(test, file=side.process.stdin, flush=True)
        return [side.answer() for side in sides]


def require_no_more_violations(stock, pooled):
    theirs, ours = (
        Counter(each.partition(": ")[2] for each in violations(side)) for side in (stock, pooled)
    )
    assert not ours - theirs, ours - theirs


@contextlib.contextmanager
def started_sides(arguments, memory="4GiB", patience=PATIENCE, strict=True, **variables):
    """`arguments` are pytest's. With `strict`, the pool must add no violation to stock's."""
    machine = ["--memory", memory]
    variables["PATIENCE"] = str(patience)
    with contextlib.ExitStack() as stack:
        stock = stack.enter_context(simulated_machine(2, [*machine, "--lenient-vmm"], strict=False))
        pool = stack.enter_context(started_pool("cuda", "100%", 2, machine, strict=False))
        if strict:
            stack.callback(require_no_more_violations, stock, pool.environment)
        yield Sides(
            Side(stack, [], stock | variables, arguments),
            Side(stack, [BIN / "vrampool", "run", "--"], pool.environment | variables, arguments),
        )
