"""What a queue of guarantees costs a bystander's grant, and what its waiting costs the machine."""

import json
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from machines import BUILD, GIB, MIB, Daemon, daemon, output_of, tell

GRANTS = 2000
GROWTH = 16 * MIB
WATCHED_SECONDS = 20
# One user may have 512 clients.
USERS = [61001, 61002] if os.geteuid() == 0 else [None]
Process = subprocess.Popen[str]


def cpu_seconds(pids: list[int]) -> float:
    threads = [each for pid in pids for each in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((each / "schedstat").read_text().split()[0]) for each in threads) / 1e9


def start(pool: Daemon, stack: ExitStack, words: list[str], user: int | None = None) -> Process:
    process = subprocess.Popen(
        [BUILD / "bin" / words[0], *words[1:]],
        env=pool.environment,
        user=user,
        text=True,
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def enqueue(pool: Daemon, stack: ExitStack, index: int) -> Process:
    """Half are `vrampool run`, and half wait in the library. No two sizes in a row are alike."""
    user = USERS[index // 2 % len(USERS)]
    size = f"{600 + index % 100 * 2}m"
    if index % 2:
        return start(pool, stack, ["vrampool", "run", "--guarantee", size, "--", "true"], user)
    client = start(pool, stack, ["test_client"], user)
    print(f"option guarantee {size}\noption wait 1h\nconnect", file=client.stdin, flush=True)
    return client


def jobs(pool: Daemon) -> list[dict[str, Any]]:
    status = json.loads(output_of([BUILD / "bin/vrampool", "status", "--json"], pool.environment))
    return list(status["jobs"])


def queued(pool: Daemon) -> int:
    return sum(job["state"] == "admitting" for job in jobs(pool))


def check_growth(pool: Daemon, client: Process) -> None:
    """A block that fits in what the client holds would cost the daemon nothing."""
    block = tell(client, f"malloc {GROWTH} 0")
    grown = sum(job["held_bytes"] for job in jobs(pool))
    tell(client, f"free {block}")
    tell(client, "trim 0")
    if sum(job["held_bytes"] for job in jobs(pool)) >= grown:
        raise SystemExit(f"A block of {GROWTH} bytes takes no grant. Raise GROWTH.")


def main() -> None:
    with daemon(GIB, backend="host") as pool, ExitStack() as stack:
        Path(pool.environment["VRAMPOOL_SOCKET"]).parent.chmod(0o755)
        holder, bystander = (start(pool, stack, ["test_client"]) for _ in range(2))
        for client, size in ((holder, 600 * MIB), (bystander, 2 * MIB)):
            tell(client, "connect")
            tell(client, f"malloc {size} 0")
        waiters: list[Process] = []
        for count in (0, 100, 400, 500 * len(USERS)):
            waiters += [enqueue(pool, stack, index) for index in range(len(waiters), count)]
            while queued(pool) < count:
                time.sleep(0.5)
            check_growth(pool, bystander)
            before = cpu_seconds([pool.pid])
            for _ in range(GRANTS):
                tell(bystander, f"free {tell(bystander, f'malloc {GROWTH} 0')}")
                tell(bystander, "trim 0")
            cost = (cpu_seconds([pool.pid]) - before) / GRANTS
            print(f"{count:4} queued: a grant and its return cost the daemon {cost * 1e6:.0f} us")

        # Until reminders have reached their longest period.
        time.sleep(2 * WATCHED_SECONDS)
        groups = {"The daemon": [pool.pid], "They all": [waiter.pid for waiter in waiters]}
        earlier = {name: cpu_seconds(pids) for name, pids in groups.items()}
        time.sleep(WATCHED_SECONDS)
        for name, pids in groups.items():
            share = (cpu_seconds(pids) - earlier[name]) / WATCHED_SECONDS
            print(f"{name}, while {len(waiters)} wait: {share:.2%} of a core")


if __name__ == "__main__":
    main()
