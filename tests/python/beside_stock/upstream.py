"""Usage: upstream.py FOLDER [PATTERN]. Runs PyTorch's own tests with and without the pool.

FOLDER is the `test` folder of PyTorch's source. Many of its tests fail either way, since the
simulation's kernels compute nothing. Those must fail at the same line, and all others must pass.
"""

import collections
import re
import sys
from pathlib import Path

from pools import listed_differences
from sides import started_sides

FILES = ["test_cuda.py", "test_cuda_multigpu.py", "test_cuda_trace.py", "test_multiprocessing.py"]
FILES += ["test_accelerator.py", "test_cuda_primary_ctx.py"]
OF_THE_ALLOCATOR = (
    r"mem|alloc|oom|graph|record_stream|cach|ipc|workspace|segment|BlockState|cycles|Trace"
    r"|PrimaryCtx|lazy_init|TestMultiprocessing.*cuda"
)
# The first three are about arithmetic. The last downloads a script, and runs it.
LEFT_OUT = re.compile(r"Optims|Parametrized|graphed_callables|::test_memory_snapshot$")
# These check something that docs/pytorch.md lists as a difference.
DIFFERING = {
    "test_cachingAllocator_raw_alloc": "Escapes",
    "test_allocator_settings": "Layout",
    # It wants one address back. The heap looks at recorded blocks only before it would grow.
    "test_record_stream": "Layout",
}


def end_of(answer):
    """For a failure, with the lines of PyTorch's test at which it came."""
    return answer["outcome"], re.findall(r"/test_\w+\.py:(\d+):", answer["text"])


def verdict_on(test, stock, pooled):
    difference = DIFFERING.get(test.rpartition("::")[2])
    if end_of(stock) == end_of(pooled):
        return "WRONGLY listed as differing" if difference else f"{stock['outcome']} both ways"
    if pooled["outcome"] == "passed":
        return "passed in the pool alone"
    return f"differ in {difference}" if difference else "WRONG in the pool"


def compare(arguments, pattern):
    """Tests share a process until one fails. That one is judged again, in a new process."""
    left = None
    while left is None or left:
        with started_sides(
            arguments, "16GiB", patience=60, strict=False, NO_FORKS="1", VRAMPOOL_WAIT="1s"
        ) as sides:
            if left is None:
                left = [
                    each
                    for each in sides.tests
                    if pattern.search(each) and not LEFT_OUT.search(each)
                ]
            for index, test in enumerate(list(left)):
                stock, pooled = sides.run(test)
                verdict = verdict_on(test, stock, pooled)
                has_failed = {stock["outcome"], pooled["outcome"]} & {"failed", "crashed"}
                if has_failed and index > 0:
                    break
                yield left.pop(0), verdict, f"{end_of(stock)}, {end_of(pooled)}\n{pooled['text']}"
                if has_failed:
                    break


def main():
    folder = Path(sys.argv[1]).resolve()
    pattern = re.compile(sys.argv[2] if len(sys.argv) > 2 else OF_THE_ALLOCATOR)
    assert set(DIFFERING.values()) <= listed_differences()
    tally = collections.Counter()
    for name in FILES:
        arguments = [
            "-c",
            "/dev/null",
            "--rootdir",
            folder,
            "--noconftest",
            "-p",
            "no:cacheprovider",
        ]
        for test, verdict, text in compare([*arguments, "-Wignore", folder / name], pattern):
            tally[verdict] += 1
            print(f"{test}: {verdict}", text if "WRONG" in verdict else "", flush=True)
    print(*(f"{count:4} {verdict}" for verdict, count in tally.most_common()), sep="\n")
    return not tally["passed both ways"] or any("WRONG" in verdict for verdict in tally)


sys.exit(main())
