"""Named segments. <vrampool/segment.h> documents the calls and the options."""

import ctypes
import math
import numbers
import operator
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_size_t, c_uint8, c_uint64, c_void_p
from typing import Any, NoReturn

from vrampool._arrays import CODES, dtype_name, source_of
from vrampool._client import client
from vrampool._library import Error, Status, checked, function, unsigned


class _Info(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("address", c_void_p),
        ("bytes", c_uint64),
        ("max_bytes", c_uint64),
        ("dtype", c_char_p),
        ("dimensions", c_uint64),
        ("shape", c_uint64 * 16),
        ("chunks_mapped", c_uint64),
        ("device", c_int32),
        ("filling", c_int32),
        ("writable", c_int32),
        ("common_address", c_int32),
    )


_create_options = checked("vrampool_segment_options_create", POINTER(c_void_p))
_set_option = checked("vrampool_segment_options_set", c_void_p, c_char_p, c_char_p)
_destroy_options = function("vrampool_segment_options_destroy", None, c_void_p)
_open = checked("vrampool_segment_open", c_void_p, c_char_p, c_void_p, POINTER(c_void_p))
_close = function("vrampool_segment_close", None, c_void_p)
_remove = checked("vrampool_segment_remove_of", c_void_p, c_char_p, c_char_p)
_allocate = checked("vrampool_segment_allocate", c_void_p, c_char_p, c_void_p, c_size_t)
_grow = checked("vrampool_segment_grow", c_void_p, c_uint64)
_publish = checked("vrampool_segment_publish", c_void_p, c_void_p)
_refresh = checked("vrampool_segment_refresh", c_void_p)
_write = checked("vrampool_segment_write", c_void_p, c_uint64, c_void_p, c_size_t)
_read = checked("vrampool_segment_read", c_void_p, c_uint64, c_void_p, c_size_t)
_get_info = checked("vrampool_segment_get_info", c_void_p, POINTER(_Info))
_to_dlpack = checked("vrampool_segment_to_dlpack", c_void_p, c_int, POINTER(c_void_p))
_to_capsule = function(
    "vrampool_internal_capsule", ctypes.py_object, c_void_p, c_int, keep_gil=True
)

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


def _c_text(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} has a NUL character. Use printable text.", Status.INVALID_ARGUMENT)
    return text.encode(errors="surrogatepass")


def _mode_text(mode: int) -> str:
    """Of 0o640, and of 640 as chmod takes it.

    Only 400 to 511 can be read both ways. Those taken as digits here would else be modes that
    nobody means: 440 is 0o670, and 444 is 0o674.
    """
    as_digits = mode > 0o777 or re.fullmatch("4[046][046]|500", str(mode))
    return str(mode) if as_digits else f"{mode:o}"


def option_text(key: str, value: object) -> str:
    if key == "dtype":
        return dtype_name(value)
    if key == "mode" and isinstance(value, numbers.Integral):
        return _mode_text(int(value))
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


class _Attachment:
    """A vrampool_segment, which closes once nothing refers to it."""

    def __init__(self, name: str, options: Mapping[str, object]) -> None:
        parsed, segment = c_void_p(), c_void_p()
        _create_options(byref(parsed))
        try:
            for key, value in options.items():
                if value is not None:
                    _set_option(parsed, _c_text(key), _c_text(option_text(key, value)))
            _open(client().handle, _c_text(name), parsed, byref(segment))
        finally:
            _destroy_options(parsed)
            self.handle = segment
            # At exit, other handlers and threads may still use the memory.
            weakref.finalize(self, _close, segment).atexit = False

    def info(self) -> _Info:
        info = _Info(size=ctypes.sizeof(_Info))
        _get_info(self.handle, byref(info))
        return info


