"""CUDA graphs, MemPools and cudagraph trees."""

import gc

import torch
from helpers import (
    POOLED,
    counts,
    extension,
    held,
    mebibytes,
    on_the_ledger,
    outcome,
    reclaim,
    same,
    some_bytes,
)
from pools import MIB, TORCH, wait_until
from torch import nn

import vrampool


def test_a_graph_keeps_its_memory_through_a_trim_and_replays():
    source = some_bytes(40 * MIB).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source.clone().clone()
    for data in (some_bytes(40 * MIB), some_bytes(40 * MIB)):
        torch.cuda.empty_cache()
        reclaim()
        outside = torch.zeros(40 * MIB, dtype=torch.uint8).cuda()
        source.copy_(data)
        graph.replay()
        assert torch.equal(result.cpu(), data)
        assert not outside.cpu().any()


def test_a_graphs_bytes_are_on_the_ledger_until_it_is_deleted():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mebibytes(100).copy_(mebibytes(100))
    assert torch.cuda.memory_allocated() < MIB < 200 * MIB <= torch.cuda.max_memory_allocated()
    assert on_the_ledger() == torch.cuda.memory_reserved() >= 200 * MIB
    pool = graph.pool()
    assert any(segment["segment_pool_id"] == pool for segment in torch.cuda.memory_snapshot())
    graph.replay()
    same(counts=counts())
    del graph
    reclaim() if POOLED else torch.cuda.empty_cache()
    wait_until(lambda: on_the_ledger() <= 2 * MIB)


def test_a_trim_during_a_capture_does_not_break_it():
    source = some_bytes().cuda()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    mebibytes(100)
    with torch.cuda.stream(stream):
        graph.capture_begin()
        reclaim()
        assert torch.cuda.memory_reserved() >= 100 * MIB
        result = source.clone()
        graph.capture_end()
    graph.replay()
    assert torch.equal(result.cpu(), source.cpu())


def test_small_graphs_hold_no_more_than_their_segments():
    source, graphs = mebibytes(0.01), [torch.cuda.CUDAGraph() for _ in range(20)]
    for graph in graphs:
        with torch.cuda.graph(graph):
            source.clone()
    same(reserved=torch.cuda.memory_reserved())


def test_graphs_share_a_pool():
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        address = mebibytes(100).zero_().data_ptr()
    with torch.cuda.graph(second, pool=first.pool()):
        assert mebibytes(100).zero_().data_ptr() == address
    del first
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() >= 100 * MIB
    second.replay()


def test_a_whole_training_step_is_captured():
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 8)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
    batch = torch.empty(4096, 256, device=0)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        model(batch).sum().backward()
        optimizer.step()
    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(batch).sum().backward()
        optimizer.step()
    graph.replay()
    same(counts=counts())
    segments = [
        each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] == graph.pool()
    ]
    assert TORCH < (2, 9) or torch.cuda.memory_snapshot(graph.pool()) == segments
    # backward() allocates on a thread of its own.
    for parameter in model.parameters():
        address = parameter.grad.data_ptr()
        assert any(0 <= address - each["address"] < each["total_size"] for each in segments)


def test_a_mem_pool_has_its_own_blocks_on_the_ledger():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = mebibytes(64)
    outside = mebibytes(32)
    assert pool.use_count() == 1
    assert [segment["address"] for segment in pool.snapshot()] == [inside.data_ptr()]
    assert torch.cuda.memory_allocated() == inside.nbytes + outside.nbytes
    assert on_the_ledger() == torch.cuda.memory_reserved() >= 96 * MIB
    del inside, outside, pool
    torch.cuda.empty_cache()
    wait_until(lambda: on_the_ledger() == 0)


def test_record_stream_guards_a_block_of_a_mem_pool():
    pool, side = torch.cuda.MemPool(), torch.cuda.Stream()
    with held(side):
        with torch.cuda.use_mem_pool(pool):
            tensor = mebibytes(64)
        address = tensor.data_ptr()
        tensor.record_stream(side)
        del tensor
        with torch.cuda.use_mem_pool(pool):
            assert mebibytes(64).data_ptr() != address


def test_a_mem_pool_reuses_a_recorded_block_once_its_stream_is_done():
    pool, side = torch.cuda.MemPool(), torch.cuda.Stream()
    for _ in range(6):
        with torch.cuda.use_mem_pool(pool):
            mebibytes(200).record_stream(side)
        torch.cuda.synchronize()
        mebibytes(1)
    same(segments=[each["total_size"] for each in pool.snapshot()])


def test_a_mem_pool_runs_out_of_memory_and_goes_on():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        same(results=[outcome(mebibytes, size) for size in (5000, 20)], counts=counts())


def test_a_mem_pool_with_the_programs_own_allocator_uses_that():
    own = torch.cuda.memory.CUDAPluggableAllocator(extension()._name, "own_malloc", "own_free")
    pool = torch.cuda.MemPool(own.allocator())
    with torch.cuda.use_mem_pool(pool):
        tensor = mebibytes(2000)
    same(allocated=torch.cuda.memory_allocated(), reserved=torch.cuda.memory_reserved())
    assert not POOLED or on_the_ledger() == 0
    del tensor, pool


def test_freeing_the_first_block_of_a_mem_pool_leaves_the_segment_under_it():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        first, second = mebibytes(0.25), mebibytes(0.5)
    segment = first.data_ptr()
    del first
    same(again=outcome(torch.cuda.caching_allocator_delete, segment), counts=counts())
    assert not POOLED or vrampool.client().stats().live_bytes == 2 * MIB
    del second, pool


def test_a_tensor_outlives_its_graph_and_its_memory_then_serves_others():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = mebibytes(2400)
        result[:64].zero_()
    del graph
    torch.cuda.empty_cache()
    result[:64].cpu()
    del result
    mebibytes(3600)


def test_graphs_on_two_gpus_share_one_pool_handle():
    handle, results = torch.cuda.graph_pool_handle(), []
    for device in (0, 1):
        with torch.cuda.device(device):
            source, graph = mebibytes(30, device), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=handle, stream=torch.cuda.Stream()):
                results.append(source.clone())
    del source, graph, results
    torch.cuda.empty_cache()
    assert [torch.cuda.memory_reserved(device) for device in (0, 1)] == [0, 0]


def test_cudagraph_trees_record_replay_and_branch():
    from torch._inductor.cudagraph_trees import get_container

    first = torch.compile(lambda x: (x * 2, x + 1), backend="cudagraphs")
    branches = [
        torch.compile(lambda x: x.sin(), backend="cudagraphs"),
        torch.compile(lambda x: x.cos() * x, backend="cudagraphs"),
    ]
    source = torch.empty(4 * MIB, device=0)
    for branch in [0, 0, 0, 1, 1, 1, 0, 1]:
        torch.compiler.cudagraph_mark_step_begin()
        kept, dropped = first(source)
        del dropped
        result = branches[branch](kept)
        del kept, result
    manager = get_container(0).tree_manager
    # Recording the second branch restored the allocator's state after the first graph.
    assert manager.debug_checkpointing_counter > 0
    assert [len(root.children) for root in manager.get_roots()] == [2]
    assert on_the_ledger() == torch.cuda.memory_reserved() >= 3 * source.nbytes
    same(live=counts()["requested_bytes.all.current"])
    del manager, source
    torch._dynamo.reset()
    gc.collect()
    assert torch.cuda.memory_allocated() == 0
