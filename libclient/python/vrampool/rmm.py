"""The pool as an RMM memory resource, for cuDF, cuML and cuGraph."""

from typing import Any

from cuda.bindings import driver
from rmm.mr import CallbackMemoryResource
from rmm.pylibrmm.stream import LEGACY_DEFAULT_STREAM

from vrampool._client import cuda_client, open_to_peers

__all__ = ["memory_resource"]


def memory_resource(device: int | None = None) -> Any:
    """For `rmm.mr.set_per_device_resource(device, ...)`. By default it is of the current GPU.

    RMM does not say when a stream is destroyed, so all blocks belong to the default stream. On any
    other, allocating waits for the default stream, and freeing waits for that other.
    """
    pool = cuda_client("RMM's buffers")
    if device is None:
        device = _current_device()
    open_to_peers(pool, [device])

    def allocate(size: int, stream: Any) -> int:
        block = pool.malloc(size, device)
        if not stream.is_default():
            try:
                LEGACY_DEFAULT_STREAM.synchronize()
            except BaseException:
                pool.free(block)
                raise
        return block

    def deallocate(block: int, _size: int, stream: Any) -> None:
        if not stream.is_default():
            stream.synchronize()
        pool.free(block)

    return CallbackMemoryResource(allocate, deallocate)


def _current_device() -> int:
    status, device = driver.cuCtxGetDevice()
    # A thread that has chosen none has no context yet, and will get the first GPU.
    return int(device) if status == driver.CUresult.CUDA_SUCCESS else 0
