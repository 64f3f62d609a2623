"""For a server that knows when it is idle."""

from ctypes import c_void_p

from vrampool._client import client
from vrampool._library import checked

_pause = checked("vrampool_pause", c_void_p)
_resume = checked("vrampool_resume", c_void_p)


def pause() -> None:
    """Moves the job's GPU memory to the host, and returns once other jobs can have it.

    The job must run under `vrampool run --pause idle`. Its next GPU call wakes it.
    """
    _pause(client().handle)


def resume() -> None:
    """Wakes the job ahead of that call. It waits for as long as the pool has no room."""
    _resume(client().handle)
