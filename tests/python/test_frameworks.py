"""Unchanged trainers of three frameworks on one simulated GPU that is too small for them."""

import contextlib
import os

from pools import MIB, PATIENCE, ROOT, started_pool, wait_until

FRAMEWORKS = ("huggingface", "lightning", "accelerate")
CONTEXT = 560 * MIB
MEMORY = 4608 * MIB
LEARNING_STEPS = 10
# With few weights, so that it starts quickly. Its logits make a peak of 1.6 GiB.
TRAINER, WIDTH, BATCH = ROOT / "tests/gpu/kit/pytorch/framework_trainer.py", 32, 64


def test_hugging_face_lightning_and_accelerate_take_turns_with_no_option_and_all_finish():
    costs = os.environ.get("SIM_COSTS", "typical")
    machine = ["--memory", MEMORY, "--context", CONTEXT, "--costs", costs]
    with started_pool("cuda", "100%", 1, machine) as pool, contextlib.ExitStack() as stack:
        trainers = {}
        for name in FRAMEWORKS:
            script = (TRAINER, name, "endless", WIDTH, BATCH)
            trainers[name] = stack.enter_context(pool.start(*script, options=["--job", name]))
        peaks = dict.fromkeys(FRAMEWORKS, 0)
        steps_when_set_aside = {}
        resumed = set()

        # Each must be seen to wait, small, while another trains, and later to train again.
        def all_have_resumed():
            for trainer in trainers.values():
                assert trainer.poll() is None, trainer.stderr.read()
            for job in pool.status()["jobs"]:
                name, held, steps = job["name"], job["held_bytes"], job["steps"]
                peaks[name] = max(peaks[name], held)
                if job["state"] == "queued" and steps > 0 and held < peaks[name] / 8:
                    steps_when_set_aside.setdefault(name, steps)
                if steps > max(LEARNING_STEPS, steps_when_set_aside.get(name, steps) + 1):
                    resumed.add(name)
            return len(resumed) == len(FRAMEWORKS)

        wait_until(all_have_resumed, interval=0.1, patience=PATIENCE)
        (gpu,) = pool.status()["devices"]
        for trainer in trainers.values():
            trainer.stdin.close()
        for trainer in trainers.values():
            assert trainer.wait(120) == 0, trainer.stderr.read()
    assert gpu["outside_bytes"] >= 3 * CONTEXT
    assert sum(sorted(peaks.values())[:2]) > MEMORY - 3 * CONTEXT, "two would fit together"
