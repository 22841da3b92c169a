"""Usage: wall_mpi.py LIBAMDHIP64, under Open MPI's mpirun. Rank 1 sleeps, and the others wait for it in a barrier."""

import ctypes
import os
import signal
import sys
import time

PR_SET_PDEATHSIG = 1


def load_batch() -> None:
    time.sleep(1000)


def wait_for_ranks() -> None:
    mpi.MPI_Barrier(ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world")))


ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
ctypes.CDLL(sys.argv[1])
mpi = ctypes.CDLL("libmpi.so.40", mode=ctypes.RTLD_GLOBAL)
assert mpi.MPI_Init(None, None) == 0
if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
    print("paused ready", flush=True)
    load_batch()
wait_for_ranks()
