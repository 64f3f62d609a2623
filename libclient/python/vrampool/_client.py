"""This process's connection to the pool. <vrampool/vrampool.h> documents the calls."""

import ctypes
import dataclasses
import itertools
from collections.abc import Iterable
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from vrampool._library import Error, Status, checked, function, unsigned


@dataclasses.dataclass(frozen=True)
class Stats:
    """The process's heap on one device: held = live + rounding + trapped + idle."""

    held_bytes: int
    live_bytes: int
    rounding_bytes: int
    trapped_bytes: int
    idle_bytes: int
    peak_held_bytes: int
    peak_live_bytes: int
    largest_free_bytes: int
    live_blocks: int
    allocations: int
    chunks_mapped: int
    chunks_unmapped: int


_process_client = checked("vrampool_process_client", POINTER(c_void_p))
_backend = function("vrampool_backend", c_char_p, c_void_p)
_job_name = function("vrampool_job_name", c_char_p, c_void_p)
_device_count = function("vrampool_device_count", c_int, c_void_p)
_malloc = checked("vrampool_malloc", c_void_p, c_int, c_size_t, c_void_p, POINTER(c_void_p))
_free = checked("vrampool_free", c_void_p, c_void_p)
_record_stream = checked("vrampool_record_stream", c_void_p, c_void_p, c_int, c_void_p)
_forget_stream = checked("vrampool_forget_stream", c_void_p, c_int, c_void_p)
_external_stream = checked("vrampool_external_stream", c_void_p, c_int, c_void_p)
_enable_peer_access = checked("vrampool_enable_peer_access", c_void_p, c_int, c_int)
_trim = checked("vrampool_trim", c_void_p, c_int)
_get_stats = checked("vrampool_get_stats", c_void_p, c_int, c_void_p)
_get_room = checked("vrampool_get_room", c_void_p, c_int, POINTER(c_size_t), POINTER(c_size_t))


@dataclasses.dataclass(frozen=True)
class Client:
    """What client() returns. Blocks and streams are integers, and devices are CUDA ordinals."""

    handle: int
    """The address of the vrampool_client, for the C API."""

    @property
    def backend(self) -> str:
        """Either "cuda" or "host"."""
        return str(_backend(self.handle), "utf-8")

    @property
    def job_name(self) -> str:
        return str(_job_name(self.handle), "utf-8")

    @property
    def device_count(self) -> int:
        return int(_device_count(self.handle))

    def malloc(self, size: int, device: int = 0, stream: int = 0) -> int:
        block = c_void_p()
        _malloc(self.handle, device, unsigned("size", size), stream, byref(block))
        return block.value or 0

    def free(self, block: int) -> None:
        _free(self.handle, unsigned("block", block))

    def record_stream(self, block: int, stream: int, device: int = 0) -> None:
        _record_stream(self.handle, unsigned("block", block), device, stream)

    def forget_stream(self, stream: int, device: int = 0) -> None:
        _forget_stream(self.handle, device, stream)

    def external_stream(self, stream: int, device: int = 0) -> None:
        _external_stream(self.handle, device, stream)

    def enable_peer_access(self, device: int, owner: int) -> None:
        _enable_peer_access(self.handle, device, owner)

    def trim(self, device: int = 0) -> None:
        _trim(self.handle, device)

    def stats(self, device: int = 0) -> Stats:
        words = (c_uint64 * (1 + len(dataclasses.fields(Stats))))()
        words[0] = ctypes.sizeof(words)
        _get_stats(self.handle, device, words)
        return Stats(*words[1:])

    def room(self, device: int = 0) -> tuple[int, int]:
        """How many more bytes the job can have now, and the most that it can hold."""
        free, total = c_size_t(), c_size_t()
        _get_room(self.handle, device, byref(free), byref(total))
        return free.value, total.value


_connected: Client | None = None


def connected_client() -> Client | None:
    """The process's client, if client() has made it. This does not connect."""
    return _connected


def client() -> Client:
    """The client that all code in this process shares, PyTorch's allocator included.

    The first call connects, with the options in the environment (VRAMPOOL_SOCKET, VRAMPOOL_JOB,
    VRAMPOOL_LIMIT and so on). On the cuda backend that initialises the CUDA driver.
    """
    global _connected
    handle = c_void_p()
    _process_client(byref(handle))
    _connected = Client(handle.value or 0)
    return _connected


def cuda_client(for_what: str) -> Client:
    pool = client()
    require_cuda(pool.backend, for_what)
    return pool


def open_to_peers(pool: Client, owners: Iterable[int]) -> None:
    """For a library that enables peer access and does not say so: all linked GPUs get it."""
    for owner, peer in itertools.product(owners, range(pool.device_count)):
        try:
            pool.enable_peer_access(peer, owner)
        except Error as failure:
            if failure.status != Status.UNSUPPORTED:
                raise


def require_cuda(backend: str, for_what: str) -> None:
    if backend != "cuda":
        raise Error(
            f"The vrampool daemon has the {backend} backend, and {for_what} need GPU memory. Use a "
            "daemon with `--backend cuda`.",
            Status.UNSUPPORTED,
        )
