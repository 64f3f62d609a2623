"""Usage: calls.py TENSORS. Prints the microseconds of each of the allocator's methods, as JSON.

It runs with or without the pool. Every other tensor is freed first, so that there are as many free
ranges as live ones.
"""

import contextlib
import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch
from machines import BUILD, MIB

ROUNDS = 31
extension = ctypes.CDLL(str(BUILD / "lib/libtorch_extension.so"))


def tensor(size: int = 2048) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=0)


def time_of(call: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
        # The snapshot is as long as the tensors are many, so a few rounds do.
        if sum(times) > 1:
            break
    return statistics.median(times) * 1e6


def grow_and_empty() -> None:
    tensor(64 * MIB)
    torch.cuda.empty_cache()


def send() -> None:
    description = tensor().untyped_storage()._share_cuda_()
    torch.UntypedStorage._release_ipc_counter_cuda(*description[4:6])
    torch.cuda.ipc_collect()


def capture() -> None:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor().copy_(kept[0])


def in_a_mem_pool() -> None:
    with torch.cuda.use_mem_pool(mem_pool):
        tensor()


def checkpoint() -> None:
    state = torch._C._cuda_getCheckpointState(0, mem_pool.id)
    torch._C._cuda_checkPoolLiveAllocations(0, mem_pool.id, set())
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])


def run_out() -> None:
    with contextlib.suppress(torch.OutOfMemoryError):
        tensor(1 << 40)


@contextlib.contextmanager
def history() -> Iterator[None]:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=1000)
    yield
    torch.cuda.memory._record_memory_history(None)


@contextlib.contextmanager
def fraction() -> Iterator[None]:
    torch.cuda.set_per_process_memory_fraction(0.5)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def turn_on_and_off(setting: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    with setting():
        pass


kept = [tensor() for _ in range(2 * int(sys.argv[1]))][::2]
side, mem_pool = torch.cuda.Stream(), torch.cuda.MemPool()
calls: dict[str, Callable[[], object]] = {
    "A tensor": tensor,
    "A raw block": lambda: torch.cuda.caching_allocator_delete(
        torch.cuda.caching_allocator_alloc(2048)
    ),
    "record_stream": lambda: tensor().record_stream(side),
    "A growth, and empty_cache": grow_and_empty,
    "empty_cache": torch.cuda.empty_cache,
    "memory_allocated": torch.cuda.memory_allocated,
    "reset_peak_memory_stats": torch.cuda.reset_peak_memory_stats,
    "reset_accumulated_memory_stats": torch.cuda.reset_accumulated_memory_stats,
    "mem_get_info": torch.cuda.mem_get_info,
    "cacheInfo": extension.largest_workspace,
    "getBaseAllocation": lambda: extension.base_of(ctypes.c_void_p(kept[-1].data_ptr())),
    "getExpandableSegmentSizes": extension.count_expandable_segments,
    "Setting the fraction": lambda: turn_on_and_off(fraction),
    "Sending a tensor": send,
    "A tensor in a MemPool": in_a_mem_pool,
    "A checkpoint of a MemPool": checkpoint,
    "A snapshot of a MemPool": mem_pool.snapshot,
    "A capture": capture,
    "Running out of memory": run_out,
    "Turning the history on and off": lambda: turn_on_and_off(history),
    "A snapshot": torch.cuda.memory_snapshot,
}
figures = {name: time_of(call) for name, call in calls.items()}
for name, setting in (("under a fraction", fraction), ("with the history on", history)):
    with setting():
        figures[f"A tensor {name}"] = time_of(tensor)
        figures[f"A growth {name}"] = time_of(grow_and_empty)
print(json.dumps(figures))
