"""The noise of a survey, drawn afresh or taken from stored realisations."""

from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from pydantic import model_validator

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.noise import Noise, scan_pattern, smooth_noise, unit_noise
from cmbnet.rng import generator
from cmbnet.simulation import systematics
from cmbnet.simulation.survey import Nside, Survey
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.packed import PackedMap
from cmbnet.units import pixel_arcmin

_OPTIONS_OF = {
    "instrument": ("ell_knee", "alpha"),
    "white": (),
    "one_over_f": ("ell_knee", "alpha"),
    "hits": ("ell_knee", "alpha", "maps", "max_nside"),
    "variance": ("ell_knee", "alpha", "maps", "max_nside", "unit"),
    "folder": ("folder", "pattern", "unit"),
}


class NoiseSource(Protocol):
    @property
    def pixel_sigma(self) -> np.ndarray | None:
        """The rms, broadcastable to (band, stokes, pixel), if pixels are independent and skies alike; else None."""

    def draw(self, split: str, index: int, draw: int = 0) -> np.ndarray:
        """(band, stokes, pixel) in µK_CMB. A band's noise doesn't depend on which other bands are used.

        All draws of one sky have the same depth pattern and spectrum.
        """


def load_noise(config: Mapping[str, Any], instrument: Instrument, nside: int, *, stokes: str = "T") -> Noise:
    """Settings from a `noise` group. Variance and hit maps, one for each band of `instrument.select()`, are read in."""
    if "depths" in config:  # settings that were loaded before
        return Noise.parse(config, where="noise")
    options, bands = _Options.parse(config, where="noise"), instrument.select().bands
    noise = Noise.parse(options.model_dump(exclude={"maps", "max_nside"}, exclude_unset=True), where="noise")
    if noise.folder:
        return noise.replace(folder=str(Path(noise.folder).expanduser().absolute()))
    if noise.kind in ("variance", "hits"):
        noise = noise.replace(depths=_read_depths(options, instrument, nside, stokes), band_knees=True)
    if not any(map(_steady(noise, instrument.select()).knee, bands)):
        if noise.alpha is not None:
            raise CmbnetError("noise.alpha has no effect without a knee: give noise.ell_knee=, or leave it out")
        if noise.kind == "one_over_f" and noise.ell_knee is None:
            raise CmbnetError(
                f"noise=one_over_f, but none of the bands {', '.join(band.name for band in bands)} has an ell_knee: "
                "give noise.ell_knee=, or 0 for the scan pattern alone"
            )
    return noise


class _Options(Noise):
    """A `noise` group, which names the files that `Noise` holds by value."""

    maps: tuple[str, ...] = ()
    max_nside: Nside = 128

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        for key in sorted(self.model_fields_set - {"kind", "level", *_OPTIONS_OF[self.kind]}):
            if getattr(self, key) != type(self).model_fields[key].default:
                kinds = [kind for kind, keys in _OPTIONS_OF.items() if key in keys]
                fix = f"leave it out, or use noise={' or '.join(kinds)}" if kinds else "leave it out"
                raise ValueError(f"{key} has no effect with noise={self.kind}: {fix}")
        return self


def noise_of(survey: Survey) -> Noise:
    """The survey's settings, as `white` where that is all that `instrument` comes to with its sky."""
    return survey.noise if survey.sky.kind == "random" else _steady(survey.noise, survey.observed)


def _steady(noise: Noise, instrument: Instrument) -> Noise:
    """On a template, Planck is simulated with white noise unless more is asked for, as in Wang et al. 2022."""
    if noise.kind != "instrument" or noise.ell_knee is not None:
        return noise
    return noise if _knees(instrument) - _planck_knees() else noise.replace(kind="white")


def _knees(instrument: Instrument) -> set[tuple[str, float, float]]:
    return {(band.name, band.ell_knee, band.alpha) for band in instrument.bands if band.ell_knee}


@cache
def _planck_knees() -> set[tuple[str, float, float]]:
    return _knees(load_instrument("planck_ideal"))


