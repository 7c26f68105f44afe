"""Refusing a user's own config file where Hydra would ignore it or misread it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from hydra.core.default_element import ResultDefault
from omegaconf import OmegaConf

from cmbnet.cli.overrides import PATH_KEYS
from cmbnet.errors import CmbnetError
from cmbnet.settings import CONF

_PACKAGE_LINE = re.compile(r"^\s*#\s*@package\s+(\S+)", re.MULTILINE)


def check_overlays(folders: Sequence[Path], used: Sequence[ResultDefault]) -> None:
    """Check the files in the user's `folders` that are among the configs `used`."""
    for config in used:
        name = f"{str(config.config_path).removesuffix('.yaml')}.yaml"
        files = [folder / name for folder in (CONF, *folders) if (folder / name).is_file()]
        for hidden in files[1:]:
            if hidden.read_bytes() != files[0].read_bytes():
                raise CmbnetError(f"{hidden} would be ignored, as {files[0]} has the same name: rename it")
        if files and files[0] != CONF / name:
            _check_file(files[0], config.package or "", is_experiment=name.startswith("experiment/"))


def _check_file(file: Path, package: str, *, is_experiment: bool) -> None:
    """`package` is the key that Hydra puts the file's content under; empty for the top."""
    text = file.read_text(encoding="utf-8")
    # Hydra reads a header only until the first line that is not `# @...`, be that `---` or a comment.
    if (line := _PACKAGE_LINE.search(text)) and text[: line.start()].strip():
        raise CmbnetError(f"{file} would be ignored: make `# @package {line[1]}` its first line")
    if is_experiment and package.startswith("experiment"):
        raise CmbnetError(f"{file} would be ignored: add `# @package _global_` as its first line")
    for key, node in _scalars(yaml.compose(text), package):
        if key in PATH_KEYS and node.style is None:
            read = OmegaConf.to_container(OmegaConf.create(f"- {node.value}"))[0]  # type: ignore[index]
            if read is not None and str(read) != node.value:
                raise CmbnetError(f"{file}: YAML reads {node.value} in {key} as {read}: put it in quotes")


def _scalars(node: yaml.Node | None, key: str) -> Iterator[tuple[str, yaml.ScalarNode]]:
    match node:
        case yaml.ScalarNode():
            yield key, node
        case yaml.SequenceNode():
            for item in node.value:
                yield from _scalars(item, key)
        case yaml.MappingNode():
            for name, item in node.value:
                yield from _scalars(item, f"{key}.{name.value}".lstrip("."))
