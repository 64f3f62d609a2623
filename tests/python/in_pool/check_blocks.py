"""The heap's table of live blocks, which is the adapter's too."""

import os
import threading

import pytest
import torch
from helpers import mebibytes
from pools import MIB

import vrampool


def test_pytorch_frees_no_block_of_another_library():
    pool = vrampool.client()
    for device in (0, 1):
        stale = torch.cuda.caching_allocator_alloc(1000, device)
        torch.cuda.caching_allocator_delete(stale)
        foreign = pool.malloc(1000, device)
        assert foreign == stale
        with pytest.raises(RuntimeError, match="invalid device pointer"):
            torch.cuda.caching_allocator_delete(foreign)
        assert torch.cuda.memory_allocated(device) == 0
        pool.free(foreign)


def test_no_count_is_lost_between_threads_and_no_block_counts_twice_in_the_peak():
    torch.cuda.reset_accumulated_memory_stats()

    def churn():
        for _ in range(20_000):
            torch.empty(8 * MIB, dtype=torch.uint8, device=0)

    threads = [threading.Thread(target=churn) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    stats = torch.cuda.memory_stats()
    assert stats["allocation.all.allocated"] == stats["allocation.all.freed"] == 80_000
    assert 0 < torch.cuda.max_memory_allocated() <= vrampool.client().stats().peak_live_bytes


def test_pytorch_counts_each_devices_blocks_and_no_other_librarys():
    foreign = vrampool.client().malloc(MIB)
    kept = [torch.empty(1000, dtype=torch.uint8, device=i % 2) for i in range(2000)]
    assert torch.cuda.memory_stats(0)["requested_bytes.all.current"] == 1000 * 1000
    vrampool.client().free(foreign)
    del kept
    assert [torch.cuda.memory_stats(i)["allocation.all.current"] for i in (0, 1)] == [0, 0]


def test_freeing_the_first_block_of_a_private_pool_leaves_the_segment_under_it():
    mem_pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(mem_pool):
        first, second = mebibytes(0.25), mebibytes(0.5)
    segment = first.data_ptr()
    del first
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(segment)
    assert vrampool.client().stats().live_bytes == 2 * MIB
    assert torch.cuda.memory_allocated() == second.nbytes
    del second, mem_pool


def test_a_forked_child_drops_the_tensors_that_it_inherits():
    mem_pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(mem_pool):
        tensors = [mebibytes(1)]
    tensors.append(mebibytes(1))
    if (child := os.fork()) == 0:
        tensors.clear()
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert torch.cuda.memory_allocated() == 2 * MIB
    del tensors, mem_pool