def _read_depths(options: _Options, instrument: Instrument, nside: int, stokes: str) -> dict[str, list[PackedMap]]:
    from cmbnet.instrument import depth_maps
    from cmbnet.instrument.matching import open_band_tables, other_band, same_map

    hits = options.kind == "hits"
    holding = depth_maps.HIT_COLUMN if hits else depth_maps.VARIANCE_COLUMN
    tables = open_band_tables(options.maps, instrument, option="noise.maps", holding=holding, shared=True)
    used, nside = instrument.select(), min(nside, options.max_nside)
    depths = {}
    for band, table, nominal in zip(used.bands, tables, used.depths_uk_arcmin(spin=2 * (stokes != "T")), strict=True):
        if hits:
            depth = nominal * depth_maps.relative_depth_from_hits(table, nside)
        else:
            # Bands may share a scan, but a variance that names its band is that band's alone.
            if other := other_band(table, band, instrument, among=[t for t in tables if not same_map(t, table)]):
                raise CmbnetError(f"{table.path} is {other}, but stands for band {band.name}: correct noise.maps")
            depth = depth_maps.depth_from_variance(table, band, nside, stokes=stokes, unit=options.unit)
        depths[band.name] = [PackedMap.pack(single) for single in depth]
    return depths


def open_noise(survey: Survey, data_dir: Path) -> NoiseSource:
    """The survey's noise. A folder of realisations is converted into stores under `data_dir` the first time."""
    source: NoiseSource
    if survey.noise.kind == "folder" and survey.noise.level:
        from cmbnet.simulation.noise_folder import StoredNoise

        source = StoredNoise(survey, Path(data_dir))
    else:
        source = GaussianNoise(survey)
    return _AlreadyAdded(source, survey) if survey.sky.noisy else source


class _AlreadyAdded:
    """For skies that hold their noise: the first draw adds nothing, and later ones serve to make half missions."""

    pixel_sigma = None

    def __init__(self, source: NoiseSource, survey: Survey) -> None:
        self._source, self._shape = source, (len(survey.observed.bands), len(survey.stokes), 12 * survey.nside**2)

    def draw(self, split: str, index: int, draw: int = 0) -> np.ndarray:
        return self._source.draw(split, index, draw) if draw else np.zeros(self._shape, np.float32)


class GaussianNoise:
    """Noise that is independent between bands and between Q and U, with a depth that may vary over the sky."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._instrument = survey.replace(noise=noise_of(survey)), survey.observed
        self._varies = survey.noise.kind == "instrument" and survey.sky.kind == "random"
        unmapped = [name for name in self._instrument.names if name not in survey.noise.depths]
        if survey.noise.kind in ("variance", "hits") and unmapped:
            raise CmbnetError(f"noise={survey.noise.kind} has no map for band {unmapped[0]}: add it to noise.maps")

    @property
    def pixel_sigma(self) -> np.ndarray | None:
        correlated = self._instrument.smoothed_fwhm_arcmin or any(map(self._survey.noise.knee, self._instrument.bands))
        return None if (correlated or self._varies) and self._survey.noise.level else self._sigma

    def draw(self, split: str, index: int, draw: int = 0) -> np.ndarray:
        survey, instrument = self._survey, self._instrument
        maps = np.zeros((len(instrument.bands), len(survey.stokes), 12 * survey.nside**2), np.float32)
        if not survey.noise.level:
            return maps
        windows = instrument.noise_windows(survey.lmax, spin=survey.spin)
        pattern = systematics.scan(survey.seed, split, index, survey.nside) if self._varies else 1
        for out, band, sigma, window in zip(maps, instrument.bands, self._sigma, windows, strict=True):
            rng = generator(survey.seed, f"{split}/noise/{band.name}", index, draw)
            knee, alpha = survey.noise.knee(band), band.alpha
            if self._varies and survey.noise.ell_knee is None:
                knee, alpha = systematics.one_over_f(survey.seed, split, index, band)
            unit = unit_noise(survey.nside, len(out), rng, ell_knee=knee, alpha=survey.noise.alpha or alpha)
            np.multiply(unit, sigma * pattern, out=out)
            if instrument.smoothed_fwhm_arcmin:
                out[:] = smooth_noise(out, window)
        return maps

    @cached_property
    def _sigma(self) -> np.ndarray:
        """The white part's rms before any smoothing, broadcastable to (band, stokes, pixel)."""
        survey, noise = self._survey, self._survey.noise
        depths = self._instrument.depths_uk_arcmin(spin=survey.spin).astype(np.float32)[:, None, None]
        if noise.kind == "one_over_f":
            depths = depths * scan_pattern(survey.nside)
        elif noise.kind in ("variance", "hits"):
            depths = np.stack([self._mapped_depth(name) for name in self._instrument.names])
        return depths * np.float32(noise.level / pixel_arcmin(survey.nside))

    def _mapped_depth(self, band: str) -> np.ndarray:
        variance = np.square([packed.unpack() for packed in self._survey.noise.depths[band]])
        depth = np.sqrt(regrade(variance, self._survey.nside))
        return np.broadcast_to(depth, (len(self._survey.stokes), depth.shape[-1]))
