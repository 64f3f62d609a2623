"""GPU memory from a pool that the processes of one machine share.

`vrampool run -- python train.py` needs nothing from here. From code, `vrampool.torch.enable()`
does the same. Importing this package neither imports PyTorch nor starts CUDA.
"""

from vrampool._client import Client, Stats, client
from vrampool._library import Error, OutOfMemoryError, Status
from vrampool._pause import pause, resume
from vrampool._segment import Segment
from vrampool._steps import step, turn

__all__ = [
    "Client",
    "Error",
    "OutOfMemoryError",
    "Segment",
    "Stats",
    "Status",
    "client",
    "pause",
    "resume",
    "step",
    "turn",
]
