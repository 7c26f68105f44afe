"""PySM3's presets as components."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.error import URLError

import numpy as np
import pysm3
from astropy import units
from astropy.io import fits
from pysm3.sky import PRESET_MODELS, create_components_from_config

from cmbnet.errors import CmbnetError
from cmbnet.sky.bandpass import Response
from cmbnet.sky.components import Component, Continuum, Parameter, curved
from cmbnet.sky.upsampling import interpolate, with_small_scales
from cmbnet.sphere.transforms import nside_of

log = logging.getLogger(__name__)

_NAMES = {"d": "dust", "s": "synchrotron", "f": "free-free", "a": "spinning dust"}
_FILE_SUFFIXES = (".fits", ".fits.gz", ".txt", ".dat", ".h5")


def load_presets(presets: tuple[str, ...], nside: int, *, spin: int = 0) -> list[Component]:
    """The presets' components in T or in Q and U. Coarser templates are upsampled and given small scales."""
    components = []
    for preset in sorted(presets):
        name = _NAMES.get(_family(preset), preset)
        for config in configs(preset):
            with _reading(preset):
                model = _model(config, nside)
            component = _component(model, name, nside, spin, preset)
            if component.amplitude.any():
                components.append(component)
    return components


def configs(preset: str) -> list[dict[str, Any]]:
    """The definition of each part of a preset."""
    if _family(preset) == "c":
        raise CmbnetError(f"sky.presets: {preset} is a CMB, and each sky has its own already: leave it out")
    if preset not in PRESET_MODELS:
        known = ", ".join(name for name in PRESET_MODELS if _family(name) != "c")
        raise CmbnetError(f"sky.presets: PySM has no preset {preset!r}: choose from {known}")
    config = PRESET_MODELS[preset]
    return [config] if "class" in config else list(config.values())


def template_paths(preset: str, nside: int) -> dict[str, Path]:
    """Where the files that a preset names are on this machine. Those that are nowhere are downloaded."""
    with _reading(preset):
        return {name: _find(name) for config in configs(preset) for name in _files(config, nside).values()}


def _family(preset: str) -> str:
    return preset.rstrip("0123456789")


def _files(config: dict[str, Any], nside: int) -> dict[str, str]:
    nearest = min(config.get("available_nside", [nside]), key=lambda available: abs(available - nside))
    return {
        f"{key}{layer if '{layer}' in name else ''}": name.format(nside=nearest, layer=layer)
        for key, name in config.items()
        if isinstance(name, str) and name.endswith(_FILE_SUFFIXES)
        for layer in range(1, config.get("num_layers", 1) + 1)
    }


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


@contextmanager
def _reading(preset: str) -> Iterator[None]:
    """Turn PySM's failures to get or read a file into one line, in place of its own log."""
    theirs = logging.getLogger("pysm3")
    level = theirs.level
    theirs.setLevel(logging.CRITICAL)
    try:
        yield
    except URLError as error:
        raise _offline(f"a file of PySM's preset {preset}") from error
    except (OSError, ValueError, TypeError, ImportError) as error:
        reason = " ".join(str(error).split())[:200]
        raise CmbnetError(
            f"PySM can't load preset {preset} ({reason}): check its templates under PYSM_LOCAL_DATA, or use sky=fixed"
        ) from error
    finally:
        theirs.setLevel(level)


def _model(config: dict[str, Any], nside: int) -> Any:
    """The model at no more than its templates' resolution, because PySM's own upsampling is blocky."""
    native = config.get("max_nside", 512 if "map_I" in config else nside)
    if name := _files(config, nside).get("map_I"):
        native = fits.getheader(_find(name), 1).get("NSIDE", native)
    if config["class"].endswith("Realization"):
        config = {"seeds": [1, 2, 3], **config}  # PySM's default is new small scales at every load
    return create_components_from_config(config, nside=min(nside, native))[0]


