"""The config groups that ship with cmbnet."""

from typing import Any

import yaml

from cmbnet.errors import CmbnetError
from cmbnet.settings import CONF


def choices(name: str) -> list[str]:
    """The choices of a config group."""
    return sorted(path.stem for path in (CONF / name).glob("*.yaml"))


def group(name: str, choice: str) -> dict[str, Any]:
    """One choice of a config group, as plain data."""
    if choice not in choices(name):
        raise CmbnetError(f"there is no {name}/{choice}: choose from {', '.join(choices(name))}")
    return dict(yaml.safe_load((CONF / name / f"{choice}.yaml").read_bytes()))
