import os
import subprocess
import sys

import pytest

from cmbnet import resources
from cmbnet.errors import CmbnetError

MB = 10**6


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Put this process in a made-up cgroup."""

    def enter(line, files):
        for name, text in {"own": line, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_cpu_quota", resources._cpu_quota.__wrapped__)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return enter


VERSION_2 = {
    "job/step/memory.max": "max",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": 100 * MB,
    "job/memory.current": 90 * MB,
    "job/memory.stat": f"anon {60 * MB}\nactive_file {10 * MB}\ninactive_file {20 * MB}",
    "job/cpu.max": "50000 100000",
}
VERSION_1 = {  # as in a container, whose own group is mounted as the root
    "memory/memory.limit_in_bytes": 100 * MB,
    "memory/memory.usage_in_bytes": 90 * MB,
    "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {30 * MB}",
    "cpu,cpuacct/cpu.cfs_quota_us": 100000,
    "cpu,cpuacct/cpu.cfs_period_us": 100000,
}


@pytest.mark.parametrize(
    ("line", "files"), [("0::/job/step", VERSION_2), ("5:memory:/docker/a\n3:cpu,cpuacct:/docker/a", VERSION_1)]
)
def test_a_cgroups_limits_apply_less_its_page_cache(cgroup, line, files):
    cgroup(line, files)
    resources.require_memory(39 * MB, "a job")
    with pytest.raises(CmbnetError, match=r"0\.041 GB of memory and 0\.040 GB is left of this job's or container's"):
        resources.require_memory(41 * MB, "a job")
    assert resources.threads() == 1


def test_what_is_allowed_under_ulimit_can_be_had_and_no_more():
    script = """
import mmap, resource
from cmbnet.resources import free_memory
resource.setrlimit(resource.RLIMIT_AS, (400 * 10**6, resource.getrlimit(resource.RLIMIT_AS)[1]))
free, cause = free_memory()
mmap.mmap(-1, free - 5 * 10**6).close()
print(cause)
mmap.mmap(-1, free + 5 * 10**6)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ulimit -v" in done.stdout and "Cannot allocate memory" in done.stderr


@pytest.mark.parametrize(("setting", "tidied"), [("1,1", "1"), (" 1 ", "1"), ("", None), ("0", None), ("many", None)])
def test_any_thread_setting_runs(cgroup, monkeypatch, setting, tidied):
    cores = resources.threads()
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert resources.threads() == (1 if tidied else cores)
    assert os.environ.get("OMP_NUM_THREADS") == tidied
