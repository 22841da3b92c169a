"""Usage: forked_worker.py LIBAMDHIP64. Loads HIP, pauses, and forks a worker that computes."""

import ctypes
import os
import sys
import time


def compute_in_worker() -> None:
    while time.process_time() < 0.3:
        sum(range(1000))


assert ctypes.CDLL(sys.argv[1]).hipInit(0) == 0
print("paused ready", flush=True)
sys.stdin.readline()
if os.fork() == 0:
    compute_in_worker()
    os._exit(0)
assert os.wait()[1] == 0
