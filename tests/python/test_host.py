"""CPU tensors from a host-backend daemon: the tests with real arithmetic."""

import sys

from pools import MIB, ROOT, compiles_an_adapter, reports

SMALL = "--steps 6 --layers 2 --width 64 --vocabulary 256 --batch 4 --longest 64".split()  # noqa: SIM905


def test_losses_are_bit_identical_to_stock_pytorchs_with_forked_workers(host_pool, tmp_path):
    script = [ROOT / "examples/transformer.py", *SMALL, "--workers", "2"]
    (stock,) = reports(host_pool.python(*script))
    (pooled,) = reports(host_pool.run(*script, options=["--record", tmp_path / "trace"]))
    assert pooled["losses"] == stock["losses"]
    assert len(set(stock["losses"])) == 6
    assert (tmp_path / "trace").read_text().count("\na ") > 500


def test_an_unchanged_hugging_face_trainer_gives_stock_losses_and_is_in_status(host_pool):
    script = ROOT / "examples/huggingface_trainer.py"
    (stock,) = reports(host_pool.python(script))
    # The script as it is, then a look at the pool while it lives, then the callback.
    driver = f"""
import json, os, runpy, pools
example = runpy.run_path({str(script)!r}, run_name="__main__")
pool = pools.Pool(dict(os.environ))
print(json.dumps(pool.job("trainer")))
from vrampool.huggingface import StepCallback
trainer = example["make_trainer"]({host_pool.environment["VRAMPOOL_SOCKET"]!r} + ".output")
trainer.add_callback(StepCallback())
trainer.train()
trainer.evaluate()
"""
    trace = host_pool.environment["VRAMPOOL_SOCKET"] + ".trace"
    pooled, job = reports(host_pool.run("-c", driver, options=["--job=trainer", "--record", trace]))
    assert pooled == stock
    assert len(stock["losses"]) == 6
    assert job["held_bytes"] > MIB and job["steps"] >= 5
    # Six steps guessed, six marked and not guessed as well, and two batches of evaluation.
    with open(trace) as lines:  # noqa: PTH123
        assert list(lines).count("s\n") == 6 + 6 + 2


def test_the_checks_that_need_to_be_in_the_pool_pass(host_pool, tmp_path):
    checks = ROOT / "tests/python/in_host_pool/check_steps.py"
    options = ["--wait", "1s", "--record", tmp_path / "trace"]
    host_pool.run("-m", "pytest", checks, options=options)


@compiles_an_adapter
def test_ranks_that_start_together_build_the_adapter_once(host_pool, tmp_path):
    # Forks stand in for eight ranks, and save eight imports of torch.
    script = """
import os, torch, vrampool.torch
for _ in range(8):
    if os.fork() == 0:
        vrampool.torch.enable()
        tensor = torch.empty(1000)
        os._exit(vrampool.client().stats().live_bytes != 4000)
assert [os.wait()[1] for _ in range(8)] == [0] * 8
"""
    done = host_pool.python("-c", script, VRAMPOOL_CACHE_DIR=str(tmp_path))
    assert done.stderr.count("building the adapter") == 1
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".lock", ".so"]


@compiles_an_adapter
def test_each_reason_for_staying_outside_the_pool_is_an_error(host_pool, tmp_path):
    script = """
import os, sys, torch, vrampool.torch
def attempt(**variables):
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        vrampool.torch.enable()
    except vrampool.Error as failure:
        print(str(failure).splitlines()[0])
    os.environ.clear()
    os.environ.update(before)
attempt(VRAMPOOL_SOCKET=sys.argv[1] + "/none.sock")
attempt(VRAMPOOL_CACHE_DIR=sys.argv[1], CXX="no-such-compiler")
attempt(VRAMPOOL_CACHE_DIR=sys.argv[1], CXX="false")
attempt(VRAMPOOL_CACHE_DIR=sys.executable + "/cache")
attempt(VRAMPOOL_LIMIT="lots")
"""
    messages = host_pool.python("-c", script, tmp_path).stdout.splitlines()
    expected = [
        "Cannot reach",
        "Install g++",
        "Install g++",
        "VRAMPOOL_CACHE_DIR",
        "VRAMPOOL_LIMIT",
    ]
    assert [word in text for word, text in zip(expected, messages, strict=True)] == [True] * 5


def test_a_python_without_the_package_stops_at_import_torch(host_pool, tmp_path):
    host_pool.python("-m", "venv", "--without-pip", tmp_path / "bare")
    (tmp_path / "torch.py").touch()
    script = "print('before')\ntry: import torch\nexcept Exception: pass\nprint('after')"
    words = ["run", "--", tmp_path / "bare/bin/python", "-c", script]
    done = host_pool.command(*words, check=False, PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stdout) == (1, "before\n")
    assert "cannot import the vrampool package" in done.stderr


def test_the_hook_runs_the_sitecustomize_that_it_hides_once_even_when_nested(host_pool, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    inner = [ROOT / "build/bin/vrampool", "run", "--", sys.executable]
    script = "import sitecustomize; print(sitecustomize.__file__)"
    done = host_pool.command("run", "--", *inner, "-c", script, PYTHONPATH=str(tmp_path))
    assert done.stdout == f"theirs\n{tmp_path}/sitecustomize.py\n"


def test_a_trace_that_cannot_be_written_stops_the_command_before_it_starts(host_pool, tmp_path):
    options = ["--record", tmp_path / "missing/trace"]
    done = host_pool.run("-c", "print('ran')", options=options, check=False)
    assert done.returncode != 0 and done.stdout == "" and "Cannot record to" in done.stderr
