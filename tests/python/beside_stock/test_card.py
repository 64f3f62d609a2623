"""The figures by which programs size themselves, and the fraction."""

import contextlib
import operator

import pytest
import torch
from helpers import (
    CARD,
    POOL,
    POOLED,
    counts,
    differ,
    extension,
    hold,
    job_options,
    mebibytes,
    other_process,
    outcome,
    same,
)
from pools import MIB, TORCH, since_torch, wait_until
from raw_driver import outside_the_pool

import vrampool


def totals():
    return {
        torch.cuda.get_device_properties(0).total_memory,
        torch.cuda.mem_get_info()[1],
        torch.cuda.cudart().cudaMemGetInfo(0)[1],
        *(torch.accelerator.get_memory_info()[1:] if TORCH >= (2, 10) else ()),
    }


def free():
    return torch.cuda.mem_get_info()[0] // MIB


def test_with_no_limit_the_total_is_the_cards():
    same(totals=list(totals()), fraction=torch.cuda.get_per_process_memory_fraction())
    differ("Card", free=free())
    mebibytes(free())


@pytest.mark.parametrize(("limit", "total"), [(3072, 3072), (512, 2048)])
def test_under_a_limit_every_figure_tells_of_one_card_that_never_changes(limit, total):
    job_options(limit=f"{limit}m")
    differ("Card", totals=list(totals()))
    if not POOLED:
        return
    assert (totals(), free()) == ({total * MIB}, limit)
    torch.cuda.set_per_process_memory_fraction(0.125)
    assert outcome(mebibytes, total / 8) == "done" != outcome(mebibytes, total / 8 + 2)
    torch.cuda.empty_cache()
    for changed, free_then in (("256m", 256), ("none", total)):
        POOL.command("set", vrampool.client().job_name, "--limit", changed)
        assert (totals(), free()) == ({total * MIB}, free_then)


@pytest.mark.parametrize(
    "ask",
    [
        "cuda.mem_get_info",
        pytest.param("accelerator.get_memory_info", marks=since_torch(10, "get_memory_info")),
    ],
)
def test_a_gpu_that_is_not_there_is_cudas_own_error(ask):
    ask = operator.attrgetter(ask)(torch)
    same(results=[outcome(ask, device) for device in (2, -1, 1)])


def test_free_shows_the_processs_own_doings_at_once():
    before = free()
    for _ in range(5):
        tensor = mebibytes(500)
        same(fall=before - free())
        with outside_the_pool(512 * MIB):
            same(fall=before - free())
        del tensor
        same(fall=before - free())
        torch.cuda.empty_cache()
        same(fall=before - free())


@pytest.mark.parametrize(("first", "then"), [(2000, 0), (0, 2000)])
def test_free_does_not_jump_with_a_neighbours_steps(first, then):
    with other_process("neighbour") as neighbour:
        neighbour(hold, 2000)
        neighbour(hold, first)
        before = free()
        neighbour(hold, then)
        weights = mebibytes(500)
        same(fall=before - free(), weights=weights.nbytes)


def test_free_does_not_rise_when_the_pool_takes_a_neighbours_cache_but_when_that_empties_it():
    with other_process("neighbour") as neighbour:
        neighbour(hold, 2000)
        before = free()
        neighbour(hold, 0)
        if POOLED:
            POOL.command("trim", "neighbour")
        same(rise=free() - before)
        neighbour(torch.cuda.empty_cache)
        same(rise=free() - before)
        neighbour(hold, 1000)
        same(rise=free() - before)
    wait_until(lambda: free() >= before + 2000)


def test_the_driver_has_the_memory_when_empty_cache_returns():
    for _ in range(100):
        mebibytes(3800)
        torch.cuda.empty_cache()
        with outside_the_pool(512 * MIB):
            pass


def test_cache_info_is_a_workspace_that_can_be_had():
    library, kept = extension(), mebibytes(600)
    mebibytes(100)
    assert CARD - 800 * MIB < library.largest_workspace() <= CARD - kept.nbytes
    mebibytes(library.largest_workspace() // MIB)


@contextlib.contextmanager
def in_a_graph(keep):
    keep.append(torch.cuda.CUDAGraph())
    with torch.cuda.graph(keep[-1]):
        yield


def in_a_mem_pool(keep):
    keep.append(torch.cuda.MemPool())
    return torch.cuda.use_mem_pool(keep[-1])


def in_a_mem_pool_of_its_own(keep):
    keep.append(torch.cuda.CUDAPluggableAllocator(extension()._name, "own_malloc", "own_free"))
    keep.append(torch.cuda.MemPool(keep[-1].allocator()))
    return torch.cuda.use_mem_pool(keep[-1])


def on_a_side_stream(_keep):
    return torch.cuda.stream(torch.cuda.Stream())


PLACES = [contextlib.nullcontext, on_a_side_stream, in_a_graph, in_a_mem_pool]
PLACES.append(in_a_mem_pool_of_its_own)
# Until the process ends, since a MemPool must outlive its tensors.
KEPT = []


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize("second", PLACES)
@pytest.mark.parametrize("first", PLACES)
def test_the_fraction_binds_all_kinds_of_memory_together(first, second):
    torch.cuda.set_per_process_memory_fraction(0.25)
    with first(KEPT):
        KEPT.append(mebibytes(900))
    with second(KEPT):
        same(more=outcome(mebibytes, 900), less=outcome(mebibytes, 100))
    assert torch.cuda.max_memory_reserved() <= CARD / 4
    same(counts=counts(), other_gpu=outcome(mebibytes, 2000, 1))


@pytest.mark.parametrize("place", [contextlib.nullcontext, on_a_side_stream])
def test_the_cache_goes_before_the_fraction_refuses(place):
    torch.cuda.set_per_process_memory_fraction(0.25)
    mebibytes(900)
    with place(KEPT):
        same(result=outcome(mebibytes, 1000))
    assert torch.cuda.max_memory_reserved() <= CARD / 4


def test_a_lower_fraction_leaves_the_cache_usable_and_can_be_lifted():
    mebibytes(700)
    for fraction in (1 / 32, 0.0, 1.0):
        torch.cuda.set_per_process_memory_fraction(fraction)
        same(fraction=torch.cuda.get_per_process_memory_fraction(), free=free() > 3000)
        same(results=[outcome(mebibytes, size) for size in (600, 800, 600, 100)])


def test_other_libraries_blocks_do_not_count_against_the_fraction():
    torch.cuda.set_per_process_memory_fraction(0.25)
    if POOLED:
        vrampool.client().malloc(2000 * MIB)
    same(results=[outcome(mebibytes, size) for size in (1000, 1100)])
