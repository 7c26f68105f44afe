"""From a request to the plain data that a command reads, with each of Hydra's errors as one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cmbnet.cli.arguments import Request
from cmbnet.cli.keys import check_keys
from cmbnet.cli.overlays import check_overlays
from cmbnet.errors import CmbnetError
from cmbnet.settings import CONF


def compose(request: Request, overrides: list[str]) -> DictConfig:
    """The config of one job, with Hydra's own part, once the user's files in it have been checked."""
    with hydra.initialize_config_dir(str(CONF)):
        composed = hydra.compose(request.config_name, overrides, return_hydra_config=True)
        sources = composed.hydra.runtime.config_sources
        if folders := [Path(each.path) for each in sources if each.schema == "file" and each.provider != "main"]:
            loader = GlobalHydra.instance().config_loader()
            check_overlays(folders, loader.compute_defaults_list(request.config_name, overrides, RunMode.RUN).defaults)
    return composed


def plain_config(command: str, composed: DictConfig) -> dict[str, Any]:
    """The resolved options of a job's config, all of which the command reads."""
    shared = HydraConfig.instance()
    earlier = shared.cfg
    try:
        if "hydra" in composed:  # outside a Hydra job, nothing else lets `${hydra:...}` be resolved
            shared.set_config(composed)
        own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        config: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    finally:
        shared.cfg = earlier
    return check_keys(command, config, OmegaConf.to_yaml(own))


@contextmanager
def short_errors(command: str) -> Iterator[None]:
    """Turn what Hydra, OmegaConf and YAML raise into one line."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise CmbnetError(_one_line(error, command)) from None


def _one_line(error: Exception, command: str) -> str:
    message = " ".join(str(error).strip().split("\n\n")[0].split("\nSee ")[0].split("\n    full_key")[0].split())
    if isinstance(error, MissingConfigException) and error.options:
        return f"there is no {error.missing_cfg_file}: choose from {', '.join(error.options)}"
    group = re.search(r"Could not override '(.*?)'. No match in the defaults list", message)
    if group and not (CONF / group[1]).is_dir():
        return f"{group[1]} is not among the groups of `cmbnet {command}`: write +{group[1]}= to add your own"
    if unknown := re.match(r"Could not override '(.*?)'", message):
        return f"there is no option {unknown[1]}: see `cmbnet {command} --help`"
    if missing := re.match(r"Missing mandatory value: (\S+)", message):
        return f"{missing[1]}= is required: see `cmbnet {command} --help`"
    if override := getattr(error, "override", None):
        return f"{override} can't be read ({message}): put a value that has commas, brackets or = in quotes"
    return message
