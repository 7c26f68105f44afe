"""Running a command through Hydra, once or as a sweep."""

import importlib
import itertools
import logging
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cmbnet.cli.overrides import quote, quote_override
from cmbnet.errors import CmbnetError
from cmbnet.settings import CONF

if TYPE_CHECKING:
    from cmbnet.training.settings import Run


def launch(command: str, arguments: list[str]) -> None:
    sweep = bool({"-m", "--multirun"} & set(arguments))
    arguments = [quote_override(argument, sweep=sweep) for argument in arguments]
    overrides = [argument for argument in arguments if "=" in argument and not argument.startswith("-")]
    flags = [argument for argument in arguments if argument not in overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, instead of printing a traceback
    try:
        if sweep:
            if command == "train":
                _check_every_run(overrides)
            overrides += _sweep_folders(command, overrides)
        quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none", f"hydra.job.name={command}"]
        sys.argv = [f"cmbnet {command}", *quiet, *overrides, *flags]
        hydra.main(config_path=str(CONF), config_name=command)(_job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise CmbnetError(_one_line(error, command)) from None


def _job(composed: DictConfig) -> None:
    _log_to_terminal()
    job = HydraConfig.get().job
    config = _plain(composed)
    out = config.pop("out")
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        name = re.sub(r"[^\w.,=+-]+", "_", job.override_dirname)
        out = Path(HydraConfig.get().sweep.dir, name if 0 < len(name) <= 120 else f"job={job.num}")
        print(f"\n[{job.num + 1}] {job.override_dirname}", flush=True)
    elif out is None:
        about = (config["labels"]["experiment"], config["model"]["name"]) if job.name == "train" else ()
        out = _new_folder(job.name, *about)
    module = importlib.import_module(f"cmbnet.cli.{job.name}")
    if hasattr(module, "Options") and "report" not in module.Options.model_fields:
        del config["report"]
    try:
        module.run(config, Path(str(out)).expanduser())
    except (CmbnetError, OSError) as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            raise  # the other jobs go on, and Hydra then says which one failed
        sys.exit(f"error: {error}")


def _check_every_run(overrides: list[str]) -> None:
    """A mistake in a sweep's last run mustn't wait until the others have trained."""
    parsed = OverridesParser.create().parse_overrides(overrides)
    values = [
        [f"{item.get_key_element()}={value}" for value in item.sweep_string_iterator()]
        if item.is_sweep_override()
        else [str(item.input_line)]
        for item in parsed
    ]
    for combination in itertools.product(*values):
        compose_run(list(combination))


def compose_run(overrides: list[str]) -> Run:
    """The settings that `cmbnet train` would run with these overrides, for `cmbnet.training.fit.train`."""
    from cmbnet.cli.train import build_run

    with hydra.initialize_config_dir(str(CONF)):
        composed = hydra.compose("train", overrides, return_hydra_config=True)
    chosen = composed.hydra.runtime.choices
    composed.labels = {name: chosen[name] for name in composed.labels}
    return build_run(_plain(OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])))


def _plain(composed: DictConfig) -> Any:
    return OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)


def _sweep_folders(command: str, overrides: list[str]) -> list[str]:
    """Overrides that put a sweep in `out`, with each job's folder named after the values that vary."""
    parsed = OverridesParser.create().parse_overrides(overrides)
    out = next((override.value() for override in parsed[::-1] if override.key_or_group == "out"), None)
    folder = getattr(out, "text", out) or _new_folder(command, "sweep")
    fixed = ",".join(f"'{override.key_or_group}'" for override in parsed if not override.is_sweep_override())
    return [f"hydra.sweep.dir={quote(str(folder))}", f"hydra.job.config.override_dirname.exclude_keys=[{fixed}]"]


def _new_folder(*about: str) -> Path:
    name = "-".join([f"{datetime.now():%Y-%m-%d_%H%M%S}", *(re.sub(r"\W+", "_", str(part)) for part in about)])
    folders = (Path("outputs", name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _log_to_terminal() -> None:
    logger = logging.getLogger("cmbnet")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _one_line(error: Exception, command: str) -> str:
    message = str(error).strip().splitlines()[0]
    if isinstance(error, MissingConfigException) and error.options:
        return f"there is no {error.missing_cfg_file}: choose from {', '.join(error.options)}"
    if unknown := re.match(r"Could not override '(.*?)'", message):
        return f"there is no option {unknown[1]}: see `cmbnet {command} --help`"
    if missing := re.match(r"Missing mandatory value: (\S+)", message):
        return f"{missing[1]}= is required: see `cmbnet {command} --help`"
    return message
