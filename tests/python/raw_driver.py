"""The simulated driver, used as a program's own CUDA code would use it."""

import contextlib
import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_uint, c_uint64, c_void_p

_ALREADY_ENABLED = 704


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def has_context(device):
    active = c_int()
    assert driver().cuDevicePrimaryCtxGetState(device, byref(c_uint()), byref(active)) == 0
    return bool(active)


def _context(device):
    context = c_void_p()
    assert driver().cuDevicePrimaryCtxRetain(byref(context), device) == 0
    return context


def copy_with_kernel_on(device, owner, to, source, size):
    """All that a kernel on `device` needs to use memory that cudaMalloc gave on `owner`."""
    assert driver().cuCtxPushCurrent_v2(_context(device)) == 0
    assert driver().cuCtxEnablePeerAccess(_context(owner), 0) in (0, _ALREADY_ENABLED)
    module, kernel = c_void_p(), c_void_p()
    assert driver().cuModuleLoadData(byref(module), b"any image") == 0
    assert driver().cuModuleGetFunction(byref(kernel), module, b"copy_bytes") == 0
    values = [c_uint64(value) for value in (to, source, size)]
    arguments = (c_void_p * 3)(*map(ctypes.addressof, values))
    assert driver().cuLaunchKernel(kernel, *[1] * 6, 0, None, arguments, None) == 0
    assert driver().cuCtxSynchronize() == 0
    assert driver().cuCtxPopCurrent_v2(None) == 0


@contextlib.contextmanager
def stream_that_is_destroyed(blocking):
    stream = c_void_p()
    assert driver().cuCtxPushCurrent_v2(_context(0)) == 0
    assert driver().cuStreamCreate(byref(stream), 0 if blocking else 1) == 0
    assert driver().cuCtxPopCurrent_v2(None) == 0
    yield stream.value
    assert driver().cuStreamDestroy_v2(stream) == 0


@contextlib.contextmanager
def outside_the_pool(size):
    """As NCCL allocates, on the first GPU."""
    block = c_uint64()
    assert driver().cuCtxSetCurrent(_context(0)) == 0
    assert driver().cuMemAlloc_v2(byref(block), c_uint64(size)) == 0
    yield
    assert driver().cuMemFree_v2(block) == 0


@contextlib.contextmanager
def capture(stream):
    assert driver().cuStreamBeginCapture_v2(c_void_p(stream), 0) == 0
    yield
    assert driver().cuStreamEndCapture(c_void_p(stream), byref(c_void_p())) == 0


def as_nccl_reads(variable):
    """os.environ does not show what C code has set."""
    getenv = ctypes.CFUNCTYPE(c_char_p, c_char_p)(("getenv", ctypes.CDLL(None)))
    return (getenv(variable.encode()) or b"").decode()