def _component(model: Any, name: str, nside: int, spin: int, preset: str) -> Component:
    def parameter(quantity: Any) -> Parameter:
        values = np.asarray(quantity, np.float32).ravel()
        if np.ptp(values) == 0:
            return float(values[0])
        return values if nside_of(values) == nside else interpolate(values[None], nside)[0]

    def amplitude(values: np.ndarray) -> np.ndarray:
        values = np.asarray(values, np.float32)
        return values if nside_of(values) == nside else with_small_scales(values, nside, name)

    if isinstance(model, pysm3.SpDust):
        stokes = np.ones((1, 1))
        if spin:
            angle = np.asarray(getattr(model, "pol_angle", 0.0))
            stokes = getattr(model, "pol_frac", 0.0) * np.vstack([np.cos(angle), np.sin(angle)])
        ref_ghz = float(model.freq_ref_I.value)
        shape = _tabulated(model.emissivity, ref_ghz, parameter(model.freq_peak))
        return Component(name, amplitude(model.I_ref.value * stokes), Continuum(ref_ghz, shape=shape))

    has_law = isinstance(model, pysm3.PowerLaw | pysm3.ModifiedBlackBody)
    if not has_law or isinstance(model, pysm3.DecorrelatedModifiedBlackBody):
        log.warning("PySM computes %s itself, so only its amplitude can be randomized", preset)
        rows = slice(1, 3) if spin else slice(1)
        in_band = cache(lambda response: amplitude(_in_band(model, response, preset)[rows]))
        return Component(name, np.ones((1, 1), np.float32), in_band)

    if spin and not model.has_polarization:
        return Component(name, np.zeros((2, 1), np.float32), Continuum(1.0))
    maps = [model.Q_ref.value, model.U_ref.value] if spin else [model.I_ref.value]
    ref_ghz = float((model.freq_ref_P if spin else model.freq_ref_I).to_value("GHz"))
    if isinstance(model, pysm3.ModifiedBlackBody):
        spectrum = Continuum(ref_ghz, parameter(model.mbb_index) - 2, parameter(model.mbb_temperature))
    elif isinstance(model, pysm3.CurvedPowerLaw):
        bend = curved(ref_ghz, parameter(model.spectral_curvature), float(model.freq_curve.value))
        spectrum = Continuum(ref_ghz, parameter(model.pl_index), shape=bend)
    else:
        spectrum = Continuum(ref_ghz, parameter(model.pl_index))
    return Component(name, amplitude(np.stack(maps)), spectrum)


def _tabulated(table: np.ndarray, ref_ghz: float, shift: Parameter) -> Callable[[float], Parameter]:
    """Spinning dust's emissivity, with its peak moved by a factor (Thorne et al. 2017)."""

    def brightness(ghz: float) -> np.ndarray:
        return np.interp(ghz / shift, *table) / ghz**2

    reference = brightness(ref_ghz)
    return cache(lambda ghz: (brightness(ghz) / reference).astype(np.float32))


def _in_band(model: Any, response: Response, preset: str) -> np.ndarray:
    """(3, pixel) in µK_CMB from a model whose law isn't one of ours. It sees the whole bandpass, for its lines."""
    ghz, transmission = np.array(sorted(response.band.bandpass or [(response.band.ghz, 1.0)])).T
    if isinstance(model, pysm3.DecorrelatedModifiedBlackBody):
        ghz *= 1 + 1e-6  # it fails at exactly its reference frequencies
    # That model also draws from NumPy's global generator.
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(round(1000 * response.band.ghz))  # noqa: NPY002
    try:
        with _reading(preset):
            uk_rj = np.atleast_2d(model.get_emission(ghz * units.GHz, transmission).value)
    finally:
        np.random.set_state(state)  # noqa: NPY002
    return np.pad(uk_rj, ((0, 3 - len(uk_rj)), (0, 0))) * response.weights.sum()
