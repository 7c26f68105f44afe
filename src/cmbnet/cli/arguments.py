"""A command line, sorted into overrides and flags."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cmbnet.cli.overrides import quote, quote_override
from cmbnet.errors import CmbnetError

# These parts take the arguments of a user's class, which no config file can list. Their settings refuse wrong keys.
_OPEN = ("model.network.", "model.loss.", "model.optimizer.", "model.scheduler.", "logger.", "callbacks.")
_SHOWING = {"cfg": "-c", "package": "-p", "info": "-i"}  # Hydra's flags that print a configuration and run nothing


@dataclass(frozen=True)
class Request:
    """What a user asked for, in Hydra's terms."""

    command: str
    config_name: str
    overrides: list[str]
    sweep: bool
    showing: list[str]
    """The flags, such as `--cfg job`, that print the configuration instead of running it."""


def read_request(command: str, arguments: Sequence[str]) -> Request:
    parser = argparse.ArgumentParser("cmbnet", add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", action="append", default=[])
    parser.add_argument("--config-name", "-cn", default=command)
    parser.add_argument("--resolve", action="store_true")
    for name, short in _SHOWING.items():
        parser.add_argument(f"--{name}", short, nargs="?", const="job" if name == "cfg" else "all")
    try:
        given = parser.parse_intermixed_args(arguments)
    except argparse.ArgumentError as error:
        raise CmbnetError(f"{error}: options are written key=value, see `cmbnet {command} --help`") from None
    if stray := [word for word in given.overrides if "=" not in word and not word.startswith("~")]:
        raise CmbnetError(
            f"{stray[0]} is not key=value: put an option in quotes if it has a space, * or brackets, "
            "as in 'maps=[a b.fits,c.fits]'"
        )
    if given.resolve and not given.cfg:
        raise CmbnetError("--resolve goes with --cfg job")
    overrides = [quote_override(override, sweep=given.multirun) for override in given.overrides]
    if command == "train":
        overrides = [f"++{override}" if override.startswith(_OPEN) else override for override in overrides]
        if "init=builtin" in given.overrides and not any(word.startswith("model=") for word in overrides):
            overrides.insert(0, "model=any_instrument")
    showing = [f"--{name}={value}" for name in _SHOWING if (value := getattr(given, name))]
    return Request(
        command,
        given.config_name,
        [*_search_path(given.config_dir), *overrides],
        given.multirun,
        showing + ["--resolve"] * given.resolve,
    )


def _search_path(folders: list[str]) -> list[str]:
    """Unlike the flag, this override also reaches the compose API and the jobs of a sweep."""
    paths = [Path(folder).expanduser().absolute() for folder in folders]
    if missing := [path for path in paths if not path.is_dir()]:
        raise CmbnetError(
            f"--config-dir {missing[0]} is not a folder: give the one that holds experiment/ and the like"
        )
    return [f"hydra.searchpath=[{','.join(quote(f'file://{path}') for path in paths)}]"] if paths else []
