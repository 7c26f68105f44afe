"""Instruments from their names, YAML files or dicts."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.instrument.tables import read_bandpass, read_beam, tidy_bandpass, tidy_beam
from cmbnet.io.tables import split_source
from cmbnet.settings import CONF

_TABLES = ("beam", "pol_beam", "bandpass")
_OUTDATED_BY = {
    "beam": {"fwhm_arcmin"},
    "pol_beam": {"fwhm_arcmin", "beam"},
    "bandpass": {"ghz"},
    "co_uk_per_k_km_s": {"ghz", "bandpass"},
}
"""A base's measurements, and the keys of one's own that take their place."""


def load_instrument(source: str | Path | Mapping[str, Any] | Instrument) -> Instrument:
    """A built-in instrument by name, a YAML file, or a dict with such a file's keys.

    Beam and bandpass files are relative to the YAML file, or for a dict to the working directory.
    """
    if isinstance(source, Instrument):
        return source
    if isinstance(source, Mapping):
        return _build(dict(source), name="instrument", where="instrument", folder=Path())
    if not isinstance(source, str | Path):
        raise CmbnetError(f"instrument={source!r:.40}: give a name, a YAML file, a dict or an Instrument")
    path = _built_in().get(str(source), Path(source).expanduser())
    if not path.is_file():
        path = _built_in().get(str(source).lower(), path)
    if not path.is_file():
        raise CmbnetError(f"instrument={source}: no such file: give a YAML file or one of {', '.join(_built_in())}")
    return _shipped(path) if path in _built_in().values() else _from_file(path)


def _from_file(path: Path) -> Instrument:
    return _build(_read_yaml(path), name=path.stem, where=str(path), folder=path.parent)


_shipped = cache(_from_file)  # reading one takes a tenth as long as cleaning a small map


@cache
def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONF / "instruments").glob("*.yaml"))}


def _build(spec: dict[str, Any], *, name: str, where: str, folder: Path) -> Instrument:
    base = spec.pop("base", None)
    if base is not None and str(base) not in _built_in():
        raise CmbnetError(f"{where}: base={base} is not built in: choose from {', '.join(_built_in())}")
    inherited = load_instrument(base).plain() if base else {}
    known = {str(band["name"]): band for band in inherited.get("bands", ())}
    if "bands" in spec:
        inherited.pop("default_bands", None)
    if spec.get("smoothed_fwhm_arcmin"):
        inherited.pop("target_fwhm_arcmin", None)
    spec = {**inherited, "bands": list(known), "name": name, **spec}
    if not isinstance(spec.get("bands"), list | tuple) or not spec["bands"]:
        raise CmbnetError(f"{where}: `bands` must list the bands, each with ghz, fwhm_arcmin and depth_uk_arcmin")
    shared = {key: spec.pop(key) for key in _TABLES if key in spec}
    entries = [_completed(entry, known, shared, where) for entry in spec["bands"]]
    bands = [_band(entry, number, where, folder) for number, entry in enumerate(entries, 1)]
    deepest = min(bands, key=lambda band: band.depth_uk_arcmin)
    spec.setdefault("target_fwhm_arcmin", spec.get("smoothed_fwhm_arcmin") or deepest.fwhm_arcmin)
    instrument = Instrument.parse({**spec, "bands": bands}, where=where)
    _check_file_names(entries, instrument, where)
    return instrument


def _completed(entry: Any, known: dict[str, Any], shared: dict[str, Any], where: str) -> dict[str, Any]:
    """One entry of `bands`, with what the base instrument and the keys for all bands add to it."""
    if isinstance(entry, Band):
        entry = {key: value for key, value in entry if value is not None}
    if not isinstance(entry, Mapping):
        if str(entry) not in known:
            raise CmbnetError(f"{where}: band {entry} needs ghz, fwhm_arcmin and depth_uk_arcmin, or a `base` with it")
        entry = {"name": entry}
    name = entry.get("name", entry.get("ghz"))
    name = f"{name:g}" if isinstance(name, float | np.number) else name
    own = {**shared, **entry, "name": name}
    inherited = known.get(str(name), {}).items()
    return {key: value for key, value in inherited if own.keys().isdisjoint(_OUTDATED_BY.get(key, ()))} | own


def _band(fields: dict[str, Any], number: int, where: str, folder: Path) -> Band:
    """The band of a completed entry, with its tables read in."""
    where = f"{where}, band {f'number {number}' if fields['name'] is None else fields['name']}"
    files = {key: str(fields[key]) for key in _TABLES if isinstance(fields.get(key), str | Path)}
    plain = {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in fields.items()}
    band = Band.parse({key: value for key, value in plain.items() if key not in files}, where=where)
    sources = {key: _table_file(text, band, folder, f"{where}: {key}") for key, text in files.items()}
    tables: dict[str, np.ndarray | None] = {}
    for key, given in (("beam", band.beam), ("pol_beam", band.pol_beam)):
        if isinstance(given, tuple):
            tables[key] = tidy_beam(np.arange(len(given)), np.array(given), f"{where}: {key}")
    if band.bandpass is not None:
        ghz, transmission = np.array(band.bandpass).T
        tables["bandpass"] = tidy_bandpass(ghz, transmission, f"{where}: bandpass")
    if "beam" in sources:
        tables["beam"] = read_beam(sources["beam"], band=band.name)
        tables.setdefault("pol_beam", read_beam(sources["beam"], band=band.name, spin=2))
    if source := sources.get("pol_beam"):
        column_of_e = read_beam(source, band=band.name, spin=2)
        tables["pol_beam"] = read_beam(source, band=band.name) if column_of_e is None else column_of_e
    if "bandpass" in sources:
        tables["bandpass"] = read_bandpass(sources["bandpass"], band=band.name, ghz=band.ghz)
    if (samples := tables.get("bandpass")) is not None:
        lit = samples[samples[:, 1] > 0.01 * samples[:, 1].max(), 0]
        if not lit[0] <= band.ghz <= lit[-1]:
            raise CmbnetError(
                f"{where}: the bandpass transmits from {lit[0]:.4g} to {lit[-1]:.4g} GHz, and nothing around "
                f"{band.ghz:g} GHz: give this band's, against frequency in GHz"
            )
    listed = {key: table.tolist() for key, table in tables.items() if table is not None}
    return Band.parse(dict(band) | listed, where=where)


def _table_file(text: str, band: Band, folder: Path, where: str) -> Path:
    """{band} stands for the band's name, which archives pad to three digits, as in 030."""
    sources = [folder / Path(text.replace("{band}", name)).expanduser() for name in (band.name, band.name.zfill(3))]
    for source in sources:
        if split_source(source)[0].is_file():
            return source
    raise CmbnetError(f"{where}: {sources[0]}: no such file: its path is relative to {folder.absolute()}")


