"""Compiles the adapter for the installed PyTorch, once.

PyTorch's allocator interface is a C++ class that changes with each minor release, so no one binary
could serve. It takes a compiler and headers, but neither nvcc nor Python's headers.
"""

import ctypes
import fcntl
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from vrampool._library import Error, Status, library
from vrampool._paths import ADAPTER_SOURCE, INCLUDE, LIBRARY

OLDEST_TORCH = (2, 11)


def load_adapter(torch: Any, backend: str) -> ctypes.CDLL:
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        raise Error(
            f"vrampool needs PyTorch {OLDEST_TORCH[0]}.{OLDEST_TORCH[1]} or later, and this is "
            f"{torch.__version__}. Upgrade it.",
            Status.UNSUPPORTED,
        )
    # The adapter names this library and PyTorch's without a path, and gets those that are loaded.
    library()
    adapter = _cache_folder() / f"{backend}-{_fingerprint(torch)}.so"
    try:
        if not adapter.exists():
            _build_once(torch, backend, adapter)
        return ctypes.CDLL(str(adapter), os.RTLD_NOW)
    except OSError as failure:
        raise Error(
            f"Cannot keep or load the PyTorch adapter in {adapter.parent}: {failure}. Empty that "
            "folder, or set VRAMPOOL_CACHE_DIR to another."
        ) from None


def _cache_folder() -> Path:
    if folder := os.environ.get("VRAMPOOL_CACHE_DIR"):
        return Path(folder).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "vrampool"


def _fingerprint(torch: Any) -> str:
    # One home folder can serve machines of several kinds.
    kind = (torch.version.git_version, torch.version.cuda, platform.machine(), platform.libc_ver())
    digest = hashlib.sha256(repr(kind).encode())
    for source in (*sorted(ADAPTER_SOURCE.glob("*pp")), *sorted(INCLUDE.glob("*/*"))):
        digest.update(source.read_bytes())
    digest.update(Path(__file__).read_bytes())
    return f"{torch.__version__}-{digest.hexdigest()[:16]}"


def _build_once(torch: Any, backend: str, adapter: Path) -> None:
    adapter.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Ranks that start together wait for the first. A killed builder's lock goes with it.
    with adapter.with_suffix(".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        if adapter.exists():
            return
        print(f"vrampool: building the adapter for PyTorch {torch.__version__}", file=sys.stderr)
        unfinished = adapter.with_suffix(f".{os.getpid()}.part")
        try:
            _compile(torch, backend, unfinished)
            unfinished.replace(adapter)
        finally:
            unfinished.unlink(missing_ok=True)


def _compile(torch: Any, backend: str, output: Path) -> None:
    root = Path(torch.__file__).parent
    includes = [root / "include", INCLUDE]
    libraries = [LIBRARY, root / "lib/libc10.so"]
    if backend == "cuda":
        includes += _cuda_includes(torch.version.cuda.partition(".")[0])
        libraries += [root / "lib/libc10_cuda.so", root / "lib/libtorch_cuda.so"]
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    command = [
        *compiler,
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fno-plt", "-fvisibility=hidden"),
        *(f"-isystem{folder}" for folder in includes),
        *("-o", str(output), str(ADAPTER_SOURCE / f"{backend}_allocator.cpp")),
        *map(str, libraries),
    ]
    advice = "Install g++ 11 or later (`apt install g++`), or set CXX to a compiler of C++20."
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as failure:
        raise Error(
            f"Cannot build the PyTorch adapter: {compiler[0]}: {failure.strerror}. {advice}",
            Status.UNSUPPORTED,
        ) from None
    if done.returncode != 0:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        detail = "\n".join(errors[:5]) or done.stderr[-2000:]
        raise Error(
            f"Cannot build the adapter for PyTorch {torch.__version__}. {advice} If that PyTorch "
            f"is newer than this vrampool, upgrade vrampool.\n{shlex.join(command)}\n{detail}",
            Status.UNSUPPORTED,
        )


def _cuda_includes(major: str) -> list[Path]:
    """NVIDIA's Python packages come first, as PyTorch's wheels were built with those."""
    packages = [Path(entry, "nvidia") for entry in sys.path]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CONDA_PREFIX"), "/usr/local/cuda"]
    candidates = [
        *(
            folder / name / "include"
            for name in (f"cu{major}", "cuda_runtime", "cu13")
            for folder in packages
        ),
        *(Path(toolkit, "include") for toolkit in toolkits if toolkit),
    ]
    found = []
    for header, package in {
        "cuda_runtime_api.h": "nvidia-cuda-runtime",
        "crt/host_defines.h": "nvidia-cuda-crt",
    }.items():
        folder = next((folder for folder in candidates if (folder / header).exists()), None)
        if folder is None:
            raise Error(
                f"Cannot build the PyTorch adapter without CUDA's {header}. Run `{sys.executable} "
                f"-m pip install {package}`, or set CUDA_HOME to a CUDA toolkit.",
                Status.UNSUPPORTED,
            )
        found.append(folder)
    return found
