"""generator.py DEPTH LIBAMDHIP64: times hipMemcpyAsync from DEPTH Python frames deep, with the protocol of generator.c."""

import ctypes
import sys
import time
import types
from typing import Any

HOST_TO_DEVICE = 1
MAX_BYTES = 4096

hip = ctypes.CDLL(sys.argv[2])
stream, device, pinned = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()


def check_status(status: int) -> None:
    if status:
        raise RuntimeError(f"HIP returned {status}")


def run_burst(calls: int, size: ctypes.c_size_t, work: int) -> int:
    elapsed = 0
    for _ in range(calls):
        sum(range(work // 16))  # about as long as in C
        start = time.monotonic_ns()
        check_status(hip.hipMemcpyAsync(device, pinned, size, HOST_TO_DEVICE, stream))
        elapsed += time.monotonic_ns() - start
    check_status(hip.hipStreamSynchronize(stream))
    return elapsed


def descend(layer: Any) -> None:
    """Recurse. As in a PyTorch model, every other call goes through C, and so starts an interpreter loop."""
    if layer.frames == 1:
        serve_commands()
    elif layer.frames % 2:
        layer.inner()
    else:
        layer.inner.__call__()


def make_layer(frames: int) -> Any:
    code_copy = types.FunctionType(descend.__code__.replace(), globals())
    inner = make_layer(frames - 1) if frames > 1 else None
    return type("Layer", (), {"__call__": code_copy, "frames": frames, "inner": inner})()


def serve_commands() -> None:
    for command in sys.stdin:
        function, *numbers = command.split()
        if function == "hipEventQuery":  # not timed: it only stops bpftrace
            hip.hipEventQuery(None)
            print(0, flush=True)
            continue
        bursts, calls, size, work = map(int, numbers)
        print(sum([run_burst(calls, ctypes.c_size_t(size), work) for _ in range(bursts)][1:]), flush=True)


check_status(hip.hipMalloc(ctypes.byref(device), ctypes.c_size_t(MAX_BYTES)))
check_status(hip.hipHostMalloc(ctypes.byref(pinned), ctypes.c_size_t(MAX_BYTES), 0))
check_status(hip.hipStreamCreate(ctypes.byref(stream)))
make_layer(int(sys.argv[1]))()
