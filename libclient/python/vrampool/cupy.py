"""CuPy's arrays in the pool."""

import threading
import weakref
from collections import Counter
from typing import Any

import cupy

from vrampool._client import Client, cuda_client, open_to_peers
from vrampool._library import Error, OutOfMemoryError, Status

__all__ = ["enable"]

# The handles of the streams that are never destroyed: null, legacy and per-thread.
_LASTING = (0, 1, 2)

# Reentrant: the garbage collector can free an array at any time.
_lock = threading.RLock()
# The live blocks of each of CuPy's own streams. As a key, one lives while the library knows it.
_blocks: Counter[Any] = Counter()


def enable() -> None:
    """Makes the pool CuPy's allocator. Arrays that exist already stay where they are."""
    pool = cuda_client("CuPy's arrays")
    open_to_peers(pool, range(pool.device_count))
    cupy.cuda.set_allocator(_allocate)


class _OutOfMemoryError(cupy.cuda.memory.OutOfMemoryError, OutOfMemoryError):  # type: ignore[misc]
    """CuPy's error and ours, with the words of both."""

    def __init__(self, size: int, held: int, reason: str) -> None:
        words = cupy.cuda.memory.OutOfMemoryError(size, held)
        OutOfMemoryError.__init__(self, f"{words} {reason}", Status.OUT_OF_MEMORY)
        self._size, self._total, self._limit, self._reason = size, held, 0, reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._size, self._total, self._reason)


class _Owner:
    """Lives as long as any array over its block."""


def _allocate(size: int) -> Any:
    pool = cuda_client("CuPy's arrays")
    device, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
    if stream.ptr not in _LASTING[:2] and stream.is_capturing():
        raise Error(
            "vrampool does not support making CuPy arrays during a graph capture, since the graph "
            "would outlive them. Make them first, and pass them as `out=`.",
            Status.UNSUPPORTED,
        )
    if isinstance(stream, cupy.cuda.ExternalStream):
        pool.external_stream(stream.ptr, device)
    _count(pool, device, stream, +1)
    try:
        block = pool.malloc(size, device, stream.ptr)
    except BaseException as failure:
        _count(pool, device, stream, -1)
        if isinstance(failure, OutOfMemoryError):
            raise _OutOfMemoryError(size, pool.stats(device).held_bytes, str(failure)) from None
        raise
    owner = _Owner()
    weakref.finalize(owner, _free, pool, block, device, stream).atexit = False
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block, size, owner, device), 0)


def _free(pool: Client, block: int, device: int, stream: Any) -> None:
    pool.free(block)
    _count(pool, device, stream, -1)


def _count(pool: Client, device: int, stream: Any, change: int) -> None:
    if stream.ptr in _LASTING or isinstance(stream, cupy.cuda.ExternalStream):
        return
    with _lock:
        _blocks[stream] += change
        if _blocks[stream] == 0:
            try:
                pool.forget_stream(stream.ptr, device)
            except Error:
                return  # as during a capture: the stream then stays alive
            del _blocks[stream]
