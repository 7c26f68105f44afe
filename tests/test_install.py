import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_lower_bounds_are_the_versions_that_are_tested():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = {canonicalize_name(name): version for name, _, version in (line.partition("==") for line in lines)}
    for requirement in map(Requirement, PROJECT["dependencies"]):
        assert str(requirement.specifier) == f">={pinned[canonicalize_name(requirement.name)]}"
    assert PROJECT["requires-python"] == f">={(ROOT / '.python-version').read_text().strip()}"


@pytest.fixture
def make_venv(tmp_path):
    """Runs the script in a folder whose .venv is from another Python, with only these programs on the PATH."""
    (tmp_path / ".python-version").write_text("{}.{}\n".format(*sys.version_info))
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").write_text("#!/bin/sh\necho 3.11\n")
    (tmp_path / ".venv/bin/python").chmod(0o755)
    (tmp_path / ".venv/.installed").touch()
    (tmp_path / "bin").mkdir()

    def run(**programs):
        for name, path in {"cat": shutil.which("cat"), **programs}.items():
            (tmp_path / "bin" / name).symlink_to(path)
        command = [shutil.which("sh"), ROOT / "scripts/make_venv.sh"]
        return subprocess.run(command, cwd=tmp_path, env={"PATH": tmp_path / "bin"}, capture_output=True, text=True)

    return run


def test_a_venv_from_another_python_is_made_again(make_venv, tmp_path):
    assert make_venv(python3=Path(sys.executable).resolve()).returncode == 0
    assert not (tmp_path / ".venv/.installed").exists()
    assert "version = {}.{}.".format(*sys.version_info) in (tmp_path / ".venv/pyvenv.cfg").read_text()


def test_a_missing_python_gets_one_line_and_loses_nothing(make_venv, tmp_path):
    done = make_venv(python3=tmp_path / ".venv/bin/python")
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "needs Python" in done.stderr
    assert (tmp_path / ".venv/.installed").exists()
