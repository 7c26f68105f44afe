"""Instruments from YAML files."""

from pathlib import Path
from typing import Any

import yaml

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.instrument.tables import read_bandpass, read_beam
from cmbnet.settings import CONF


def load_instrument(source: str | Path) -> Instrument:
    """A built-in instrument by name, or a YAML file. Beam and bandpass files are relative to that file."""
    builtin = {path.stem: path for path in sorted((CONF / "instruments").glob("*.yaml"))}
    path = builtin.get(str(source), Path(source).expanduser())
    if not path.is_file():
        raise CmbnetError(f"instrument={source}: no such file: give a YAML file or one of {', '.join(builtin)}")
    spec = _read_yaml(path)
    base = spec.pop("base", None)
    if base is not None and str(base) not in builtin:
        raise CmbnetError(f"{path}: base={base} is not built in: choose from {', '.join(builtin)}")
    inherited = _read_yaml(builtin[base]) if base else {}
    known = {str(band["name"]): band for band in inherited.get("bands", ())}
    if "bands" in spec:
        inherited.pop("default_bands", None)
    spec = {**inherited, "name": path.stem, **spec}
    if not isinstance(spec.get("bands"), list) or not spec["bands"]:
        raise CmbnetError(f"{path}: `bands` must list the bands, each with ghz, fwhm_arcmin and depth_uk_arcmin")
    shared: dict[str, Any] = {key: spec.pop(key) for key in ("beam", "bandpass") if key in spec}
    bands = [_band(entry, known, shared, path, number) for number, entry in enumerate(spec["bands"], 1)]
    deepest = min(bands, key=lambda band: band.depth_uk_arcmin)
    spec.setdefault("target_fwhm_arcmin", spec.get("smoothed_fwhm_arcmin") or deepest.fwhm_arcmin)
    return Instrument.parse({**spec, "bands": bands}, where=str(path))


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys, which hides a forgotten dash between two bands."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [str(key.value) for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if names[index] in names[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        spec = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise CmbnetError(f"{path}{line}: {error.problem}: correct the YAML") from None
    except yaml.YAMLError:
        raise CmbnetError(f"{path} is not text in UTF-8: give a YAML file in that encoding") from None
    if not isinstance(spec, dict):
        raise CmbnetError(f"{path} is not an instrument: it needs a `bands` list")
    return spec


def _band(entry: Any, known: dict[str, Any], shared: dict[str, Any], path: Path, number: int) -> Band:
    """One entry of `bands`, completed from the base instrument, with its tables read in."""
    if not isinstance(entry, dict):
        if str(entry) not in known:
            raise CmbnetError(f"{path}: band {entry} needs ghz, fwhm_arcmin and depth_uk_arcmin, or a `base` with it")
        entry = {"name": entry}
    name = entry.get("name", entry.get("ghz"))
    fields = {"name": name, **known.get(str(name), {}), **shared, **entry}
    for key, read in (("beam", read_beam), ("bandpass", read_bandpass)):
        if isinstance(fields.get(key), str):
            fields[key] = read(path.parent / Path(fields[key].replace("{band}", str(name))).expanduser()).tolist()
    return Band.parse(fields, where=f"{path}, band {f'number {number}' if name is None else name}")
