"""Wall time and peak memory. A child's peak starts from its parent's, so callers import nothing heavy themselves."""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def alone(job, *arguments):
    """What `job` returns in a process of its own, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        result = process.submit(job, *arguments).result()
        return result, _gigabytes(process.submit(resource.getrusage, resource.RUSAGE_SELF).result())


def command(*arguments, expect=0):
    """The seconds and peak GB of a cmbnet command, start-up included."""
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "cmbnet", *arguments], **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expect:
        sys.exit(f"cmbnet {' '.join(arguments)} ended with status {process.returncode}")
    return time.perf_counter() - start, _gigabytes(usage)


def _gigabytes(usage):
    return usage.ru_maxrss * 1024 / 1e9  # Linux counts in KiB
