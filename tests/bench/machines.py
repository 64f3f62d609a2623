"""Simulated machines, and daemons on them, that last for one measurement."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
MIB = 1 << 20
GIB = 1 << 30
ROOMY = 80 * GIB

Environment = dict[str, str]


def output_of(command: list[Any], environment: Environment) -> str:
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


@contextmanager
def machine(
    memory: int = ROOMY, gpus: int = 1, lenient: bool = False, costs: str = "none", context: int = 0
) -> Iterator[Environment]:
    """Yields the environment of a process on a new machine."""
    settings = ("VRAMPOOL_", "PYTORCH_", "CUDA_VISIBLE")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    clean["PYTHONPATH"] = f"{ROOT}/libclient/python:{ROOT}/examples"
    # In memory, as the daemon's own /run is: chunks and leases are files here.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        create = [BUILD / "bin/vrampool-sim", "create", f"{folder}/machine", "--runtime"]
        create += [
            f"--gpus={gpus}",
            f"--memory={memory}",
            f"--costs={costs}",
            f"--context={context}",
        ]
        create += ["--lenient-vmm"] if lenient else []
        lines = output_of(create, clean).splitlines()
        yield clean | dict(line.split("=", 1) for line in lines)


@dataclass
class Daemon:
    pid: int
    environment: Environment  # of its clients
    metrics_address: str


@contextmanager
def daemon_on(environment: Environment, config: str = "") -> Iterator[Daemon]:
    folder = Path(environment["VRAMPOOL_SIM_DIR"]).parent
    (folder / "config").write_text(config)
    environment = environment | {"VRAMPOOL_SOCKET": str(folder / "socket")}
    command = [BUILD / "bin/vrampoold", "--config", folder / "config"]
    command += ["--socket", folder / "socket", "--metrics-listen", "127.0.0.1:0"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            ask = [BUILD / "bin/vrampool", "status", "--json"]
            while (status := subprocess.run(ask, env=environment, capture_output=True)).returncode:
                if process.poll() is not None:
                    raise SystemExit(f"vrampoold ended:\n{(folder / 'log').read_text()}")
                time.sleep(0.005)
            yield Daemon(process.pid, environment, json.loads(status.stdout)["metrics_address"])
        finally:
            process.terminate()


@contextmanager
def daemon(memory: int = ROOMY, gpus: int = 1, backend: str = "cuda") -> Iterator[Daemon]:
    """A daemon that hands out all of a new machine. Its clients do not wait when that is full."""
    config = f'backend = "{backend}"\ncapacity = "{memory}"\nheadroom = "0"\nwait = "0s"\n'
    with machine(memory, gpus) as environment, daemon_on(environment, config) as started:
        yield started


def record(trace: Path, script: Path, *arguments: str) -> None:
    command = [BUILD / "bin/vrampool", "run", "--record", trace, "--", sys.executable]
    with daemon() as pool:
        output_of([*command, script, *arguments], pool.environment)


def tell(client: subprocess.Popen[str], line: str) -> str:
    """Has a `test_client` run one command, and gives its result."""
    assert client.stdin and client.stdout
    print(line, file=client.stdin, flush=True)
    status, _, text = client.stdout.readline().strip().partition(" ")
    if status != "0":
        raise SystemExit(f"'{line}' failed: {text}")
    return text
