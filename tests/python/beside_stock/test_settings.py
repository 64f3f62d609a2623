"""PYTORCH_ALLOC_CONF, and the calls that change the allocator."""

import os

import pytest
import torch
from helpers import POOLED, counts, differ, mebibytes, outcome, same
from pools import ALLOC_CONF, TORCH

SETTINGS = [
    "backend:native",
    "backend:native,expandable_segments:True",
    "expandable_segments:False",
    "max_split_size_mb:128,garbage_collection_threshold:0.6",
    "max_non_split_rounding_mb:64",
    "roundup_power2_divisions:[256:1,512:2,>:4]",
    "large_segment_size_mb:32",
    "release_lock_on_cudamalloc:True",
    "graph_capture_record_stream_reuse:True",
    "per_process_memory_fraction:0.1",
    pytest.param(
        "pinned_use_cuda_host_register:True,pinned_num_register_threads:2",
        marks=pytest.mark.skipif(
            TORCH < (2, 11), reason="the simulation has no cudaHostGetDevicePointer"
        ),
    ),
    "backend:nonsense",
    "no_such_key:1",
]


def use_each_kind_of_memory():
    source, graph = mebibytes(30), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source.clone()
    graph.replay()
    same(large=outcome(mebibytes, 500), copied=result.cpu().pin_memory().nbytes, counts=counts())
    same(max_split_size=torch.cuda.memory_stats()["max_split_size"])
    settings = torch.cuda.memory._snapshot()["allocator_settings"]
    if TORCH >= (2, 11) or "expandable_segments:True" not in str(settings):
        same(settings=settings)


@pytest.mark.parametrize("variable", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_in_the_environment_is_taken_or_refused(variable, setting):
    os.environ[variable] = setting
    same(start=(start := outcome(mebibytes, 1)))
    if start == "done":
        use_each_kind_of_memory()


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_that_the_program_makes_later_is_taken_or_refused(setting):
    mebibytes(1)
    same(set=outcome(torch.cuda.memory._set_allocator_settings, setting))
    use_each_kind_of_memory()


def test_the_settings_for_rounding_waste_nothing_in_the_pool():
    os.environ[ALLOC_CONF] = "roundup_power2_divisions:2"
    tensor = mebibytes(70)
    differ("Layout", allocated=torch.cuda.memory_allocated())
    assert not POOLED or torch.cuda.memory_allocated() == tensor.nbytes


def turn_caching_off():
    torch.cuda.init()
    torch.cuda.caching_allocator_enable(False)


def change_the_allocator():
    torch.cuda.change_current_allocator(torch.cuda.memory._get_current_allocator())


@pytest.mark.parametrize("attempt", [turn_caching_off, change_the_allocator])
def test_what_would_take_tensors_out_of_the_pool_says_so(attempt):
    differ("Escapes", result=(result := outcome(attempt)))
    assert ("vrampool" in result) == POOLED
