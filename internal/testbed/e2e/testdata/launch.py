"""launch.py HIP_LIBRARY MODULE launches a kernel of MODULE from two functions, through a built-in function."""
import ctypes
import sys

hip = ctypes.CDLL(sys.argv[1])
module, kernel, zero = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
arguments = (ctypes.c_void_p * 3)(*[ctypes.addressof(zero)] * 3)
assert hip.hipModuleLoad(ctypes.byref(module), sys.argv[2].encode()) == 0
assert hip.hipModuleGetFunction(ctypes.byref(kernel), module, b"module_a_matmul") == 0


def launch_kernel(_):
    assert hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, None, arguments, None) == 0


def run_forward():
    list(map(launch_kernel, range(3)))


def run_backward():
    list(map(launch_kernel, range(2)))


launch_kernel(None)
print("paused ready", flush=True)
sys.stdin.readline()
run_forward()
run_backward()
sys.stdin.readline()
assert hip.hipDeviceSynchronize() == 0
