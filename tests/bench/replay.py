"""Usage: replay.py LIBRARY c-api|adapter|torch [TRACE]. With no trace, it takes loads."""

import ctypes
import os
import sys
import threading

library, way, *trace = sys.argv[1:]
# A trainer has threads, and libc leaves out its atomic operations until there has been one.
threading.Thread().start()
if way == "adapter":
    import vrampool.torch

    vrampool.torch.enable()
replayer, through_torch = ctypes.CDLL(library), way != "c-api"
if trace:
    sys.exit(replayer.replay(os.fsencode(trace[0]), through_torch))
sys.exit(replayer.loads(through_torch))