class Segment:
    """One attachment to a named segment: an array that every process maps with no copy.

        with vrampool.Segment("features", create=True) as table:
            if table.filling:
                table.allocate("float32", (rows, 128))
                table.write(load())
                table.publish()
            features = torch.from_dlpack(table)

    The options are the C API's. An array that is made from it has the shape of that moment, and
    keeps the segment open.
    """

    def __init__(self, name: str, **options: object) -> None:
        self.name = name
        self._attachment: _Attachment | None = _Attachment(name, options)
        # For consumers of __cuda_array_interface__, which keep only this object alive.
        self._lent: _Attachment | None = None

    @staticmethod
    def remove(name: str, *, owner: str | int | None = None) -> None:
        """Frees the name. Those who have the segment open keep it."""
        _remove(client().handle, _c_text(name), None if owner is None else _c_text(str(owner)))

    def close(self) -> None:
        """Lets go of the segment, as soon as no array of it is left."""
        self._attachment = None

    def __enter__(self) -> "Segment":
        return self

    def __exit__(self, *_failure: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"A Segment cannot be pickled. Pass its name, {self.name!r}, and open that."
        )

    def __repr__(self) -> str:
        state = "closed" if self._attachment is None else f"{self.dtype} {list(self.shape)}"
        return f"<vrampool.Segment {self.name!r}: {state}>"

    def _live(self) -> _Attachment:
        if (attachment := self._attachment) is None:
            raise Error(f"Segment {self.name!r} is closed. Open it again.", Status.INVALID_ARGUMENT)
        return attachment

    def _call(self, call: Callable[..., Any], *arguments: object) -> Any:
        attachment = self._live()
        try:
            return call(attachment.handle, *arguments)
        finally:
            # A traceback would keep it, and others would go on waiting for a filler that failed.
            del attachment

    @property
    def filling(self) -> bool:
        """Whether it is for the caller to fill and publish the segment."""
        return bool(self._live().info().filling)

    @property
    def dtype(self) -> str:
        return str(self._live().info().dtype, "utf-8")

    @property
    def shape(self) -> tuple[int, ...]:
        info = self._live().info()
        return tuple(info.shape[: info.dimensions])

    @property
    def nbytes(self) -> int:
        return int(self._live().info().bytes)

    @property
    def address(self) -> int:
        return self._live().info().address or 0

    @property
    def device(self) -> int:
        return int(self._live().info().device)

    def _is_writable(self) -> bool:
        return bool(self._live().info().writable)

    def allocate(self, dtype: object, shape: int | Sequence[int]) -> None:
        sizes = shape if isinstance(shape, Iterable) else [shape]
        array = (c_uint64 * len(sizes))(*(unsigned("shape", operator.index(n)) for n in sizes))
        self._call(_allocate, _c_text(dtype_name(dtype)), array, len(array))

    def grow(self, rows: int) -> None:
        self._call(_grow, unsigned("rows", rows))

    def publish(self, stream: int | None = None) -> None:
        """Waits for `stream`: by default PyTorch's current one, or else the legacy stream."""
        if stream is None:
            torch = sys.modules.get("torch")
            in_use = torch and client().backend == "cuda" and torch.cuda.is_initialized()
            stream = torch.cuda.current_stream(self.device).cuda_stream if torch and in_use else 0
        self._call(_publish, stream)

    def refresh(self) -> None:
        self._call(_refresh)

    def write(self, data: Any, offset: int = 0) -> None:
        """Copies bytes, or an array or tensor of the segment's dtype, to an offset in bytes.

        An array may have any layout and byte order, and must line up with the segment's rows.
        """
        source = source_of(data)
        self.read(0, 0)  # refuses a segment that has no memory
        pieces = source.pieces_for(self.name, self.dtype, self.shape, offset)
        self._check_range(offset, source.nbytes)
        for piece in pieces:
            self._call(_write, offset, piece, len(piece))
            offset += len(piece)

    def read(self, offset: int = 0, size: int | None = None) -> bytearray:
        """A copy of `size` bytes, or of all that follow the offset."""
        size = max(self.nbytes - offset, 0) if size is None else size
        self._check_range(offset, size)
        data = bytearray(size)
        self._call(_read, offset, (ctypes.c_char * size).from_buffer(data), size)
        return data

    def _check_range(self, offset: int, size: int) -> None:
        if not 0 <= offset <= offset + size <= self.nbytes:
            raise Error(
                f"{size} bytes at offset {offset} do not fit in the {self.nbytes} of segment "
                f"{self.name!r}. Allocate or grow it first.",
                Status.INVALID_ARGUMENT,
            )

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA if client().backend == "cuda" else _DLPACK_CPU, self.device

    def __dlpack__(
        self,
        *,
        stream: object = None,  # published bytes are complete, so no stream need wait
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("A segment is exported where it is. Copy the array that you get.")
        versioned, tensor = max_version is not None and max_version[0] >= 1, c_void_p()
        self._call(_to_dlpack, versioned, byref(tensor))
        return _to_capsule(tensor, versioned)

    def _dlpack_as_unsigned(self) -> object:
        """A capsule with the same shape, whose items are the bits of this one's."""
        tensor, place_of_code, unsigned = c_void_p(), 20, 1
        self._call(_to_dlpack, False, byref(tensor))
        c_uint8.from_address((tensor.value or 0) + place_of_code).value = unsigned
        return _to_capsule(tensor, False)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if client().backend != "cuda":
            raise AttributeError("The host backend's segments have no __cuda_array_interface__.")
        if self.dtype and self.dtype not in CODES:
            raise AttributeError(f"NumPy has no {self.dtype}. Use from_dlpack() on the segment.")
        typestr = self._typestr()
        self._lent = self._live()
        # PyTorch refuses an array that says it is read-only.
        data = (self.address if self.nbytes else 0, False)
        return {"version": 3, "shape": self.shape, "typestr": typestr, "data": data}

    def buffer(self) -> memoryview:
        """On the host backend. A dtype or an empty shape that a memoryview lacks gives bytes."""
        view = self._host_bytes()
        _, code = CODES.get(self.dtype, ("", None))
        return view.cast(code, self.shape) if code and math.prod(self.shape) else view

    def __buffer__(self, _flags: int) -> memoryview:
        return self.buffer()

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        import numpy

        array = numpy.frombuffer(self._host_bytes(), self._typestr()).reshape(self.shape)
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def _typestr(self) -> str:
        self.read(0, 0)  # refuses a segment that has no memory
        if self.dtype not in CODES:
            raise TypeError(f"NumPy has no {self.dtype}. Use from_dlpack() on the segment.")
        return CODES[self.dtype][0]

    def _host_bytes(self) -> memoryview:
        if client().backend != "host":
            raise BufferError(f"Segment {self.name!r} is on a GPU. Use from_dlpack() or read().")
        attachment = self._live()
        info = attachment.info()
        array: Any = (ctypes.c_ubyte * info.bytes).from_address(info.address or 0)
        array.attachment = attachment
        view = memoryview(array).cast("B")
        return view if info.writable else view.toreadonly()