def _check_file_names(entries: list[dict[str, Any]], instrument: Instrument, where: str) -> None:
    """Refuse a table that one band has for itself, but that is named after another."""
    for key in _TABLES:
        files = [Path(entry[key]).name if isinstance(entry.get(key), str | Path) else "" for entry in entries]
        for file, band in zip(files, instrument.bands, strict=True):
            if file and files.count(file) == 1 and "{band}" not in file:
                from cmbnet.instrument.matching import band_in_name

                if other := band_in_name(file, band, instrument, others=[f for f in files if f not in ("", file)]):
                    raise CmbnetError(f"{where}: band {band.name} has the {key} {file}, which is {other} by its name")


class _Loader(yaml.SafeLoader):
    """Reads what people mean where YAML 1.1 doesn't: 030 is thirty, and a band may be named `no` or `on`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys, which hides a forgotten dash between two bands."""
        names = [str(key.value) for key, _ in node.value]
        for index, (key, value) in enumerate(node.value):
            if names[index] in names[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            if names[index].isdigit() and value.tag.endswith("null"):
                problem = f"a number seems to have a decimal comma before {key.value}, where it needs a point"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(node.value)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else str(node.value)

    def construct_real(self, node: yaml.ScalarNode) -> float | str:
        return str(node.value) if re.search("[:_]", node.value) else self.construct_yaml_float(node)


_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"0\d+$"), ["0"])
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_real)
_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_text)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        spec = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise CmbnetError(f"{path}{line}: {error.problem}: correct the YAML") from None
    except yaml.YAMLError:
        raise CmbnetError(f"{path} is not text in UTF-8: give a YAML file in that encoding") from None
    if not isinstance(spec, dict):
        raise CmbnetError(f"{path} is not an instrument: it needs a `bands` list")
    return spec
