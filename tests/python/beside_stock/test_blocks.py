"""Tensors, raw blocks and streams."""

import ctypes
import os
import threading

import pytest
import torch
from helpers import (
    POOLED,
    counts,
    differ,
    extension,
    held,
    mebibytes,
    on_the_ledger,
    outcome,
    same,
    some_bytes,
)
from pools import MIB

import vrampool


def test_tensors_come_from_the_pool_with_no_edit_to_the_script():
    tensor = mebibytes(100)
    differ("Name", backend=torch.cuda.get_allocator_backend())
    assert on_the_ledger() == torch.cuda.memory_reserved() >= tensor.nbytes
    assert not POOLED or vrampool.client().stats().live_bytes == tensor.nbytes


def test_copies_are_exact_within_and_between_gpus():
    data = some_bytes(45 * MIB)
    assert torch.equal(data.to(0).clone().to(1).to(0).cpu(), data)


@pytest.mark.parametrize("device", [0, 1])
def test_a_pointer_that_is_not_a_live_block_cannot_be_freed(device):
    stale = torch.cuda.caching_allocator_alloc(1000, device)
    torch.cuda.caching_allocator_delete(stale)
    if POOLED:
        assert vrampool.client().malloc(1000, device) == stale, "it is another library's now"
    same(errors=[outcome(torch.cuda.caching_allocator_delete, each) for each in (stale, 512, 0)])
    same(counts=counts(device))


def test_no_count_is_lost_between_threads_and_no_block_counts_twice_in_the_peak():
    def churn():
        for _ in range(20_000):
            mebibytes(8)
        return [torch.empty(size, dtype=torch.uint8, device=0) for size in range(1, 3000)]

    threads = [threading.Thread(target=churn) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    same(counts={key: value for key, value in counts().items() if "peak" not in key})
    assert 0 < torch.cuda.memory_stats()["allocation.large_pool.peak"] <= 4


def test_a_block_is_not_reused_until_a_recorded_stream_has_passed():
    side = torch.cuda.Stream()
    with held(side):
        tensor = mebibytes(300)
        address = tensor.data_ptr()
        tensor.record_stream(side)
        del tensor
        same(active=torch.cuda.memory_stats()["active_bytes.all.current"])
        other = mebibytes(300)
        assert other.data_ptr() != address
    assert mebibytes(300).data_ptr() == address


def test_a_recorded_block_is_active_until_the_next_allocation_after_its_stream():
    side = torch.cuda.Stream()
    kept = [mebibytes(0.1), mebibytes(30)]
    with held(side):
        kept.pop().record_stream(side)
        same(active=torch.cuda.memory_stats()["active.all.current"])
    torch.cuda.synchronize()
    kept.append(mebibytes(0.1))
    same(active=torch.cuda.memory_stats()["active.all.current"])


def test_a_forked_child_drops_the_tensors_that_it_inherits():
    mem_pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(mem_pool):
        tensors = [mebibytes(1)]
    tensors.append(mebibytes(1))
    if (child := os.fork()) == 0:
        tensors.clear()
        os._exit(0)
    same(status=os.waitpid(child, 0)[1], counts=counts())
    del tensors, mem_pool


def test_forked_loader_workers_leave_the_tensors_alone():
    kept, data = some_bytes().cuda(), some_bytes(64).view(8, 8)
    before = kept.cpu()
    loader = torch.utils.data.DataLoader(data, batch_size=2, num_workers=2, pin_memory=True)
    assert torch.equal(torch.cat([batch.cuda().cpu() for batch in loader]), data)
    assert torch.equal(kept.cpu(), before)


def test_an_extension_allocates_on_its_own_stream():
    library, side = extension(), torch.cuda.Stream()
    block = library.allocate(ctypes.c_size_t(40 * MIB), ctypes.c_void_p(side.cuda_stream))
    same(counts=counts())
    assert library.base_of(ctypes.c_void_p(block)) == block
    library.release(ctypes.c_void_p(block))
    same(counts=counts())
    assert mebibytes(40).data_ptr() != block
    with torch.cuda.stream(side):
        assert mebibytes(40).data_ptr() == block
