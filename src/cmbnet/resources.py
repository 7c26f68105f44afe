"""What this process may use of the machine, and refusing jobs that exceed it."""

import ctypes
import functools
import math
import os
import platform
import resource
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from cmbnet.errors import CmbnetError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_NO_LIMIT = 2**62  # version 1 writes a larger number where there is none
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files of a cgroup's limit and use, and the prefix of its page cache in memory.stat: version 2, then version 1.
_CGROUP_MEMORY = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def threads() -> int:
    """The cores that this process may use. A container's quota lowers it, and so does OMP_NUM_THREADS."""
    cores = os.process_cpu_count() or 1
    return min(cores, _cpu_quota() or cores, tidy_thread_setting() or cores)


def tidy_thread_setting() -> int | None:
    """OMP_NUM_THREADS as a number, or None. It is rewritten as such, since some libraries stop at anything else.

    OpenMP allows a list, whose first number is for the outermost level. Junk counts as no setting, as it does there.
    """
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if first.isdecimal() and int(first) > 0:
        if os.environ["OMP_NUM_THREADS"] != str(int(first)):  # other threads may be reading the environment
            os.environ["OMP_NUM_THREADS"] = str(int(first))
        return int(first)
    os.environ.pop("OMP_NUM_THREADS", None)
    return None


def describe_cpu() -> str:
    """The hardware label that goes beside a figure."""
    return f"{threads()} {platform.machine()} CPU cores"


def free_memory() -> tuple[int, str]:
    """The bytes that this process can still take, and the words for what sets that limit."""
    limits = [(psutil.virtual_memory().available, "is free")]
    limits += [(free, "is left of this job's or container's limit") for free in _cgroup_free_memory()]
    used = psutil.Process().memory_info()
    for kind, size, flag in (
        (resource.RLIMIT_AS, used.vms, "v"),
        (resource.RLIMIT_DATA, getattr(used, "data", 0), "d"),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append((limit - size, f"is left under `ulimit -{flag}`"))
    free, cause = min(limits)
    return max(free, 0), cause


def require_memory(n_bytes: float, job: str, *, fix: str = "lower the resolution") -> None:
    """Refuse a job that needs more memory than this process can take."""
    if n_bytes <= free_memory()[0]:
        return
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # what this process has freed but kept would count against the job
    free, cause = free_memory()
    if n_bytes > free:
        raise CmbnetError(f"{job} needs about {_size(n_bytes)} of memory and {_size(free)} {cause}: {fix}")


def require_disk(n_bytes: float, folder: Path, job: str, *, files: int = 0) -> None:
    """Refuse a job that needs more bytes or more files than the disk has room for where `folder` is, or will be."""
    folder = folder.absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    fix = "make room or choose another folder"
    if n_bytes > (free := shutil.disk_usage(existing).free):
        raise CmbnetError(f"{job} needs {_size(n_bytes)} under {folder} and {_size(free)} is free: {fix}")
    disk = os.statvfs(existing)
    if disk.f_files and files > disk.f_favail:  # a file system with no such limit reports 0 in all
        raise CmbnetError(f"{job} needs {files:,} files under {folder} and the disk can take {disk.f_favail:,}: {fix}")


def keep_freed_memory() -> None:
    """Make this process reuse the memory that it frees, and so stay at its peak size from now on.

    glibc hands each large block back to the kernel, which must map and zero it again for the next step's tensors.
    That can take as long as the step's arithmetic. Other C libraries have no such setting.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def wait_briefly() -> None:
    """Make torch's threads soon sleep while they wait for each other. It must come before torch is imported.

    By default they spin for milliseconds, on the core that the awaited thread needs if another program has the other.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:.{1 if n_bytes >= 1e9 else 3}f} GB"


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits all apply. Some may not exist."""
    with suppress(OSError):  # not Linux
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 names none
                group = Path(name.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / each for each in (group, *group.parents))


def _cgroup_free_memory() -> Iterator[int]:
    for group in _cgroups("memory"):
        for limit, usage, prefix in _CGROUP_MEMORY:
            with suppress(OSError, ValueError):  # the other version's files, or a limit of "max"
                if (most := int((group / limit).read_text())) > _NO_LIMIT:
                    continue
                free = most - int((group / usage).read_text())
                # Files that were read count as used, but give way when memory is needed.
                stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                yield free + sum(int(stat.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))


@functools.cache
def _cpu_quota() -> int | None:
    """The cores' worth of time that cgroups allow, if they limit it."""
    quotas = []
    for group in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the other version's files, or a quota of "max"
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return min(quotas, default=None)
