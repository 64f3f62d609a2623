"""CuPy and RMM, sharing a process with PyTorch.

Both carry a CUDA runtime of their own, which cannot run on the simulation. So their streams and
device come from PyTorch here, their own allocators cannot be compared, and the GPU kit has CuPy's
arithmetic.
"""

import importlib
import pickle
import weakref

import pytest
import torch
from helpers import mebibytes
from pools import MIB
from raw_driver import stream_that_is_destroyed

import vrampool

pytestmark = pytest.mark.pool_alone


def live():
    return vrampool.client().stats().live_bytes


class Stream:
    """What the allocator asks of one of CuPy's."""

    def __init__(self, capturing=False):
        self.ptr = torch.cuda.Stream().cuda_stream
        self.is_capturing = lambda: capturing


@pytest.fixture
def cupy(monkeypatch):
    torch.cuda.init()
    cupy = pytest.importorskip("cupy", reason="CuPy is missing; `make venv` installs it")
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: cupy.cuda.Stream.null)
    importlib.import_module("vrampool.cupy").enable()
    return cupy


def test_cupy_holds_a_block_until_its_last_pointer_goes_and_pytorch_then_has_it(cupy):
    pointer = cupy.cuda.alloc(600 * MIB)
    address, view = pointer.ptr, pointer + 100
    del pointer
    assert live() == 600 * MIB
    del view
    assert mebibytes(600).data_ptr() == address


def test_running_out_of_memory_is_cupys_error_and_ours(cupy):
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as caught:
        cupy.cuda.alloc(5000 * MIB)
    # Dask and multiprocessing send errors to other processes.
    for failure in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(failure, cupy.cuda.memory.OutOfMemoryError)
        assert isinstance(failure, vrampool.OutOfMemoryError)
        assert failure.status == vrampool.Status.OUT_OF_MEMORY
        assert str(failure).startswith("Out of memory allocating 5,242,880,000 bytes")
        assert vrampool.client().job_name in str(failure)


def test_a_cupy_stream_lives_exactly_as_long_as_its_blocks(cupy, monkeypatch):
    streams = [Stream()]
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: streams[0])
    pointers = [cupy.cuda.alloc(size) for size in (100, 5 * MIB)]
    stream = weakref.ref(streams.pop())
    del pointers[0]
    assert stream() is not None
    del pointers[0]
    assert (stream(), live()) == (None, 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_cupys_external_stream_may_go_before_its_arrays(cupy, monkeypatch):
    class External(cupy.cuda.ExternalStream):
        def is_capturing(self):
            return False

    with stream_that_is_destroyed(blocking=False) as handle:
        monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: External(handle, 0))
        pointer = cupy.cuda.alloc(5 * MIB)
    del pointer
    vrampool.client().trim()
    assert vrampool.client().stats().held_bytes == 0


def test_a_cupy_array_in_a_capture_is_refused(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: Stream(capturing=True))
    with pytest.raises(vrampool.Error, match="during a graph capture"):
        cupy.cuda.alloc(100)


def test_rmm_buffers_come_from_the_pool():
    rmm = pytest.importorskip("rmm", reason="RMM is missing; `make venv` installs it")
    resource = importlib.import_module("vrampool.rmm").memory_resource()
    buffer = rmm.DeviceBuffer(size=5 * MIB, mr=resource)
    assert live() == 5 * MIB
    with pytest.raises(MemoryError, match=vrampool.client().job_name):
        rmm.DeviceBuffer(size=5000 * MIB, mr=resource)
    del buffer
    assert live() == 0


def test_an_rmm_resource_is_of_the_current_gpu_unless_it_is_told_another():
    rmm = pytest.importorskip("rmm", reason="RMM is missing; `make venv` installs it")
    memory_resource = importlib.import_module("vrampool.rmm").memory_resource
    mebibytes(1, device=1)
    with torch.cuda.device(1):
        resources = {1: memory_resource(), 0: memory_resource(0)}
    for device, resource in resources.items():
        buffer = rmm.DeviceBuffer(size=5 * MIB, mr=resource)
        assert vrampool.client().stats(device).live_bytes == 5 * MIB
        del buffer
