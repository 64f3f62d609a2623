"""Tensors and state_dicts that are loaded once, into named segments.

A filler that fails must let go of the name at once, or the others would wait for it. A traceback
keeps local variables alive, so none here holds a tensor of an unpublished segment.
"""

import json
import math
import struct
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from vrampool._arrays import dtype_name
from vrampool._client import client
from vrampool._library import Error, Status
from vrampool._segment import Segment

if TYPE_CHECKING:
    from torch import Tensor

# A state_dict's segment has this head, a JSON index of that length, and then the tensors.
_HEAD = struct.Struct("<16sQ")
_MAGIC = b"vrampool-state-1"
# As PyTorch's allocator, so that the same kernels are chosen.
_ALIGNMENT = 512


def shared(name: str, loader: Callable[[], Any] | None = None, **options: object) -> "Tensor":
    """The tensor in the named segment, which stays open for as long as the tensor or a view lives.

    If there is none yet, one of the processes that ask calls `loader`, which returns a tensor or a
    NumPy array, and the others wait. The options are those of `vrampool.Segment`, and `device` is
    the current one by default. The name is this user's, unless `owner` gives another. Without
    `access="write"`, a write to the tensor faults.
    """
    import torch

    with _open(name, loader is not None, options) as segment:
        if loader is not None and segment.filling:
            source = _plain(loader(), f"What the loader of segment {name!r} returned")
            segment.allocate(source.dtype, source.shape)
            torch.from_dlpack(segment).copy_(source)
            _publish(segment)
        return torch.from_dlpack(segment)


def shared_state_dict(
    name: str, loader: Callable[[], Mapping[str, "Tensor"]] | None = None, **options: object
) -> "OrderedDict[str, Tensor]":
    """shared(), for all the tensors of a state_dict in one segment. Tied tensors are stored once.

    `model.load_state_dict(state, assign=True)` uses them with no copy.
    """
    import torch

    with _open(name, loader is not None, options) as segment:
        if loader is not None and segment.filling:
            _store(segment, loader())
        index, start = _read_index(segment)
        data = torch.from_dlpack(segment)[start:]
    state: Any = OrderedDict((key, _part(data, *place)) for key, place in index["tensors"].items())
    if index["metadata"] is not None:
        state._metadata = index["metadata"]
    return state  # type: ignore[no-any-return]


def _open(name: str, create: bool, options: dict[str, object]) -> Segment:
    import torch

    backend = client().backend
    device = options.pop("device", None)
    if device is not None and not isinstance(device, int):
        parsed = torch.device(device)
        if parsed.type != {"cuda": "cuda", "host": "cpu"}[backend]:
            raise Error(
                f"The daemon has the {backend} backend, so segment {name!r} cannot be on "
                f"{parsed}. Leave out `device`.",
                Status.UNSUPPORTED,
            )
        device = parsed.index
    if device is None and backend == "cuda":
        device = torch.cuda.current_device()
    return Segment(name, create=create, device=device, **options)


def _plain(value: object, what: str) -> "Tensor":
    import torch

    if hasattr(value, "__array_interface__"):
        value = _from_numpy(value)
    if isinstance(value, torch.Tensor):
        tensor = value.detach()
        if tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_meta:
            return tensor
    raise Error(
        f"{what} is a {type(value).__name__}, and not a dense tensor with data. Convert it, or "
        "leave it out.",
        Status.INVALID_ARGUMENT,
    )


def _from_numpy(value: object) -> "Tensor":
    import numpy
    import torch

    array = numpy.asarray(value)
    # PyTorch takes none of these as they are.
    if not array.dtype.isnative or any(step < 0 or step % array.itemsize for step in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    with warnings.catch_warnings():
        # numpy.load(mmap_mode="r") gives such an array, and it is only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def _publish(segment: Segment) -> None:
    try:
        segment.publish()
    except Error as failure:
        if failure.status != Status.NOT_FOUND:
            raise
        # The caller has its data, and the others load theirs again: no reason to end a job.
        warnings.warn(str(failure), RuntimeWarning, stacklevel=3)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _part(data: "Tensor", offset: int, dtype: str, shape: list[int]) -> "Tensor":
    import torch

    kind = getattr(torch, dtype)
    return data[offset : offset + math.prod(shape) * kind.itemsize].view(kind).view(shape)


def _store(segment: Segment, state: Mapping[str, "Tensor"]) -> None:
    import torch

    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        raise Error(
            f"The loader of segment {segment.name!r} returned a {type(state).__name__}. Return a "
            "mapping from strings to tensors, such as model.state_dict().",
            Status.INVALID_ARGUMENT,
        )
    places, size = {}, 0
    distinct: dict[object, tuple[Tensor, tuple[int, str, list[int]]]] = {}
    for key, value in state.items():
        tensor = _plain(value, f"The entry {key!r}").resolve_conj().resolve_neg()
        identity = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if identity not in distinct:
            distinct[identity] = tensor, (size, dtype_name(tensor.dtype), list(tensor.shape))
            size += _aligned(tensor.nbytes)
        places[key] = distinct[identity][1]

    index = json.dumps({"tensors": places, "metadata": getattr(state, "_metadata", None)}).encode()
    start = _aligned(_HEAD.size + len(index))
    segment.allocate("uint8", start + size)
    segment.write(_HEAD.pack(_MAGIC, len(index)) + index)
    for tensor, place in distinct.values():
        _part(torch.from_dlpack(segment)[start:], *place).copy_(tensor)
    _publish(segment)


def _read_index(segment: Segment) -> tuple[Any, int]:
    head = segment.read(0, min(_HEAD.size, segment.nbytes))
    if segment.dtype != "uint8" or len(head) < _HEAD.size or not head.startswith(_MAGIC):
        raise Error(
            f"Segment {segment.name!r} is {segment.dtype} {list(segment.shape)}, and holds no "
            "state_dict. Use another name, or vrampool.torch.shared().",
            Status.INVALID_ARGUMENT,
        )
    _, length = _HEAD.unpack(head)
    return json.loads(segment.read(_HEAD.size, length)), _aligned(_HEAD.size + length)
