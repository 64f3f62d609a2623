"""Named segments from Python. segment_checks.py has what needs only one process."""

import subprocess
import sys
import tempfile

import numpy as np
import pytest
from pools import MIB, PATIENCE, ROOT, reports
from releases import daemon_in

CHECKS = ("-m", "pytest", ROOT / "tests/python/segment_checks.py")


def test_arrays_and_tensors_on_the_host_backend(host_pool):
    host_pool.python(*CHECKS)


def test_arrays_and_tensors_on_gpus(cuda_pool):
    cuda_pool.run(*CHECKS)


def test_four_ranks_train_from_one_table_with_the_losses_of_private_copies(host_pool):
    def train(start, *flags):
        done = start(
            *("-m", "torch.distributed.run", "--nproc-per-node=4", "--local-addr=127.0.0.1"),
            *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"),
            ROOT / "examples/shared_features.py",
            *("--nodes=65536", "--features=64", "--batch=64", "--steps=5", *flags),
            GLOO_SOCKET_IFNAME="lo",
        )
        losses = sorted(each["losses"] for each in reports(done) if "losses" in each)
        return losses, sum("loaded_by_rank" in each for each in reports(done))

    private, loads = train(host_pool.python, "--private")
    assert loads == 4
    assert len({tuple(losses) for losses in private}) == 4
    assert train(host_pool.run, "--keep=1h") == (private, 1)

    status = host_pool.status()
    assert [(each["name"], each["shape"]) for each in status["segments"]] == [
        ("graph-features", [65536, 64])
    ]
    assert status["devices"][0]["named_bytes"] == 16 * MIB
    host_pool.command("segment", "rm", "graph-features")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "complex64"])
def test_numpy_and_the_command_read_each_others_files(host_pool, tmp_path, dtype, version):
    array = np.arange(30).reshape(5, 1, 6).astype(dtype)
    with (tmp_path / "in.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    host_pool.command("segment", "put", "array", tmp_path / "in.npy")
    host_pool.command("segment", "get", "array", tmp_path / "out.npy")
    host_pool.command("segment", "rm", "array")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), array, strict=True)


def test_an_unused_capsule_may_last_until_the_interpreter_ends(host_pool):
    script = """
import vrampool
with vrampool.Segment("last", create=True) as segment:
    segment.allocate("uint8", 1)
    segment.publish()
    capsules = [segment.__dlpack__(), segment.__dlpack__(max_version=(1, 0))]
"""
    assert host_pool.python("-X", "dev", "-c", script).stderr == ""


FILLS_ACROSS_A_RESTART = """
import torch, vrampool, vrampool.torch

publish = vrampool.Segment.publish
vrampool.Segment.publish = lambda segment: (input("filled\\n"), publish(segment))
print(vrampool.torch.shared("table", lambda: torch.arange(3)).tolist())
"""


def test_a_filler_whose_segment_is_lost_with_the_daemon_keeps_its_tensor_and_is_told():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with tempfile.TemporaryDirectory(prefix="vrampool-", dir="/tmp") as folder:
        with daemon_in(folder) as pool:
            command = [sys.executable, "-c", FILLS_ACROSS_A_RESTART]
            filler = subprocess.Popen(command, env=pool.environment, text=True, **pipes)
            assert filler.stdout.readline() == "filled\n"
        with daemon_in(folder):
            out, err = filler.communicate("\n", PATIENCE)
    assert out == "[0, 1, 2]\n", err
    assert "'table' was lost" in err
