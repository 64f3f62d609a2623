"""Finds the adapter for the installed PyTorch: one of the wheel's, or else one compiled here.

PyTorch's allocator interface is a C++ class that changes with each minor release, so no one binary
could serve. An adapter links no CUDA library, so it serves a release's CUDA 12 and 13 builds.
"""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vrampool._library import Error, Status, library
from vrampool._paths import ADAPTER_SOURCE, ADAPTERS, INCLUDE
from vrampool.torch import _compiler

OLDEST_TORCH = (2, 6)
NEWEST_TORCH = (2, 16)

# They declare the classes that an adapter derives from or lays out.
_HOST_HEADERS = ("core/Allocator.h", "core/CPUAllocator.h", "util/Exception.h")
_HEADERS = {
    "host": _HOST_HEADERS,
    "cuda": (
        *_HOST_HEADERS,
        "core/CachingDeviceAllocator.h",
        "cuda/CUDAAllocatorConfig.h",
        "cuda/CUDACachingAllocator.h",
        "cuda/CUDAStream.h",
        "util/Registry.h",
    ),
}


def minor_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def prebuilt_name(backend: str, version: str, new_abi: bool, include: Path) -> str:
    """A vendor's build can have a release's number and another interface, so the headers decide."""
    digest = hashlib.sha256(bytes([new_abi]))
    for header in _HEADERS[backend]:
        digest.update((include / "c10" / header).read_bytes())
    return f"{backend}-{'.'.join(map(str, minor_of(version)))}-{digest.hexdigest()[:12]}"


def load_adapter(torch: Any, backend: str) -> ctypes.CDLL:
    if minor_of(torch.__version__) < OLDEST_TORCH:
        raise Error(
            f"vrampool's allocator needs PyTorch {OLDEST_TORCH[0]}.{OLDEST_TORCH[1]} or later, and "
            f"this is {torch.__version__}. Upgrade it.",
            Status.UNSUPPORTED,
        )
    # The adapter names this library and PyTorch's without a path, and gets those that are loaded.
    library()
    with contextlib.suppress(OSError):
        include = Path(torch.__file__).parent / "include"
        name = prebuilt_name(backend, torch.__version__, torch._C._GLIBCXX_USE_CXX11_ABI, include)
        return ctypes.CDLL(str(ADAPTERS / f"{name}.so"), os.RTLD_NOW)

    with _cache_folder() as folder:
        adapter = folder / f"{backend}-{_fingerprint(torch)}.so"
        try:
            if not adapter.exists():
                _build_once(torch, backend, adapter)
            loaded = ctypes.CDLL(str(adapter), os.RTLD_NOW)
        except OSError as failure:
            raise Error(
                f"Cannot keep or load the PyTorch adapter in {folder}: {failure}. Empty that "
                "folder, or set VRAMPOOL_CACHE_DIR to another."
            ) from None
    return loaded


@contextlib.contextmanager
def _cache_folder() -> Iterator[Path]:
    if chosen := os.environ.get("VRAMPOOL_CACHE_DIR"):
        yield Path(chosen).absolute()
    elif folder := _in_home() or _in_shared_temp():
        yield folder
    else:
        with tempfile.TemporaryDirectory(prefix="vrampool-") as for_this_process:
            yield Path(for_this_process)


def _in_home() -> Path | None:
    """A container's user may have no home, no name, or a home that is read-only."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vrampool"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError, KeyError):
        return None
    return folder.absolute() if os.access(folder, os.W_OK) else None


def _in_shared_temp() -> Path | None:
    """Code is loaded from there, so it must be one that no other user has made or can write."""
    try:
        folder = Path(tempfile.gettempdir(), f"vrampool-cache-{os.geteuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    return folder if found.st_uid == os.geteuid() and found.st_mode == 0o40700 else None


def _fingerprint(torch: Any) -> str:
    # One home folder can serve machines of several kinds.
    kind = (torch.version.git_version, torch.version.cuda, platform.machine(), platform.libc_ver())
    digest = hashlib.sha256(repr((*kind, torch._C._GLIBCXX_USE_CXX11_ABI)).encode())
    for source in (*sorted(ADAPTER_SOURCE.glob("*pp")), *sorted(INCLUDE.glob("*/*"))):
        digest.update(source.read_bytes())
    digest.update(Path(_compiler.__file__).read_bytes())
    return f"{torch.__version__}-{digest.hexdigest()[:16]}"


def _build_once(torch: Any, backend: str, adapter: Path) -> None:
    adapter.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Ranks that start together wait for the first. A killed builder's lock goes with it.
    with adapter.with_suffix(".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        if adapter.exists():
            return
        news = f"vrampool: building the adapter for PyTorch {torch.__version__}"
        if minor_of(torch.__version__) > NEWEST_TORCH:
            news += ", which is newer than any that this vrampool was tested with"
        print(news, file=sys.stderr)
        unfinished = adapter.with_suffix(f".{os.getpid()}.part")
        try:
            _compiler.compile_adapter(torch, backend, unfinished)
            unfinished.replace(adapter)
        finally:
            unfinished.unlink(missing_ok=True)
