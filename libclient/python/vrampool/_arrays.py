"""What is written to a segment: whether it fits the segment's array, and its bytes in order."""

import array
import ctypes
import dataclasses
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from vrampool._library import Error, Status

# NumPy's code for each dtype that it has, and the struct module's where a memoryview takes it.
CODES: dict[str, tuple[str, Any]] = {
    "bool": ("|b1", "?"),
    "int8": ("|i1", "b"),
    "int16": ("<i2", "h"),
    "int32": ("<i4", "i"),
    "int64": ("<i8", "q"),
    "uint8": ("|u1", "B"),
    "uint16": ("<u2", "H"),
    "uint32": ("<u4", "I"),
    "uint64": ("<u8", "Q"),
    "float16": ("<f2", None),
    "float32": ("<f4", "f"),
    "float64": ("<f8", "d"),
    "complex64": ("<c8", None),
    "complex128": ("<c16", None),
}
# A buffer cannot have these dtypes, so it carries their bits as integers.
_CARRIERS = {
    "bfloat16": ("int16", "uint16"),
    "float8_e4m3fn": ("int8", "uint8"),
    "float8_e5m2": ("int8", "uint8"),
}
# By the format of a buffer, whose item size gives the width.
_KINDS = (
    dict.fromkeys("bhilqn", "int")
    | dict.fromkeys("BHILQN", "uint")
    | dict.fromkeys("efd", "float")
    | dict.fromkeys(("Zf", "Zd"), "complex")
)
# Each piece is a copy, since ctypes gives the address of no read-only buffer but bytes.
_PIECE = 16 << 20


def dtype_name(dtype: object) -> str:
    """Of a string, or of a dtype of NumPy's or PyTorch's. Byte order is no part of it."""
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", dtype)
    return str(name).removeprefix("torch.")


@dataclasses.dataclass
class Source:
    dtype: str | None  # None for bytes, which any segment takes
    shape: tuple[int, ...]
    itemsize: int
    pieces: Callable[[], Iterator[bytes]]
    big_endian: bool = False
    carriers: bool = False  # whether integers may stand for a dtype that its kind of array lacks

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def pieces_for(
        self, name: str, dtype: str, shape: tuple[int, ...], offset: int
    ) -> Iterator[bytes]:
        """Refuses at once what the segment would read as other values, or in other places."""
        plain_bytes = dtype == "uint8" and len(shape) == 1
        if self.dtype is None or plain_bytes or not self.nbytes:
            return self.pieces()

        def refusal(advice: str) -> Error:
            return Error(
                f"Segment {name!r} is {dtype} {list(shape)}, and the data is {self.dtype} "
                f"{list(self.shape)}. {advice}",
                Status.INVALID_ARGUMENT,
            )

        if self.dtype != dtype and not (self.carriers and self.dtype in _CARRIERS.get(dtype, ())):
            raise refusal(f"Convert it to {dtype} or, to copy its bits as they are, pass bytes.")
        # One shape may merge dimensions of the other, as [n, 784] does those of [n, 28, 28].
        ours, theirs = _row_sizes(shape), _row_sizes(self.shape)
        if not (ours <= theirs or theirs <= ours):
            raise refusal("Their rows differ. Transpose or reshape the data.")
        if offset % (unit := max(ours & theirs, default=1) * self.itemsize):
            raise refusal(f"The offset is in bytes, and {offset} is not a multiple of {unit}.")
        return map(self._swapped, self.pieces()) if self.big_endian else self.pieces()

    def _swapped(self, piece: bytes) -> bytes:
        width = self.itemsize // 2 if "complex" in str(self.dtype) else self.itemsize
        words = array.array({1: "B", 2: "H", 4: "I", 8: "Q"}[width], piece)
        words.byteswap()
        return words.tobytes()


def source_of(data: Any) -> Source:
    torch = sys.modules.get("torch")
    if torch and isinstance(data, torch.Tensor):
        if data.layout != torch.strided or (data.numel() and not data.data_ptr()):
            raise TypeError(
                f"This {type(data).__name__} has no dense memory of its own to copy. Make a plain "
                "tensor of it, as with full_tensor() or to_dense()."
            )
        dtype, shape = dtype_name(data.dtype), tuple(data.shape)
        return Source(dtype, shape, data.element_size(), lambda: _pieces_of_tensor(data))
    try:
        view = memoryview(data)
    except (TypeError, ValueError) as failure:
        raise TypeError(
            f"A segment takes bytes, or an array or a tensor of numbers ({failure}). Convert the "
            f"{type(data).__name__}, as with numpy.asarray(data, dtype)."
        ) from None
    code = view.format.lstrip("@=<>!")
    if code == "O":
        raise TypeError("A segment cannot hold Python objects. Convert the array with astype().")
    is_bytes = code in ("B", "c") and not hasattr(data, "dtype")
    return Source(
        None if is_bytes else _dtype_of(code, view.itemsize),
        view.shape or (),
        view.itemsize,
        lambda: _pieces_of_buffer(view),
        big_endian=view.format.startswith((">", "!")),
        carriers=True,
    )


def _dtype_of(code: str, itemsize: int) -> str:
    if code in _KINDS:
        return f"{_KINDS[code]}{8 * itemsize}"
    return "bool" if code == "?" else f"of the format {code!r}"


def _row_sizes(shape: tuple[int, ...]) -> set[int]:
    """How many items a step along each dimension but the last passes."""
    return {math.prod(shape[first:]) for first in range(1, len(shape))}


def _in_pieces(rows: Any, nbytes: int) -> Iterator[Any]:
    step = max(_PIECE * len(rows) // nbytes, 1)
    return (rows[first : first + step] for first in range(0, len(rows), step))


def _pieces_of_buffer(view: memoryview) -> Iterator[bytes]:
    if view.nbytes:
        for piece in _in_pieces(view.cast("B") if view.c_contiguous else view, view.nbytes):
            yield piece.tobytes()


def slices_of(tensor: Any) -> Iterator[Any]:
    """Small views that give all its items in row-major order."""
    if not tensor.numel():
        return
    rows = tensor.detach().view(-1) if tensor.is_contiguous() else tensor.detach()
    for piece in _in_pieces(rows, tensor.nbytes):
        # One row can be of any size.
        yield from slices_of(piece[0]) if piece.nbytes > _PIECE else [piece]


def _pieces_of_tensor(tensor: Any) -> Iterator[bytes]:
    for piece in slices_of(tensor):
        dense = piece.resolve_conj().resolve_neg().contiguous().cpu()
        yield ctypes.string_at(dense.data_ptr(), dense.nbytes)
