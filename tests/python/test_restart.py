"""PyTorch under a daemon that keeps being killed."""

import sys

from pools import BIN, PATIENCE, ROOT, execute, plain_environment


def test_losses_are_bit_identical_while_the_daemon_is_killed_ten_times(tmp_path):
    environment = plain_environment(tmp_path)
    environment["PATH"] = f"{BIN}:{environment['PATH']}"
    environment |= {"KIT": str(ROOT), "KIT_STAGE": "host", "REPORT": str(tmp_path)}
    flags = ["--layers=2", "--width=64", "--batch=4", "--longest=128", "--workers=2"]
    check = [sys.executable, ROOT / "tests/gpu/kit/pytorch/kill_daemon.py", *flags]
    output = execute(check, environment).stdout
    assert "True on cpu: 31 losses are bit-identical under 10 daemon kills" in output


def test_cuda_tensors_reach_another_process_after_a_restart(cuda_pool):
    with cuda_pool.start(ROOT / "tests/python/trainers/sender.py") as job:
        assert job.stdout.readline() == "ready\n", job.stderr.read()
        cuda_pool.crash_daemon()
        out, err = job.communicate("\n", timeout=PATIENCE)
    assert (job.returncode, out) == (0, "22 arrived\n"), err
