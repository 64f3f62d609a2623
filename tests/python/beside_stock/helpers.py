"""For the scenarios in this folder."""

import contextlib
import ctypes
import json
import os
import sys
import traceback

import forking
import pytest
import torch
from pools import MIB, ROOT, Pool
from raw_driver import driver

import vrampool

POOLED = "VRAMPOOL_HOOK" in os.environ
POOL = Pool(dict(os.environ))
CARD = 4096 * MIB


def same(**values):
    """They must be equal with stock PyTorch and in the pool."""
    _note(None, values)


def differ(name, **values):
    """They must not, and `name` is the line of docs/pytorch.md that says so."""
    _note(name, values)


def _note(name, values):
    forking.notes.append((f"line {sys._getframe(2).f_lineno}", name, values))


def outcome(call, *arguments):
    """What a program could tell of the error. The rest of a message is for people."""
    try:
        call(*arguments)
    except Exception as failure:
        return f"{type(failure).__name__}: {str(failure).split('. ')[0].split(':')[0]}"
    return "done"


def counts(device=0):
    """The statistics that do not depend on where blocks are placed."""
    kinds = ("allocation.", "requested_bytes.", "num_ooms")
    return {
        key: value
        for key, value in torch.cuda.memory_stats(device).items()
        if key.startswith(kinds)
    }


def job_options(**options):
    """For the scenario's job. They must come before its first use of CUDA."""
    os.environ.update({f"VRAMPOOL_{key.upper()}": value for key, value in options.items()})


def mebibytes(count, device=0):
    return torch.empty(int(count * MIB), dtype=torch.uint8, device=device)


def some_bytes(size=5 * MIB):
    return torch.randint(256, (size,), dtype=torch.uint8)


def own_job():
    return POOL.job(vrampool.client().job_name)


def on_the_ledger():
    """Stock PyTorch has none, and holds what it has reserved."""
    return own_job()["held_bytes"] if POOLED else torch.cuda.memory_reserved()


def reclaim():
    """What a neighbour's need does in the pool. Stock PyTorch's cache stays."""
    if POOLED:
        POOL.command("trim")


def failures():
    return json.loads(POOL.command("why", "--json").stdout)["failures"]


@contextlib.contextmanager
def held(stream):
    """Work on the stream does not complete meanwhile."""
    hold = ctypes.c_uint64()
    assert driver().vrampool_sim_hold(ctypes.c_void_p(stream.cuda_stream), ctypes.byref(hold)) == 0
    try:
        yield
    finally:
        assert driver().vrampool_sim_release_hold(hold) == 0


def extension():
    """tests/python/extension.cpp, which uses the allocator as a graph sampler does."""
    if not torch.__version__.startswith("2.11."):
        pytest.skip("the extension is built for the PyTorch in .venv")
    library = ctypes.CDLL(str(ROOT / "build/lib/libtorch_extension.so"))
    library.allocate.restype = library.base_of.restype = ctypes.c_void_p
    library.largest_workspace.restype = ctypes.c_size_t
    torch.cuda.init()
    return library


@contextlib.contextmanager
def other_process(job=None):
    """Gives a function that has a call made there. It must come before the first use of CUDA."""
    ours, theirs = torch.multiprocessing.Pipe()
    if (child := os.fork()) == 0:
        try:
            ours.close()
            if job:
                for key in ("LIMIT", "WAIT"):
                    os.environ.pop(f"VRAMPOOL_{key}", None)
                job_options(job=job)
            while True:
                theirs.send(_answer(theirs))
        finally:
            os._exit(0)
    theirs.close()

    def call(function, *arguments):
        ours.send((function, arguments))
        failure, result = ours.recv()
        if failure:
            raise RuntimeError(failure)
        return result

    try:
        yield call
    finally:
        ours.close()
        os.waitpid(child, 0)


def _answer(pipe):
    """The arguments are gone by the time that it is sent."""
    try:
        function, arguments = pipe.recv()
        return None, function(*arguments)
    except EOFError:
        raise
    except Exception:
        return traceback.format_exc(), None


_kept = []


def hold(size):
    """For a neighbour. What it held before goes into its cache."""
    _kept.clear()
    _kept.append(mebibytes(size))
