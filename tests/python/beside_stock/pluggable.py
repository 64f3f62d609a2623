"""A script, since its allocator takes the place of the one that the other checks have."""

import pytest
import torch
from helpers import held, mebibytes, some_bytes
from raw_driver import as_nccl_reads, copy_with_kernel_on, has_context, stream_that_is_destroyed

import vrampool.torch

torch.cuda.change_current_allocator(vrampool.torch.pluggable_allocator())

data = some_bytes()
tensor = data.cuda()
assert vrampool.client().stats().live_bytes == data.nbytes
assert torch.equal(tensor.clone().cpu(), data)
assert as_nccl_reads("NCCL_GRAPH_REGISTER") == "0"

assert not has_context(1)
copy = torch.empty_like(tensor)
torch.cuda.synchronize()
copy_with_kernel_on(1, 0, copy.data_ptr(), tensor.data_ptr(), tensor.nbytes)
assert torch.equal(copy.to(1).to(0).cpu(), data)
del copy

side = torch.cuda.Stream()
with held(side):
    address = tensor.data_ptr()
    tensor.record_stream(side)
    del tensor
    assert data.cuda().data_ptr() != address
assert vrampool.client().stats().live_bytes == 0

with stream_that_is_destroyed(blocking=False) as handle:
    external = torch.cuda.ExternalStream(handle)
    with torch.cuda.stream(external):
        tensor = data.cuda()
del tensor
vrampool.client().trim()
assert vrampool.client().stats().held_bytes == 0

with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. "):
    mebibytes(2000)
with pytest.raises(RuntimeError, match="does not support CUDA graphs"), torch.cuda.stream(side):
    torch.cuda.CUDAGraph().capture_begin()
