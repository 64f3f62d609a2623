"""Compiles an adapter. It takes a compiler and headers, but neither nvcc nor Python's headers."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from vrampool._library import Error, Status
from vrampool._paths import ADAPTER_SOURCE, INCLUDE, LIBRARY


def compile_adapter(torch: Any, backend: str, output: Path) -> None:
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
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        *(f"-isystem{folder}" for folder in includes),
        *("-o", str(output), str(ADAPTER_SOURCE / f"{backend}_allocator.cpp")),
        *map(str, libraries),
    ]
    advice = (
        "Install g++ 11 or later (`apt install g++`, or on RHEL 8 `dnf install gcc-toolset-12`), "
        "or set CXX to a compiler of C++20."
    )
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as failure:
        raise Error(
            f"This vrampool comes with no adapter for PyTorch {torch.__version__}, and cannot "
            f"build one: {compiler[0]}: {failure.strerror}. {advice}",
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
            for name in (f"cu{major}", "cuda_runtime", "cuda_nvcc", "cu13")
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
