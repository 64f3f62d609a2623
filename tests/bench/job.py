"""Usage: job.py LIBRARY c-api|torch TRACE CORES GPU_US HOST_US STEPS. jobs.py runs it."""

import ctypes
import os
import sys

library, way, trace, cores, *numbers = sys.argv[1:]
job = ctypes.CDLL(library).job
sys.exit(job(os.fsencode(trace), way == "torch", os.fsencode(cores), *map(int, numbers)))
