"""A state_dict in a segment. cli/formats/state_index.hpp reads and writes the same.

A filler that fails must let go of the name at once, or the others would wait for it. A traceback
keeps local variables alive, so none here holds a tensor of an unpublished segment.
"""

import json
import math
import struct
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vrampool._arrays import dtype_name, slices_of
from vrampool._library import Error, Status
from vrampool._segment import Segment
from vrampool.torch._read_only import guard

# The segment has this head, a JSON index of that length, and then the tensors.
_HEAD = struct.Struct("<16sQ")
_MAGIC = b"vrampool-state-1"
# As PyTorch's allocator, so that the same kernels are chosen.
_ALIGNMENT = 512
_CACHE_LINE = 64


def dense(value: object, what: str) -> Tensor:
    if hasattr(value, "__array_interface__"):
        value = _from_numpy(value)
    if isinstance(value, Tensor):
        tensor = value.detach()
        is_dense = tensor.layout == torch.strided and not tensor.is_quantized
        if is_dense and not tensor.is_meta and (tensor.data_ptr() or not tensor.numel()):
            return tensor
    raise Error(
        f"{what} is a {type(value).__name__}, and not a dense tensor with data. Convert it, or "
        "leave it out.",
        Status.INVALID_ARGUMENT,
    )


def _from_numpy(value: object) -> Tensor:
    import numpy

    array = numpy.asarray(value)
    # PyTorch takes none of these as they are.
    if not array.dtype.isnative or any(step < 0 or step % array.itemsize for step in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    with warnings.catch_warnings():
        # numpy.load(mmap_mode="r") gives such an array, and it is only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def tensor_of(segment: Segment) -> Tensor:
    # Older releases have these types, but not in DLPack.
    if segment.dtype and segment.dtype.startswith("float8"):
        return torch.from_dlpack(segment._dlpack_as_unsigned()).view(getattr(torch, segment.dtype))
    return torch.from_dlpack(segment)


def stream(source: Tensor, dtype: torch.dtype, segment: Segment, offset: int) -> None:
    """Converts and copies it a little at a time, so that no second copy of it is ever whole."""
    for piece in slices_of(source):
        items = piece.resolve_conj().resolve_neg().to(dtype).contiguous()
        data = items.as_strided([items.numel()], [1]).view(torch.uint8)
        tensor_of(segment).view(-1).view(torch.uint8)[offset:][: len(data)].copy_(data)
        offset += len(data)


def store(
    segment: Segment,
    state: Mapping[str, Tensor],
    dtypes: Mapping[str, torch.dtype] | None = None,
    keep_alignment: bool = False,
    **notes: object,
) -> None:
    """Fills the segment, and leaves it unpublished. `dtypes` converts tensors by their keys."""
    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        raise Error(
            f"The loader of segment {segment.name!r} returned a {type(state).__name__}. Return a "
            "mapping from strings to tensors, such as model.state_dict().",
            Status.INVALID_ARGUMENT,
        )
    places, size = {}, 0
    distinct: dict[object, tuple[Tensor, torch.dtype, int]] = {}
    for key, value in state.items():
        tensor = dense(value, f"The entry {key!r}")
        dtype = (dtypes or {}).get(key, tensor.dtype)
        where = (tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride())
        identity = (where, tensor.dtype, dtype, tensor.is_conj(), tensor.is_neg())
        if identity not in distinct:
            skew = tensor.data_ptr() % _CACHE_LINE if keep_alignment else 0
            distinct[identity] = tensor, dtype, size + skew
            size += _aligned(skew + tensor.numel() * dtype.itemsize)
        places[key] = distinct[identity][2], dtype_name(dtype), list(tensor.shape)

    metadata = getattr(state, "_metadata", None)
    index = json.dumps({"tensors": places, "metadata": metadata, **notes}).encode()
    start = _aligned(_HEAD.size + len(index))
    segment.allocate("uint8", start + size)
    segment.write(_HEAD.pack(_MAGIC, len(index)) + index)
    for tensor, dtype, offset in distinct.values():
        stream(tensor, dtype, segment, start + offset)


def load(segment: Segment) -> "tuple[OrderedDict[str, Tensor], dict[str, Any]]":
    """The tensors, and the index with store()'s notes. Tied keys give the very same tensor."""
    index, start = _read_index(segment)
    whole = torch.from_dlpack(segment)
    made: dict[object, Tensor] = {}
    state: Any = OrderedDict()
    for key, (offset, name, shape) in index["tensors"].items():
        place = (offset, name, *shape)
        if place not in made:
            dtype = getattr(torch, name)
            first = start + offset
            # A storage of its own, or saving one tensor would save them all.
            storage = whole.untyped_storage()[first : first + math.prod(shape) * dtype.itemsize]
            tensor = whole.new_empty(0, dtype=dtype).set_(storage, 0, shape)
            made[place] = tensor if segment._is_writable() else guard(tensor, segment.name)
        state[key] = made[place]
    if index["metadata"] is not None:
        state._metadata = index["metadata"]
    return state, index


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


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
