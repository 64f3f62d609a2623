#!/usr/bin/env python3
"""Check that includes point one way, and that the unit tests' folders mirror the code's."""

import graphlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

# A file may include from its own folder, and from any that the arrows lead to.
ORDER = """
cli > cli/commands > cli/launch > cli/formats > cli/terminal > base
                     cli/launch > libclient/link
                                  cli/formats > metrics

daemon > daemon/report > daemon/named > daemon/memory > daemon/jobs > daemon/transport
         daemon/report > daemon/queue > daemon/memory
                         daemon/queue > daemon/history > daemon/jobs
daemon/transport > daemon/system > daemon/policy > metrics > base
                   daemon/system > ipc > base
                   daemon/system > device > base

libclient/api > libclient/named > libclient/residency > libclient/link > libclient/heap > base
                                                        libclient/link > ipc
                                                        libclient/link > device
                                                        libclient/link > libclient/include/vrampool

libclient/residency > libclient/preload
libclient/torch > libclient/include/vrampool

libclient/counter > libclient/link
libclient/counter > libclient/preload
"""

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
SOURCES = {".c", ".cpp", ".cu", ".h", ".hpp"}


def reach_of(order: str) -> dict[str, set[str]]:
    """Return, for each folder, those that it may include from."""
    below = defaultdict(set)
    for line in order.splitlines():
        for upper, lower in pairwise(line.replace(">", " ").split()):
            below[upper].add(lower)
    reach: dict[str, set[str]] = {}
    for folder in graphlib.TopologicalSorter(below).static_order():
        reach[folder] = {folder}.union(*(reach[lower] for lower in below[folder]))
    return reach


def sources_in(root: Path, folder: str) -> list[Path]:
    files = (root / folder).rglob("*")
    return sorted(file.relative_to(root) for file in files if file.suffix in SOURCES)


def includes_of(root: Path, file: Path) -> Iterator[Path]:
    """Yield the project's own files that it includes, found as the compiler finds them."""
    for name in INCLUDE.findall((root / file).read_text()):
        for start in (file.parent, Path(), Path("libclient/include")):
            found = Path(os.path.normpath(start / name))
            # The build makes X_generated.h of X.fbs.
            found = found.with_name(found.name.replace("_generated.h", ".fbs"))
            if (root / found).is_file():
                yield found
                break


def wrong_includes(root: Path, files: list[Path]) -> Iterator[str]:
    reach = reach_of(ORDER)
    for file in files:
        folder = str(file.parent)
        if folder not in reach:
            yield f"{file}: ORDER in tests/layers/layers.py lacks {folder}"
            continue
        for included in includes_of(root, file):
            if str(included.parent) not in reach[folder]:
                yield f"{file} includes {included}, which is not below it"


def cycles(root: Path, files: list[Path]) -> Iterator[str]:
    """A header and the source of its name count as one."""
    uses = defaultdict(set)
    for file in files:
        for included in includes_of(root, file):
            if included.parent == file.parent and included.stem != file.stem:
                uses[file.with_suffix("")].add(included.with_suffix(""))
    while True:
        try:
            graphlib.TopologicalSorter(uses).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            yield "a cycle: " + " > ".join(map(str, cycle))
            uses[cycle[0]].remove(cycle[1])


def stray_tests(root: Path, folder: str) -> Iterator[str]:
    for file in sources_in(root, f"tests/{folder}"):
        if not (root / file.parent.relative_to("tests")).is_dir():
            yield f"{file}: the code has no folder {file.parent.relative_to('tests')}"


def mistakes(root: Path) -> Iterator[str]:
    built = {file.parent.name for file in root.glob("*/CMakeLists.txt")}
    for folder in sorted(built - {"tests"}):
        files = sources_in(root, folder)
        yield from wrong_includes(root, files)
        yield from cycles(root, files)
        yield from stray_tests(root, folder)


if __name__ == "__main__":
    sys.exit("\n".join(mistakes(Path(__file__).resolve().parents[2])) or None)
