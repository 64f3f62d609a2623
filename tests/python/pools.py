"""Daemons for the tests, each with a socket and a simulated machine of its own."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/bin"
MIB = 1 << 20
PATIENCE = 600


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

    def start(self, *arguments, options=()):
        words = [BIN / "vrampool", "run", *options, "--", sys.executable, *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(list(map(str, words)), env=self.environment, text=True, **pipes)

    def python(self, *arguments, check=True, **variables):
        """Python on the same machine, not under `vrampool run`."""
        return execute([sys.executable, *arguments], self.environment | variables, check)

    def status(self):
        return json.loads(self.command("status", "--json").stdout)

    def job(self, name):
        return next((job for job in self.status()["jobs"] if job["name"] == name), None)


@contextlib.contextmanager
def started_pool(backend, capacity="1GiB", gpus=2, machine_options=("--memory", "8GiB")):
    # Not pytest's folder, whose paths can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="vrampool-", dir="/tmp") as folder:
        environment = plain_environment(folder)
        machine = Path(folder, "machine")
        if backend == "cuda":
            del environment["CUDA_VISIBLE_DEVICES"]
            create = ["create", machine, "--gpus", gpus, "--runtime", *machine_options]
            lines = execute([BIN / "vrampool-sim", *create], environment).stdout.splitlines()
            environment.update(line.split("=", 1) for line in lines)
        pool = Pool(environment)
        flags = ["--socket", environment["VRAMPOOL_SOCKET"], "--metrics-listen", "off"]
        flags += ["--backend", backend, "--capacity", capacity]
        try:
            pool.start_daemon([BIN / "vrampoold", *flags])
            yield pool
        finally:
            pool.daemon.terminate()
            pool.daemon.wait()
        if backend == "cuda":
            state = execute([BIN / "vrampool-sim", "show", machine], environment).stdout
            assert json.loads(state)["violations"] == [], state
