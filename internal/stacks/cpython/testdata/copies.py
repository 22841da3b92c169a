"""Usage: copies.py LIBAMDHIP64 [ROUNDS]. Copies through HIP from known lines.

Prints a JSON object for each call path: its Python frames from the innermost, its calls and its bytes.
"""

import collections
import ctypes
import json
import sys
import threading
import traceback
from collections.abc import Iterator

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
SIZE = 1 << 20
LOOP_COUNT = 30  # their C frames fill several windows of the native walk

hip = ctypes.CDLL(sys.argv[1])
hip.hipMemcpy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
hip.hipMemcpyAsync.argtypes = [*hip.hipMemcpy.argtypes, ctypes.c_void_p]
host, device = ctypes.c_void_p(), ctypes.c_void_p()
sizes: dict[tuple[tuple[str, str, int], ...], list[int]] = collections.defaultdict(list)


def check_status(status: int) -> None:
    if status:
        raise RuntimeError(f"HIP returned error {status}")


def record_copy(status: int, size: int) -> None:
    """Counts a copy that was made on the line of this call."""
    check_status(status)
    path = tuple(
        (getattr(f.f_code, "co_qualname", f.f_code.co_name), f.f_code.co_filename, line)
        for f, line in traceback.walk_stack(sys._getframe(1))
    )
    sizes[path].append(size)


def load_weights() -> None:
    record_copy(hip.hipMemcpy(device, host, SIZE, HOST_TO_DEVICE), SIZE)
    record_copy(hip.hipMemcpy(device, host, 4096, HOST_TO_DEVICE), 4096)


def sample_token() -> None:
    record_copy(hip.hipMemcpyAsync(host, device, 8, DEVICE_TO_HOST, None), 8)


def batches() -> Iterator[None]:
    for _ in range(3):
        yield record_copy(hip.hipMemcpy(device, host, 1000, HOST_TO_DEVICE), 1000)


def layer(depth: int) -> None:
    if depth:
        layer(depth - 1)
    else:
        record_copy(hip.hipMemcpyAsync(device, host, 512, HOST_TO_DEVICE, None), 512)


def call_through_c(depth: int, marked_depth: int) -> None:
    """Starts an interpreter loop for each frame. marked_depth changes one frame's line, and not the native stack."""
    if not depth:
        record_copy(hip.hipMemcpyAsync(device, host, 64, HOST_TO_DEVICE, None), 64)
    elif depth == marked_depth:
        list(map(call_through_c, [depth - 1], [marked_depth]))
    else:
        list(map(call_through_c, [depth - 1], [marked_depth]))


def checkpoint() -> None:
    record_copy(hip.hipMemcpy(host, device, 65536, DEVICE_TO_HOST), 65536)


def main() -> None:
    check_status(hip.hipHostMalloc(ctypes.byref(host), ctypes.c_size_t(SIZE), 0))
    check_status(hip.hipMalloc(ctypes.byref(device), ctypes.c_size_t(SIZE)))
    load_weights()
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 7):
        list(batches())
        layer(40)
        for marked_depth in range(1, LOOP_COUNT, 3):
            call_through_c(LOOP_COUNT, marked_depth)
        sample_token()
        sample_token()
    writer = threading.Thread(target=checkpoint)
    writer.start()
    writer.join()
    check_status(hip.hipDeviceSynchronize())
    for path, copies in sizes.items():
        frames = [{"function": function, "file": file, "line": line} for function, file, line in path]
        print(json.dumps({"frames": frames, "calls": len(copies), "bytes": sum(copies)}))


main()
