"""Time and peak memory. A child's peak starts from its parent's, so callers import nothing heavy themselves."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self):
        return f"{self.seconds:7.2f} s {self.cpu_seconds:7.2f} CPU s {self.gigabytes:5.2f} GB"


def seconds(function, *arguments, **options):
    return cost(function, *arguments, **options).seconds


def cost(function, *arguments, **options):
    """Of one call. The memory is this process's peak so far."""
    start, cpu = time.perf_counter(), time.process_time()
    function(*arguments, **options)
    return Cost(
        time.perf_counter() - start, time.process_time() - cpu, _gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    )


def alone(job, *arguments):
    """What `job` returns in a process of its own, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        result = process.submit(job, *arguments).result()
        return result, _gigabytes(process.submit(resource.getrusage, resource.RUSAGE_SELF).result())


def command(*arguments, expect=0):
    """The `Cost` of a cmbnet command, start-up included."""
    return program("-m", "cmbnet", *arguments, expect=expect)


def program(*arguments, expect=0):
    """The same for any arguments of Python."""
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        taken, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode != expect:
            errors.seek(0)
            sys.exit(
                f"{errors.read()[-2000:]}python {' '.join(map(str, arguments))} ended with status {process.returncode}"
            )
    return Cost(taken, usage.ru_utime + usage.ru_stime, _gigabytes(usage))


def _gigabytes(usage):
    return usage.ru_maxrss * 1024 / 1e9  # Linux counts in KiB
