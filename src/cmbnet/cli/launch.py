"""Running a command through Hydra, once or as a sweep."""

import importlib
import itertools
import logging
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from cmbnet.cli import sweeps
from cmbnet.cli.arguments import Request, read_request
from cmbnet.cli.composing import compose, plain_config, short_errors
from cmbnet.cli.overrides import quote
from cmbnet.errors import CmbnetError
from cmbnet.settings import CONF

if TYPE_CHECKING:
    from cmbnet.training.settings import Run


def launch(command: str, arguments: Sequence[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, instead of printing a traceback
    with short_errors(command):
        request = read_request(command, arguments)
        fixed = sweeps.fixed_keys(request.overrides)
        for_hydra = ["hydra/job_logging=none", "hydra/hydra_logging=none", f"hydra.job.name={command}"]
        # Composing ahead takes time, and a plain command has nothing to gain from it.
        if request.showing:
            request = replace(request, overrides=next(sweeps.jobs(request.overrides)), sweep=False)
        if request.sweep or any(key.startswith("hydra") for key in fixed):
            for_hydra += _prepare(request, fixed)

        def job(composed: DictConfig) -> None:
            _run_job(command, composed, fixed)

        own_argv, sys.argv = sys.argv, [f"cmbnet {command}", *for_hydra, *request.overrides, *request.showing]
        try:
            hydra.main(config_path=str(CONF), config_name=request.config_name)(job)()
        finally:
            sys.argv = own_argv


def compose_config(command: str, arguments: Sequence[str], *, config_dir: Path | str | None = None) -> dict[str, Any]:
    """The options that a command would run with, given these arguments."""
    with short_errors(command):
        request = read_request(command, [*arguments, *([] if config_dir is None else [f"--config-dir={config_dir}"])])
        if request.sweep or request.showing:
            raise CmbnetError("-m and --cfg are for the command line: in Python, compose each run by itself")
        return plain_config(command, compose(request, request.overrides))


def compose_run(overrides: Sequence[str], *, config_dir: Path | str | None = None) -> Run:
    """The settings that `cmbnet train` would run with these overrides, for `cmbnet.train`.

    `config_dir` is a folder of the user's own configs, as with `--config-dir`.
    """
    from cmbnet.cli.train import build_run

    return build_run(compose_config("train", overrides, config_dir=config_dir))


def new_folder(*about: str) -> Path:
    """A folder under outputs/ that doesn't exist yet, named after the time and what it is `about`."""
    name = "-".join([f"{datetime.now():%Y-%m-%d_%H%M%S}", *(re.sub(r"\W+", "_", str(part)) for part in about)])
    folders = (Path("outputs", name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _prepare(request: Request, fixed: set[str]) -> list[str]:
    """Check every job, as a mistake in the last mustn't wait for the others. Returns a sweep's own overrides."""
    first = compose(request, next(sweeps.jobs(request.overrides)))
    in_files = [f"{key}={values}" for key, values in (first.hydra.sweeper.get("params") or {}).items()]
    if request.showing:
        return []
    if not request.sweep and first.hydra.mode != RunMode.MULTIRUN:
        if in_files or first.hydra.runtime.choices["hydra/launcher"] != "basic":
            raise CmbnetError("a launcher and hydra.sweeper.params act only in a sweep: add -m")
        return []
    given = {override.partition("=")[0] for override in request.overrides}
    overrides = [each for each in in_files if each.partition("=")[0] not in given] + request.overrides
    names = set()
    for number, job in enumerate(sweeps.jobs(overrides)):
        config = plain_config(request.command, compose(request, job))
        if request.command == "train":
            from cmbnet.cli.train import build_run

            build_run(config)
        if (name := sweeps.folder_name(sweeps.swept_values(job, fixed), number)) in names:
            raise CmbnetError(f"two jobs of the sweep would share the folder {name}: drop or rename one of the values")
        names.add(name)
    folder = Path(str(config["out"] or new_folder(request.command, "sweep"))).expanduser()
    sweeps.check_folder(folder, request.command)
    return [f"hydra.sweep.dir={quote(str(folder))}", "hydra.mode=MULTIRUN"]


def _run_job(command: str, composed: DictConfig, fixed: set[str]) -> None:
    _log_to_terminal()
    hydra_config = HydraConfig.get()
    in_sweep = hydra_config.mode == RunMode.MULTIRUN
    try:
        with short_errors(command):
            config = plain_config(command, composed)
        out = config.pop("out")
        if in_sweep:
            swept = sweeps.swept_values(hydra_config.overrides.task, fixed)
            out = Path(hydra_config.sweep.dir, sweeps.folder_name(swept, hydra_config.job.num))
            if "labels" in config:
                config["labels"] |= swept
            print(f"\n[{hydra_config.job.num + 1}]", *(f"{key}={value}" for key, value in swept.items()), flush=True)
        elif out is None:
            about = (config["labels"]["experiment"], config["model"]["name"]) if command == "train" else ()
            out = new_folder(command, *about)
        importlib.import_module(f"cmbnet.cli.{command}").run(config, Path(str(out)).expanduser())
    except (CmbnetError, OSError) as error:
        if in_sweep:
            raise  # the other jobs go on, and Hydra then says which one failed
        sys.exit(f"error: {error}")


def _log_to_terminal() -> None:
    logger = logging.getLogger("cmbnet")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
