"""Usage: titled_workers.py LIBAMDHIP64. After a pause, forks two workers that initialize ROCm, set their titles as vLLM's do, and copy from
train_step through a file that torch.compile could have generated. They end at the end of the standard input."""

import ctypes
import os
import select
import sys

DEVICE_TO_HOST = 2
PR_SET_NAME = 15


def set_title(title: bytes) -> None:
    """Overwrites the command line and sets the task name, which holds 15 bytes, as setproctitle does."""
    with open("/proc/self/stat") as stat_file:
        start, end = map(int, stat_file.read().rsplit(")", 1)[1].split()[45:47])
    ctypes.memmove(start, title.ljust(end - start, b"\0"), end - start)
    ctypes.CDLL(None).prctl(PR_SET_NAME, title)


def train_step(compiled_graph) -> None:
    assert compiled_graph() == 0


def run_worker(index: int) -> None:
    hip = ctypes.CDLL(sys.argv[1])
    hip.hipMemcpy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    device, host = ctypes.c_void_p(), ctypes.create_string_buffer(8)
    assert hip.hipMalloc(ctypes.byref(device), ctypes.c_size_t(8)) == 0
    set_title(f"VLLM::Worker_TP{index}_EP{index}".encode())
    namespace = {"copy": hip.hipMemcpy, "arguments": (host, device, 8, DEVICE_TO_HOST)}
    exec(compile("def call():\n    return copy(*arguments)\n", "/tmp/torchinductor_user/xq/cxq7k2m4.py", "exec"), namespace)
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        train_step(namespace["call"])


print("paused ready", flush=True)
sys.stdin.readline()
for worker_index in range(2):
    if os.fork() == 0:
        run_worker(worker_index)
        os._exit(0)
os.wait()
os.wait()
