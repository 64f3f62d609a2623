"""CuPy or RMM alone in a process, where nothing else can have prepared the way for it."""

import sys

from pools import MIB
from raw_driver import as_nccl_reads, copy_with_kernel_on, has_context

SIZE = 5 * MIB

if sys.argv[1] == "cupy":
    import cupy

    import vrampool.cupy

    # CuPy's own CUDA runtime cannot run on the simulation.
    cupy.cuda.runtime.getDevice = lambda: 0
    cupy.cuda.get_current_stream = lambda: cupy.cuda.Stream.null
    vrampool.cupy.enable()
    address = (block := cupy.cuda.alloc(SIZE)).ptr
else:
    import vrampool.rmm

    address = (resource := vrampool.rmm.memory_resource()).allocate(SIZE)

assert not has_context(1)
copy_with_kernel_on(1, 0, address, address + SIZE // 2, SIZE // 2)
assert as_nccl_reads("NCCL_GRAPH_REGISTER") == "0"
