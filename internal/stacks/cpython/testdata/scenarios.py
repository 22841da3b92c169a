"""Usage: scenarios.py LIBRARY SCENARIO. Calls native.c from many kinds of stack, and prints Python's traceback of each."""

import asyncio
import ctypes
import functools
import gc
import itertools
import json
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

native = ctypes.CDLL(sys.argv[1])
ids = itertools.count(1)
output_lock = threading.Lock()
is_free_threaded = not getattr(sys, "_is_gil_enabled", lambda: True)()


def record_stack(scenario: str) -> int:
    stack_id, native_frames = next(ids), ctypes.create_string_buffer(1 << 19)
    _, stack = native.record_stack(stack_id, native_frames), list(traceback.walk_stack(sys._getframe()))
    frames = [
        {"Function": getattr(f.f_code, "co_qualname", f.f_code.co_name), "File": f.f_code.co_filename, "Line": line}
        for f, line in stack
    ]
    del stack  # it holds this frame, and so would keep every code object alive
    expected = {"ID": stack_id, "Scenario": scenario, "Python": frames, "Native": native_frames.value.decode()}
    with output_lock:
        print(json.dumps(expected))
    return 0


def execute_source(source: str, file: str) -> dict[str, Any]:
    namespace: dict[str, Any] = {"record_stack": record_stack, "native": native}
    exec(compile(source, file, "exec"), namespace)
    return namespace


def run_threads(thread_count: int, target: Callable[[int], None]) -> None:
    threads = [threading.Thread(target=target, args=(index,)) for index in range(thread_count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def recurse(depth: int, scenario: str) -> None:
    if depth:
        recurse(depth - 1, scenario)
    else:
        record_stack(scenario)


def recurse_through_c(depth: int) -> int:
    return sum(map(recurse_through_c, [depth - 1])) if depth else record_stack("many loops")


def generate_stacks() -> Iterator[int]:
    yield record_stack("generator")
    yield record_stack("resumed generator")


def delegate_generator() -> Iterator[int]:
    yield from generate_stacks()


async def run_inner_coroutine() -> None:
    await asyncio.sleep(0)
    record_stack("coroutine")


async def run_outer_coroutine() -> None:
    await asyncio.gather(run_inner_coroutine(), run_inner_coroutine())
    await run_inner_coroutine()


class Instrumented:
    def __init__(self) -> None:
        record_stack("constructor")  # once specialized, 3.13 puts a hidden frame beneath this one

    @property
    def value(self) -> int:
        return record_stack("property")


class StrSubclass(str):
    pass


def run_callback() -> int:
    return record_stack("callback")


def invoke_callback() -> None:
    native.call_back(ctypes.CFUNCTYPE(ctypes.c_int)(run_callback))


def run_stacks() -> None:
    record_stack("plain")
    record_stack("plain")
    list(delegate_generator())
    asyncio.run(run_outer_coroutine())
    for _ in range(20):
        Instrumented().value

    class Body:
        record_stack("class body")

    sorted([1, 2], key=lambda _: record_stack("sorted"))
    [record_stack("comprehension") for _ in range(2)]
    try:
        raise ValueError
    except ValueError:
        record_stack("handler")
    invoke_callback()
    call: Callable[[str], int] = record_stack
    for _ in range(8):  # each wrapper moves the outer loops further up the C stack
        call("one line, several native stacks")
        call = functools.lru_cache(maxsize=0)(call)
    recurse_through_c(40)
    recurse(40, "deep")
    recurse(600, "too deep")
    for name in ("größe", "复制", "𠀀x", "long" * 200):
        execute_source(f"def {name}(): record_stack('names')\n{name}()", f"/{name}.py")
    execute_source("record_stack('subclass')", StrSubclass("süb.py"))
    execute_source("x = 1\n" * 2000 + "\n" * 900 + "record_stack(\n" + "\n" * 300 + "'long table')", "long.py")
    run_threads(8, lambda depth: recurse(depth, "thread"))


def run_reuse() -> None:
    """Runs code objects that differ in one field only, and reuse the addresses of earlier code objects and fields."""
    templates = [execute_source("def f():" + "\n" * gap + " record_stack('reuse')", "template.py")["f"].__code__ for gap in range(3, 28)]
    name = "co_qualname" if sys.version_info >= (3, 11) else "co_name"
    for field in ("co_filename", name, "co_linetable"):
        addresses = set()
        for number, template in enumerate(templates):
            # Few other objects have this size, so the allocator reuses the same block.
            text = template.co_linetable.ljust(270, b"\0") if field == "co_linetable" else f"{number:/>270}"
            code = templates[0].replace(**{field: text})
            # A free-threaded build makes the names of code objects immortal.
            addresses.add(id(code) if is_free_threaded else (id(code), id(text)))
            exec(code)
            del code, text
            gc.collect()
        assert len(addresses) < len(templates), f"no address was reused with a new {field}"


def run_parallel() -> None:
    """Runs and frees code objects in more threads than co_tlbc first has entries, and frees their bytecode copies."""
    assert is_free_threaded, "the GIL is enabled"
    thread_count, round_count = 20, 6
    barrier = threading.Barrier(thread_count)
    addresses: list[int] = []

    def run_worker(index: int) -> None:
        barrier.wait()
        generators[index] = generate_stacks()
        next(generators[index])
        barrier.wait()
        next(generators[(index + 1) % thread_count])  # its frame points into another thread's copy
        for number in range(round_count):
            name = f"f_{index}_{number}"
            function = execute_source(f"def {name}():" + "\n" * (1 + number) + " record_stack('parallel')", f"{name}.py").pop(name)
            addresses.append(id(function.__code__))
            function()
            del function
            if index % round_count == number:
                gc.collect()

    generators: dict[int, Iterator[int]] = {}
    for _ in range(2):
        run_threads(thread_count, run_worker)
        generators.clear()
        sys._clear_internal_caches()
    assert len(set(addresses)) < len(addresses), "no code object's address was reused"


def run_spin(_thread_index: int = 0) -> None:
    namespace = execute_source(
        "def leaf(n): return n + 1\n"
        "def produce(): yield from map(leaf, range(9))\n"
        "def middle():\n total = sum(produce())\n return total + leaf(0)\n",
        "spin.py",
    )
    while time.process_time() < 1.2:
        namespace["middle"]()


def run_spin_parallel() -> None:
    assert is_free_threaded, "the GIL is enabled"
    run_threads(3, run_spin)


def run_repeat() -> None:
    """Calls the probed function from beneath 40 different functions, spread over 10 files."""
    function: Callable[[], None] = execute_source("def f():\n for _ in range(2000): native.probed(0)", "/app/copy.py")["f"]
    padding = " if not callee: callee.attribute(callee, 1, key=2)\n" * 8
    for depth in range(37):
        namespace = execute_source(f"def forward_{depth}():\n{padding} callee()", sys.intern(f"/app/models/layer{depth // 4}.py"))
        namespace["callee"], function = function, namespace[f"forward_{depth}"]
    function()


print(flush=True)  # the interpreter is loaded
sys.stdin.read()
globals()[f"run_{sys.argv[2]}"]()
