#!/usr/bin/env python3
"""Run clang-tidy on C++ files, joining those that have the same flags into one unit.

Most of clang-tidy's time goes on library headers, which a joined unit reads once. Joining can
cause findings of its own, such as two files' private names that clash, so a file that has a
finding there is checked again alone, and only that result counts.
"""

import argparse
import bisect
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = ["clang-tidy-16", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
# The flags are GCC's, and warnings are for the build to report, but for those on locks, which only
# Clang has. .clang-tidy makes them findings. As errors, they would pass for a failure to compile.
EXTRA_FLAGS = ["-Wno-everything", "-Wthread-safety", "-Wno-error", "-ferror-limit=0"]


@dataclass(frozen=True)
class Command:
    """How a file is compiled, less its own name and its output's."""

    directory: str
    flags: tuple[str, ...]


def read_commands(build: Path) -> dict[Path, Command]:
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = tuple(words[1 : words.index("-o")])
        commands[Path(entry["file"]).resolve()] = Command(entry["directory"], flags)
    return commands


def tidy(file: Path, command: Command, *flags: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*TIDY, str(file), "--", *command.flags, *EXTRA_FLAGS, *flags],
        cwd=command.directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def find_suspects(files: list[Path], command: Command) -> tuple[set[Path], bool]:
    """Return the files that the joined unit does not clear, and whether it clears the rest."""
    text = ""
    first_lines = []
    for file in files:
        first_lines.append(text.count("\n") + 1)
        text += file.read_text() + "\n"
    with tempfile.TemporaryDirectory() as folder:
        unit = Path(folder, "joined" + files[0].suffix)
        unit.write_text(text)
        result = tidy(unit, command, *sorted({f"-iquote{file.parent}" for file in files}))
    if result.returncode == 0:
        return set(), True

    places = re.findall(r"^(.+):(\d+):\d+: (?:fatal )?error: ", result.stdout, re.MULTILINE)
    lines = [int(line) for path, line in places if path == str(unit)]
    suspects = {files[bisect.bisect(first_lines, line) - 1] for line in lines}
    # A unit that does not compile is not checked in full, and a header's finding names no file.
    complete = len(lines) == len(places) and "[clang-diagnostic-error]" not in result.stdout
    return (suspects, complete) if suspects else (set(files), True)


def check(files: list[Path], command: Command) -> bool:
    start = time.monotonic()
    alone: set[Path] = set()
    rest = files
    while len(rest) > 1:
        suspects, complete = find_suspects(rest, command)
        alone |= suspects
        rest = [] if complete else [file for file in rest if file not in suspects]
    alone.update(rest)

    results = [tidy(file, command) for file in sorted(alone)]
    findings = [result.stdout for result in results if result.returncode != 0]
    summary = f"{files[0].relative_to(ROOT)} and {len(files) - 1} more, {len(alone)} alone"
    print(f"{''.join(findings)}{time.monotonic() - start:4.0f} s  {summary}", flush=True)
    return not findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    commands = read_commands(arguments.build)
    groups: defaultdict[Command, list[Path]] = defaultdict(list)
    for file in arguments.files:
        if file.resolve() not in commands:
            sys.exit(f"{file} is in no target of {arguments.build}, so it cannot be checked.")
        groups[commands[file.resolve()]].append(file.resolve())

    order = sorted(groups, key=lambda command: -len(groups[command]))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(lambda command: check(groups[command], command), order))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
