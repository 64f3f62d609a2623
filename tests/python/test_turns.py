"""Trainers that share a full GPU, on the simulation."""

import signal

from pools import wait_until

# An unchanged trainer with 600 MiB of activations. It trains until its input is closed.
TRAINER = """
import select, sys, torch
weights = torch.nn.Parameter(torch.empty(1 << 20, device=0))
optimizer = torch.optim.SGD([weights])
while not select.select([sys.stdin], [], [], 0.01)[0]:
    activations = torch.empty(600 << 20, dtype=torch.uint8, device=0)
    weights.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    del activations
"""

# After one step of training, nothing shows where its batches of 600 MiB end.
EVALUATOR = """
import select, sys, torch
weights = torch.nn.Parameter(torch.empty(25 << 20, device=0))
torch.optim.SGD([weights]).step()
while not select.select([sys.stdin], [], [], 0)[0]:
    batch = []
    for _ in range(6):
        batch.append(torch.empty(100 << 20, dtype=torch.uint8, device=0))
        select.select([], [], [], 0.005)
"""

# It waits on the main thread, on backward()'s, in the package's own call, and last with a handler
# that raises nothing.
WAITER = """
import signal, sys, torch, vrampool
# A test run in the background of a script starts with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
weights = torch.empty(1, device=0, requires_grad=True)
def attempt(wait):
    try:
        wait()
    except BaseException as ending:
        print(type(ending).__name__, flush=True)
    sys.stdin.readline()
attempt(lambda: torch.empty(600 << 20, dtype=torch.uint8, device=0))
attempt(lambda: weights.expand(150 << 20)[0].backward())
attempt(lambda: vrampool.client().malloc(600 << 20))
signal.signal(signal.SIGINT, lambda *_: None)
attempt(lambda: torch.empty(600 << 20, dtype=torch.uint8, device=0))
torch.empty(100 << 20, dtype=torch.uint8, device=0)
"""


def finish(process):
    _, errors = process.communicate("", timeout=120)
    assert process.returncode == 0, errors


def test_unchanged_trainers_that_do_not_fit_together_take_turns(cuda_pool):
    def got_its_turn_back(name):
        job = cuda_pool.job(name)
        return job and job["steps"] > 2 and sum(each["turns"] for each in job["devices"]) >= 2

    # With no wait, only the turns keep them from failing.
    options = ["--peak", "700MiB", "--wait", "0s", "--job"]
    with (
        cuda_pool.start("-c", TRAINER, options=[*options, "first"]) as first,
        cuda_pool.start("-c", TRAINER, options=[*options, "second"]) as second,
    ):
        ended = lambda: first.poll() is not None or second.poll() is not None  # noqa: E731
        wait_until(lambda: ended() or all(map(got_its_turn_back, ("first", "second"))))
        assert not ended(), first.communicate("")[1] + second.communicate("")[1]
        finish(first)
        finish(second)


def test_a_trainer_that_turns_to_evaluation_hands_its_turn_on_at_its_floor(cuda_pool):
    held_in_queue = {"first": [], "second": []}

    def both_have_queued_twice():
        assert first.poll() is None and second.poll() is None
        jobs = [job for job in cuda_pool.status()["jobs"] if job["devices"]]
        turns = [job["devices"][0]["turns"] for job in jobs]
        for job in jobs:
            if job["state"] == "queued" and job["devices"][0]["turns"] > 0:
                held_in_queue[job["name"]].append(job["held_bytes"])
        return len(turns) == 2 and min(turns) >= 2 and all(held_in_queue.values())

    with (
        cuda_pool.start("-c", EVALUATOR, options=["--job=first"]) as first,
        cuda_pool.start("-c", EVALUATOR, options=["--job=second"]) as second,
    ):
        wait_until(both_have_queued_twice, interval=0.05)
        finish(first)
        finish(second)
    for held in held_in_queue.values():
        assert held[-1] < 110 << 20


def test_ctrl_c_ends_a_wait_as_keyboard_interrupt_and_the_job_can_go_on(cuda_pool):
    def state():
        return (cuda_pool.job("waiter") or {}).get("state")

    hold = "import vrampool; vrampool.client().malloc(600 << 20); print(flush=True); open(0).read()"
    endings = []
    with cuda_pool.start("-c", hold) as holder:
        holder.stdout.readline()
        with cuda_pool.start("-c", WAITER, options=["--job=waiter", "--wait=5m"]) as waiter:
            for _ in range(4):
                wait_until(lambda: state() == "waiting" or waiter.poll() is not None)
                waiter.send_signal(signal.SIGINT)
                endings.append(waiter.stdout.readline().strip())
                wait_until(lambda: state() != "waiting")
                assert endings[-1], waiter.stderr.read()
                print(file=waiter.stdin, flush=True)
            finish(waiter)
        finish(holder)
    assert endings == ["KeyboardInterrupt"] * 3 + ["RuntimeError"]
