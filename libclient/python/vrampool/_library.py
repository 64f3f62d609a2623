"""libvrampool through ctypes. Calls release the GIL, unless they say otherwise."""

import ctypes
import enum
import functools
from collections.abc import Callable
from typing import Any

from vrampool._paths import LIBRARY


class Status(enum.IntEnum):
    """The C API's vrampool_status."""

    OK = 0
    INVALID_ARGUMENT = 1
    OUT_OF_MEMORY = 2
    NO_DAEMON = 3
    DRIVER = 4
    FORKED = 5
    INTERRUPTED = 6
    DENIED = 7
    NOT_FOUND = 8
    UNSUPPORTED = 9
    PROTOCOL = 10
    SYSTEM = 11


class Error(RuntimeError):
    """Any failure of vrampool's. `status` is the value of a Status."""

    def __init__(self, message: str, status: int = Status.SYSTEM) -> None:
        super().__init__(message)
        self.status = status


class OutOfMemoryError(Error, MemoryError):
    """The pool refused a request. The message says who holds what."""


@functools.cache
def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(LIBRARY))
    except OSError as failure:
        raise Error(
            f"Cannot load libvrampool: {failure}. Install the package again or, in a checkout, "
            "run `make build`."
        ) from None


def function(name: str, result: Any, *arguments: Any, keep_gil: bool = False) -> Callable[..., Any]:
    """A C function, given its ctypes. It is looked up at its first call."""

    @functools.cache
    def bound() -> Any:
        kind = ctypes.PYFUNCTYPE if keep_gil else ctypes.CFUNCTYPE
        return kind(result, *arguments)((name, library()))

    return lambda *values: bound()(*values)


_last_error = function("vrampool_last_error", ctypes.c_char_p)


def checked(name: str, *arguments: Any) -> Callable[..., None]:
    """A C function that returns a status, and raises Error unless that is OK."""
    call = function(name, ctypes.c_int32, *arguments)

    def call_and_check(*values: Any) -> None:
        if (status := call(*values)) != Status.OK:
            kind = OutOfMemoryError if status == Status.OUT_OF_MEMORY else Error
            raise kind(_last_error().decode(errors="replace"), status)

    return call_and_check


def unsigned(name: str, value: int) -> int:
    """Checks a size or an address, which ctypes would wrap around in silence."""
    if not 0 <= value < 1 << 64:
        raise Error(f"`{name}` must be from 0 to 2**64 - 1, not {value}.", Status.INVALID_ARGUMENT)
    return value
