"""Usage: train_step.py LIBAMDHIP64. After a pause, makes 50 copies from train_step in a thread, and then computes."""

import ctypes
import sys
import threading
import time

DEVICE_TO_HOST = 2

hip = ctypes.CDLL(sys.argv[1])
hip.hipMemcpy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
device, host = ctypes.c_void_p(), ctypes.create_string_buffer(8192)


def train_step() -> None:
    assert hip.hipMemcpy(host, device, 11, DEVICE_TO_HOST) == 0


def compute() -> None:
    deadline = time.thread_time() + 0.2
    while time.thread_time() < deadline:
        sum(range(1000))


def train() -> None:
    for _ in range(50):
        train_step()
    compute()


assert hip.hipMalloc(ctypes.byref(device), ctypes.c_size_t(8192)) == 0
train_step()
print("paused ready", flush=True)
sys.stdin.readline()
threading.Thread(target=train).start()
