"""What can be settled before the process connects."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from ctypes import POINTER, byref, c_char_p, c_void_p
from pathlib import Path

from vrampool._client import connected_client
from vrampool._library import Error, Status, checked, function

_OUTER = "VRAMPOOL_OUTER_"

_create = checked("vrampool_options_create", POINTER(c_void_p))
_set = checked("vrampool_options_set", c_void_p, c_char_p, c_char_p)
_destroy = function("vrampool_options_destroy", None, c_void_p)
_probe = checked("vrampool_probe", c_void_p, POINTER(c_char_p))


def export(options: Mapping[str, object]) -> None:
    """Puts all the options into the environment, from which the client takes them, or none."""
    if pool := connected_client():
        if options:
            raise Error(
                f"This process is in job {pool.job_name!r} already, so it is too late for options. "
                "Call vrampool.torch.enable() before any other use of vrampool, or change the job "
                "with `vrampool set`.",
                Status.INVALID_ARGUMENT,
            )
        os.environ["VRAMPOOL_JOB"] = pool.job_name
    parsed = c_void_p()
    _create(byref(parsed))
    try:
        for key, value in options.items():
            _set(parsed, key.encode(), os.fsencode(str(value)))
    finally:
        _destroy(parsed)
    os.environ.update({f"VRAMPOOL_{key.upper()}": str(value) for key, value in options.items()})


def are_in_force(options: Mapping[str, object]) -> bool:
    """As in a spawned child, which runs its parent's enable() again."""
    return all(
        str(value) in (os.environ.get(prefix + key.upper()) for prefix in ("VRAMPOOL_", _OUTER))
        for key, value in options.items()
    )


def include_children(backend: str, options: Iterable[str]) -> None:
    """As under `vrampool run`, each Python that this process starts is then in its job.

    `options` are the keys that were exported.
    """
    # vrampool.pth looks for this one.
    os.environ["VRAMPOOL_HOOK"] = backend
    if not os.environ.get("VRAMPOOL_JOB"):
        script = re.sub(r"[^\w.-]", "", Path(sys.argv[0]).stem, flags=re.ASCII)
        # Not the pid, which one user's containers can have in common.
        name = script[:40] if script[:1].isalnum() else "python"
        for stale in [each for each in os.environ if each.startswith(_OUTER)]:
            del os.environ[stale]
        # In decimal, so that `vrampool why train` finds it.
        number = int.from_bytes(os.urandom(4), "big")
        os.environ["VRAMPOOL_JOB"] = os.environ[_OUTER + "JOB"] = f"{name}-{number}"
        for key in {key.upper() for key in options} - {"SOCKET"}:
            os.environ[_OUTER + key] = os.environ.pop(f"VRAMPOOL_{key}")


def probe_backend() -> str:
    backend = c_char_p()
    _probe(None, byref(backend))
    return (backend.value or b"").decode()
