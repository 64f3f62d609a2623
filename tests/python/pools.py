"""Daemons for the tests, each with a socket and a simulated machine of its own."""

import contextlib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/bin"
MIB = 1 << 20
PATIENCE = 600
TORCH = tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))
ALLOC_CONF = "PYTORCH_ALLOC_CONF" if TORCH >= (2, 10) else "PYTORCH_CUDA_ALLOC_CONF"


def since_torch(minor, feature):
    """Marks a test of what older releases lack."""
    import pytest

    return pytest.mark.skipif((2, minor) > TORCH, reason=f"{feature} came with PyTorch 2.{minor}")


def compiles_an_adapter(test):
    """Marks a test that needs there to be no prebuilt one."""
    import pytest

    prebuilt = (ROOT / "build/lib/adapters").exists()
    return pytest.mark.skipif(prebuilt, reason="the wheel's adapters are under test")(test)


def wait_until(condition, interval=0.01, patience=120):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(interval)
    return value


def execute(command, environment, check=True, **options):
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=environment, capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert not check or done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
    return done


def reports(done):
    """The lines of JSON that a command printed."""
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"')]


def plain_environment(folder):
    """With no daemon and no GPU, whatever the machine has."""
    ours = ("VRAMPOOL_", "NCCL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    kept |= {name: value for name, value in os.environ.items() if name == "VRAMPOOL_TEST_SEEDS"}
    # Compiling PyTorch's modules afresh would take most of each process's time.
    kept.pop("PYTHONDONTWRITEBYTECODE", None)
    return kept | {
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": f"{ROOT}/libclient/python:{ROOT}/tests/python:{ROOT}/examples",
        "PYTHONPYCACHEPREFIX": f"{ROOT}/build/pycache",
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
        "VRAMPOOL_CACHE_DIR": f"{ROOT}/build/adapters",
        "VRAMPOOL_SOCKET": f"{folder}/pool.sock",
    }


def listed_differences():
    """The names in the first column of the table under "What differs"."""
    section = (ROOT / "docs/pytorch.md").read_text().split("\n## What differs\n")[1]
    return set(re.findall(r"^\| \*\*(\w+)\*\* \|", section.split("\n#")[0], re.MULTILINE))


class Pool:
    def __init__(self, environment):
        self.environment = environment

    def start_daemon(self, words):
        self.daemon = subprocess.Popen(words, env=self.environment)
        wait_until(lambda: self.command("status", check=False).returncode == 0)

    def crash_daemon(self):
        """Kills it, and starts the next."""
        self.daemon.kill()
        self.daemon.wait()
        self.start_daemon(self.daemon.args)

    def command(self, *words, check=True, **variables):
        return execute([BIN / "vrampool", *words], self.environment | variables, check)

    def run(self, *arguments, options=(), check=True, **variables):
        """Python under `vrampool run`."""
        words = ("run", *options, "--", sys.executable, *arguments)
        return self.command(*words, check=check, **variables)

    def start(self, *arguments, options=(), python=sys.executable, **variables):
        words = [BIN / "vrampool", "run", *options, "--", python, *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = self.environment | variables
        return subprocess.Popen(list(map(str, words)), env=environment, text=True, **pipes)

    def python(self, *arguments, check=True, **variables):
        """Python on the same machine, not under `vrampool run`."""
        return execute([sys.executable, *arguments], self.environment | variables, check)

    def status(self):
        return json.loads(self.command("status", "--json").stdout)

    def job(self, name):
        return next((job for job in self.status()["jobs"] if job["name"] == name), None)


@contextlib.contextmanager
def machine_with_no_gpu():
    # Not pytest's folder, whose paths can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="vrampool-", dir="/tmp") as folder:
        yield plain_environment(folder)


def _machine_of(environment):
    return Path(environment["VRAMPOOL_SOCKET"]).with_name("machine")


def violations(environment):
    state = execute([BIN / "vrampool-sim", "show", _machine_of(environment)], environment).stdout
    return json.loads(state)["violations"]


@contextlib.contextmanager
def simulated_machine(gpus, options, strict=True):
    """Its environment. With `strict`, it must record no violation."""
    with machine_with_no_gpu() as environment:
        del environment["CUDA_VISIBLE_DEVICES"]
        create = ["create", _machine_of(environment), "--gpus", gpus, "--runtime", *options]
        lines = execute([BIN / "vrampool-sim", *create], environment).stdout.splitlines()
        yield environment | dict(line.split("=", 1) for line in lines)
        assert not strict or not (found := violations(environment)), found


@contextlib.contextmanager
def started_pool(
    backend, capacity="1GiB", gpus=2, options=("--memory", "8GiB"), strict=True, flags=()
):
    cuda = backend == "cuda"
    with simulated_machine(gpus, options, strict) if cuda else machine_with_no_gpu() as environment:
        pool = Pool(environment)
        flags = [*flags, "--socket", environment["VRAMPOOL_SOCKET"], "--metrics-listen", "off"]
        flags += ["--backend", backend, "--capacity", capacity]
        try:
            pool.start_daemon([BIN / "vrampoold", *flags])
            yield pool
        finally:
            pool.daemon.terminate()
            pool.daemon.wait()
