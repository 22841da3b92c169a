"""Usage: wall.py LIBAMDHIP64. The main thread waits for a loader thread that sleeps, beside a thread that computes."""

import ctypes
import os
import sys
import threading
import time


def load_batch() -> None:
    time.sleep(1000)


def compute() -> None:
    while True:
        sum(range(1000))


def exit_at_end_of_input() -> None:
    sys.stdin.read()
    os._exit(0)


def train() -> None:
    loader = threading.Thread(target=load_batch)
    loader.start()
    print("paused ready", flush=True)
    loader.join()


ctypes.CDLL(sys.argv[1])
threading.Thread(target=exit_at_end_of_input).start()
threading.Thread(target=compute).start()
train()
