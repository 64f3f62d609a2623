"""The heap's table of live blocks, which is the adapter's too."""

import os
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch
from helpers import mebibytes
from pools import MIB

import vrampool
from vrampool import Status
from vrampool._library import library


def call(name, *arguments):
    return getattr(library(), f"vrampool_{name}")(c_void_p(vrampool.client().handle), *arguments)


def ask(name, *arguments):
    """The device and the bytes of a block, or the status of a failure."""
    device, size = c_int(), c_size_t()
    return call(name, *arguments, byref(device), byref(size)) or (device.value, size.value)


def find(block):
    return ask("find_block", c_void_p(block))


def free_from(graph_pool, block):
    return ask("free_from", c_uint64(graph_pool), c_void_p(block))


def test_a_block_is_found_on_its_device_until_it_is_freed():
    pool = vrampool.client()
    blocks = {pool.malloc(size, size % 2): (size % 2, size) for size in range(1000, 4000)}
    for block, known in blocks.items():
        assert find(block + 512) == Status.NOT_FOUND
        assert find(block) == free_from(0, block) == known
        assert find(block) == free_from(0, block) == Status.NOT_FOUND
    assert pool.stats(0).live_blocks == pool.stats(1).live_blocks == 0
    assert find(0) == free_from(0, 0) == Status.NOT_FOUND


def test_a_block_is_freed_only_from_its_own_graph_pool():
    graph_pool, block = c_uint64(), c_void_p()
    assert call("graph_pool_create", byref(graph_pool)) == Status.OK
    assert call("graph_pool_malloc", graph_pool, 0, c_size_t(100), None, byref(block)) == Status.OK
    plain = vrampool.client().malloc(200)
    assert free_from(0, block.value) == free_from(graph_pool.value, plain) == Status.NOT_FOUND
    assert free_from(graph_pool.value, block.value) == (0, 100)
    assert free_from(0, plain) == (0, 200)
    assert call("graph_pool_release", graph_pool) == Status.OK


def test_asking_with_nowhere_to_answer_frees_nothing():
    block = c_void_p(vrampool.client().malloc(100))
    for answers in ((None, byref(c_size_t())), (byref(c_int()), None)):
        assert call("find_block", block, *answers) == Status.INVALID_ARGUMENT
        assert call("free_from", c_uint64(0), block, *answers) == Status.INVALID_ARGUMENT
    vrampool.client().free(block.value)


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
    assert find(segment) == (0, 2 * MIB)
    del first
    assert find(segment) == (0, 2 * MIB)
    assert torch.cuda.memory_allocated() == second.nbytes
    del second, mem_pool


def test_a_forked_child_drops_the_tensors_that_it_inherits():
    mem_pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(mem_pool):
        tensors = [mebibytes(1)]
    tensors.append(mebibytes(1))
    if (child := os.fork()) == 0:
        block = tensors[1].data_ptr()
        tensors.clear()
        os._exit(find(block))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == Status.FORKED
    assert torch.cuda.memory_allocated() == 2 * MIB
    del tensors, mem_pool
