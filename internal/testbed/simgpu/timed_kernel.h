/* The convention by which a workload gives a kernel its duration. */
#pragma once

/* A kernel whose first argument has this value is a timed kernel. Its second argument is its duration in
 * nanoseconds. Its third is NULL, or the address of a 32-bit flag: the kernel does not end while that is 0.
 */
#define TIMED_KERNEL_MAGIC 0x4c4e524b454d4954ull
