"""Stands for a trainer: it holds a block until a file appears in /tmp/orders, or TERM comes."""

import os
import signal
import sys
import time
from pathlib import Path

import vrampool

client = vrampool.client()
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append("TERM"))
signal.signal(signal.SIGUSR1, lambda *_: signals.append("USR1"))
client.malloc(int(os.environ.get("MIB", "100")) << 20)
print(f"pid {os.getpid()} of uid {os.getuid()} is in job {client.job_name}", flush=True)
while "TERM" not in signals and not Path("/tmp/orders/end").exists():
    time.sleep(0.2)
print(f"signals: {signals}", flush=True)
sys.exit(3 if "TERM" in signals else 0)
