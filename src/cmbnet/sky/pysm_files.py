"""PySM3's presets: their definitions, the files that they read, and the resolution to load them at."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.error import URLError

import numpy as np
import pysm3
from astropy.io import fits
from pysm3.sky import PRESET_MODELS, create_components_from_config

from cmbnet.errors import CmbnetError

Config = dict[str, Any]

OVERSAMPLING = 4
"""Templates are loaded this much finer than the map, if they are that fine. PySM averages pixels to lower a template's
resolution, which takes up to 31% of the power at ℓ = 2 Nside, and 2% at a quarter of that."""

_FILE_SUFFIXES = (".fits", ".fits.gz", ".txt", ".dat", ".h5")
_DUST_GRAIN_TABLES = ("pysm_2/sil_fe00_2.0.dat", "pysm_2/sil_fe05_2.0.dat", "pysm_2/car_1.0.dat")
_TABULATED = ("WebSkyCIB", "WebSkyRadioGalaxies")


def family(preset: str) -> str:
    return preset.rstrip("0123456789")


def configs(preset: str) -> list[Config]:
    """The definition of each part of a preset."""
    if family(preset) == "c":
        raise CmbnetError(f"sky.presets: {preset} is a CMB, and each sky has its own already: leave it out")
    if preset not in PRESET_MODELS:
        known = ", ".join(name for name in PRESET_MODELS if family(name) != "c")
        raise CmbnetError(f"sky.presets: PySM has no preset {preset!r}: choose from {known}")
    config = PRESET_MODELS[preset]
    if "pre_applied_beam" in config:
        raise CmbnetError(
            f"sky.presets: {preset}'s maps are smoothed already, so the bands' beams would come on top of theirs: "
            "use rg1, which holds the faint and the bright radio sources"
        )
    return [config] if "class" in config else list(config.values())


def template_paths(preset: str, nside: int, ghz: Sequence[float]) -> dict[str, Path]:
    """Where every file is that a preset reads for these frequencies. Those that are nowhere are downloaded."""
    with reading(preset):
        return {name: _find(name) for config in configs(preset) for name in _files(config, nside, ghz)}


def loaded_nside(config: Config, nside: int, ghz: Sequence[float]) -> int:
    """Never finer than the templates, because PySM's own upsampling is blocky."""
    if config["class"] in ("PointSourceCatalog", "CMBDipole"):
        return nside  # these are evaluated at any Nside, without averaging
    if config["class"].endswith("Realization"):
        return min(OVERSAMPLING * nside, max(nside, 512))
    template = _find(_files(config, nside, ghz)[0])
    return min(OVERSAMPLING * nside, fits.getheader(template, 1)["NSIDE"])


def load_model(config: Config, nside: int, *, at: int) -> Any:
    """PySM's model at Nside `at`, for maps of `nside`."""
    if config["class"].endswith("Realization"):
        config = {"seeds": [1, 2, 3], **config}  # PySM's default is new small scales at every load
    if "available_nside" in config:
        config = config | {"available_nside": [_template_nside(config, nside)]}
    return create_components_from_config(config, nside=at)[0]


def neighbours(table_ghz: np.ndarray, ghz: float) -> dict[float, float]:
    """The one or two tabulated frequencies that linear interpolation at `ghz` takes, with their weights."""
    place = float(np.interp(ghz, table_ghz, np.arange(len(table_ghz))))
    return {float(table_ghz[i]): 1 - abs(place - i) for i in sorted({int(np.floor(place)), int(np.ceil(place))})}


@contextmanager
def reading(preset: str) -> Iterator[None]:
    """Turn PySM's failures to get or read a file into one line, in place of its own log.

    Several of its models seed NumPy's global generator, whose state is put back.
    """
    theirs, state = logging.getLogger("pysm3"), np.random.get_state()  # noqa: NPY002
    level = theirs.level
    theirs.setLevel(logging.CRITICAL)
    try:
        yield
    except URLError as error:
        raise _offline(f"a file of PySM's preset {preset}") from error
    except (OSError, ValueError, TypeError, LookupError, ImportError) as error:
        reason = " ".join(str(error).split())[:200]
        raise CmbnetError(
            f"PySM can't load preset {preset} ({reason}): check its templates under PYSM_LOCAL_DATA, or use sky=fixed"
        ) from error
    finally:
        theirs.setLevel(level)
        np.random.set_state(state)  # noqa: NPY002


def _template_nside(config: Config, nside: int) -> int:
    """Of a preset that comes at several resolutions, the coarsest that is as fine as the map."""
    return int(min(available for available in config.get("available_nside", [nside]) if available >= nside))


def _files(config: Config, nside: int, ghz: Sequence[float]) -> list[str]:
    """The files that a model reads, its main template first. Some are named only in PySM's code."""
    named = [
        name.format(nside=_template_nside(config, nside), layer=layer)
        for name in config.values()
        if isinstance(name, str) and name.endswith(_FILE_SUFFIXES)
        for layer in range(1, config.get("num_layers", 1) + 1)
    ]
    if config["class"] == "HensleyDraine2017":
        named += [*_DUST_GRAIN_TABLES, *["pysm_2/COM_CompMap_dust-commander_0256_R2.00.fits"] * config["rnd_uval"]]
    elif config["class"] == "COLines":
        size = 512 if nside <= 512 else 2048
        named += [f"co/HFI_CompMap_CO-Type1_{size}_R2.00_ring.fits"]
        named += [f"co/{name}_dust90_{size}.fits" for name in ("psimap", "gmap") if config["has_polarization"]]
        named += [f"co/mcmoleCO_HGL_{size}.fits"] * config.get("include_high_galactic_latitude_clouds", False)
    elif config["class"] in _TABULATED:
        model = load_model(config, nside, at=nside)
        named += [model.maps[near] for one in sorted(ghz) for near in neighbours(model.freqs, one)]
    return list(dict.fromkeys(named))


def _find(name: str) -> Path:
    try:
        return Path(pysm3.utils.RemoteData().get(name)).absolute()
    except OSError as error:
        raise _offline(f"PySM's template {name}") from error


def _offline(what: str) -> CmbnetError:
    return CmbnetError(
        f"{what} is not on this machine and can't be downloaded: set PYSM_LOCAL_DATA to a folder that holds it, "
        "run `cmbnet simulate` once where there is internet, or use sky=fixed"
    )
