"""PyTorch's tensors in the pool."""

import ctypes
import functools
import os
import threading
from typing import Any, NoReturn

from vrampool import _options
from vrampool._client import require_cuda
from vrampool._library import Error, Status
from vrampool._paths import PLUGGABLE, PLUGGABLE_FOR_OLD_ABI
from vrampool.torch import _adapters, _step_hint
from vrampool.torch._shared import shared, shared_module, shared_state_dict

__all__ = ["enable", "pluggable_allocator", "shared", "shared_module", "shared_state_dict"]

# Reentrant: under `vrampool run`, importing torch from enable() calls enable().
_lock = threading.RLock()
_adapter: ctypes.CDLL | None = None


def enable(**options: str | int) -> None:
    """Makes the pool PyTorch's allocator. Call it before the first use of CUDA.

    With a host-backend daemon, it is CPU tensors that come from the pool. The options are those of
    `vrampool run`, and `socket`: `enable(limit="8g", peak="auto")`. Child processes join the same
    job. A second call does nothing, and can give no other options.
    """
    global _adapter
    with _lock:
        if _adapter is not None and _options.are_in_force(options):
            return
        if _adapter is not None:
            raise Error(
                "PyTorch is in the pool already, so it is too late for options. Call enable() "
                "before `import torch`, give them to `vrampool run`, or use `vrampool set`.",
                Status.INVALID_ARGUMENT,
            )
        _options.export(options)
        import torch

        if _adapter is not None:
            return
        # `vrampool run` has asked already. Its children then start even while the daemon restarts.
        backend = os.environ.get("VRAMPOOL_HOOK") or _options.probe_backend()
        if backend == "cuda":
            _check_cuda(torch)
        adapter = _adapters.load_adapter(torch, backend)
        adapter.vrampool_adapter_install.restype = ctypes.c_char_p
        if (refusal := adapter.vrampool_adapter_install()) is not None:
            raise Error(refusal.decode(), Status.UNSUPPORTED)
        _adapter = adapter
        _options.include_children(backend, options)
        if backend == "cuda":
            # Neither of these two goes through the allocator.
            stock = torch._C._cudart.cudaMemGetInfo
            torch._C._cudart.cudaMemGetInfo = functools.partial(_room, torch, adapter, stock)
            torch._C._cuda_changeCurrentAllocator = _refuse_other_allocator
            # In C++ it keeps the name `native`, against which PyTorch checks its settings.
            torch._C._cuda_getAllocatorBackend = lambda: "vrampool"
        else:
            torch.cuda._lazy_call(_refuse_cuda)
        _step_hint.attach(torch, adapter)


def pluggable_allocator() -> Any:
    """The pool as a CUDAPluggableAllocator, for torch.cuda.change_current_allocator().

    Unlike enable() it needs no adapter, but PyTorch keeps no statistics under it, and graphs are
    refused.
    """
    import torch

    require_cuda(_options.probe_backend(), "CUDA tensors")
    path = str(PLUGGABLE if torch._C._GLIBCXX_USE_CXX11_ABI else PLUGGABLE_FOR_OLD_ABI)
    hooks = ctypes.CDLL(path)
    hooks.vrampool_pluggable_set_error_type(ctypes.py_object(torch.cuda.OutOfMemoryError))
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        path, "vrampool_pluggable_malloc", "vrampool_pluggable_free"
    )
    # Without these two, PyTorch would go on in silence, and reuse memory too soon.
    for install, hook in (
        (allocator.allocator().set_record_stream_fn, hooks.vrampool_pluggable_record_stream),
        (allocator.allocator().set_begin_allocate_to_pool, hooks.vrampool_pluggable_refuse_pool),
    ):
        install(ctypes.cast(hook, ctypes.c_void_p).value)
    return allocator


def _check_cuda(torch: Any) -> None:
    if torch.version.cuda is None:
        raise Error(
            f"PyTorch {torch.__version__} has no CUDA, and the daemon pools GPU memory. Install a "
            "CUDA build, or use a daemon with `--backend host`.",
            Status.UNSUPPORTED,
        )
    for variable, effect in {
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "takes tensors out of the pool",
        "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": "pins segments that must grow and shrink",
    }.items():
        if os.environ.get(variable, "").lower() in ("1", "y", "yes", "t", "true"):
            raise Error(
                f"vrampool does not support {variable}, which {effect}. Unset it.",
                Status.UNSUPPORTED,
            )


def _room(torch: Any, adapter: ctypes.CDLL, stock: Any, device: int) -> Any:
    torch.cuda.init()
    if device >= torch._C._cuda_getDeviceCount():
        return stock(device)  # for CUDA's own error
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    adapter.vrampool_adapter_room.restype = ctypes.c_char_p
    if failure := adapter.vrampool_adapter_room(device, ctypes.byref(free), ctypes.byref(total)):
        raise Error(failure.decode(errors="replace"), Status.DRIVER)
    return free.value, total.value


def _refuse_other_allocator(_allocator: object) -> NoReturn:
    raise Error(
        "vrampool is PyTorch's allocator, and another would put tensors outside the pool. Leave "
        "out change_current_allocator(), or run without vrampool.",
        Status.UNSUPPORTED,
    )


def _refuse_cuda() -> NoReturn:
    raise Error(
        "The vrampool daemon has the host backend, so CUDA tensors would be outside the pool. Use "
        "a daemon with `--backend cuda`, or hide the GPUs with CUDA_VISIBLE_DEVICES=''.",
        Status.UNSUPPORTED,
    )
