"""Refusing keys that nothing reads. Hydra lets `+key=` and a user's config file add any.

The keys inside most groups are checked by the settings class that reads them. Those at the top are checked here.
"""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from cmbnet.cli.config import choices
from cmbnet.errors import CmbnetError
from cmbnet.settings import CONF


def check_keys(command: str, config: dict[str, Any], unresolved: str) -> dict[str, Any]:
    """The part of a config that the command reads. `unresolved` is the config as text, with its `${...}` left in."""
    options, groups = _declared(command)
    known = {*options, *groups}
    # An experiment's file serves both commands, and a key of the user's own may be there to be referred to.
    shared = set().union(*_declared("train")) if command == "simulate" else set()
    referred = set(re.findall(r"\$\{(\w+)", unresolved))
    for key, value in config.items():
        if key not in known | shared | referred:
            own_group = ", or start its file with `# @package _global_`" if isinstance(value, dict) else ""
            raise CmbnetError(f"there is no option {key}{_hint(key, known)}: see `cmbnet {command} --help`{own_group}")
        if key in groups and isinstance(value, str):
            raise CmbnetError(f"{key}: {value} chooses nothing: write `defaults: [override /{key}: {value}]`")
    if removed := [key for key in options if key not in config]:
        raise CmbnetError(f"{removed[0]} can't be removed: set it instead")
    if "scale" in config:
        _check_scale(config["scale"], config.get("model", {}))
    return {key: value for key, value in config.items() if key in known}


def _declared(name: str) -> tuple[list[str], list[str]]:
    """The plain options and the groups of a config file, with those of the files that it includes."""
    content = _load(name)
    options, groups = [key for key in content if key not in ("defaults", "hydra")], []
    for entry in content.get("defaults", ()):
        if isinstance(entry, dict):  # an experiment has no key of its own
            groups += [key.split()[-1] for key in entry if key != "experiment"]
        elif entry != "_self_":
            options += _declared(entry)[0]
    return options, groups


def _check_scale(scale: Any, model: dict[str, Any]) -> None:
    """A scale is only referred to by other options, so no settings class sees it."""
    template = _load("scale/quick")
    budget = next(iter(template["budgets"].values()))
    models = [*choices("model"), *filter(None, [model.get("name"), model.get("network", {}).get("kind")])]
    _check_like(scale, template | {"budgets": dict.fromkeys(models, budget)}, "scale")


def _check_like(given: Any, template: Any, where: str) -> None:
    if isinstance(given, Mapping) and isinstance(template, Mapping):
        for key, value in given.items():
            if key not in template:
                raise CmbnetError(f"there is no option {where}.{key}: choose from {', '.join(template)}")
            _check_like(value, template[key], f"{where}.{key}")


def _hint(key: str, known: Collection[str]) -> str:
    return "".join(f" (did you mean {near}?)" for near in difflib.get_close_matches(str(key), known, n=1))


def _load(name: str) -> dict[str, Any]:
    return dict(yaml.safe_load((CONF / f"{name}.yaml").read_bytes()))
