"""Streams and captures that other libraries make behind PyTorch's back."""

import pytest
import torch
from helpers import POOLED, on_the_ledger, reclaim, some_bytes
from raw_driver import capture, stream_that_is_destroyed

either_kind = pytest.mark.parametrize("blocking", [True, False])


@either_kind
def test_an_external_stream_may_go_before_its_tensors(blocking):
    data = some_bytes()
    torch.cuda.init()
    with stream_that_is_destroyed(blocking) as handle:
        with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
            copy = data.cuda().clone()
        raw = torch.cuda.caching_allocator_alloc(data.nbytes, stream=handle)
    del copy
    torch.cuda.caching_allocator_delete(raw)
    reclaim()
    if not (POOLED and blocking):
        torch.cuda.empty_cache()
    assert on_the_ledger() == 0


@either_kind
def test_a_reclaim_leaves_another_librarys_capture_whole(blocking):
    source = some_bytes().cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        source.clone()
    graph.replay()
    del graph, source
    with stream_that_is_destroyed(blocking) as handle, capture(handle):
        reclaim()
    reclaim()
    assert not POOLED or on_the_ledger() == 0
