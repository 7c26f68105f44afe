"""Keeping the kernel's page faults out of training steps on a CPU."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Make this process reuse the memory that it frees, and so stay at its peak size from now on.

    glibc hands each large block back to the kernel, which must map and zero it again for the next step's tensors.
    That can take as long as the step's arithmetic. Other C libraries have no such setting.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
