"""What this machine has, and refusing jobs that exceed it."""

import ctypes
import os
import platform
import shutil
from pathlib import Path

import psutil

from cmbnet.errors import CmbnetError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def threads() -> int:
    """The cores that this process may use. OMP_NUM_THREADS lowers it, as launchers expect."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("OMP_NUM_THREADS") or cores))


def describe_cpu() -> str:
    """The hardware label that goes beside a figure."""
    return f"{threads()} {platform.machine()} CPU cores"


def require_memory(n_bytes: float, job: str, *, fix: str = "lower the resolution") -> None:
    """Refuse a job that needs more memory than is free."""
    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise CmbnetError(f"{job} needs about {n_bytes / 1e9:.1f} GB of memory and {free / 1e9:.1f} GB is free: {fix}")


def require_disk(n_bytes: float, folder: Path, job: str) -> None:
    """Refuse a job that needs more disk than is free where `folder` is, or will be."""
    folder = folder.absolute()
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if n_bytes > free:
        raise CmbnetError(
            f"{job} needs {n_bytes / 1e9:.1f} GB under {folder} and {free / 1e9:.1f} GB is free: "
            "make room or choose another folder"
        )


def keep_freed_memory() -> None:
    """Make this process reuse the memory that it frees, and so stay at its peak size from now on.

    glibc hands each large block back to the kernel, which must map and zero it again for the next step's tensors.
    That can take as long as the step's arithmetic. Other C libraries have no such setting.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
