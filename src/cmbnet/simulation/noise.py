"""The noise of a survey, drawn afresh or taken from stored realisations."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import NonNegativeFloat

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.instrument.noise import Noise, scan_pattern, smooth_noise, unit_noise
from cmbnet.rng import generator
from cmbnet.settings import Settings
from cmbnet.simulation.survey import Nside, Survey
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.packed import PackedMap
from cmbnet.units import pixel_arcmin


class NoiseSource(Protocol):
    @property
    def pixel_sigma(self) -> np.ndarray | None:
        """The rms, broadcastable to (band, stokes, pixel), if the noise is independent between pixels; else None."""

    def draw(self, split: str, index: int, draw: int = 0) -> np.ndarray:
        """(band, stokes, pixel) in µK_CMB. A band's noise doesn't depend on which other bands are used."""


class _MapFiles(Settings):
    """The configuration of `noise=variance` and `noise=hits`."""

    kind: Literal["variance", "hits"]
    level: NonNegativeFloat = 1.0
    maps: tuple[str, ...]
    unit: str | None = None
    max_nside: Nside = 128


def load_noise(config: Mapping[str, Any], instrument: Instrument, nside: int, *, stokes: str = "T") -> Noise:
    """Settings from a `noise` group. Variance and hit maps, one for each band of `instrument.select()`, are read in."""
    if config.get("kind") not in ("variance", "hits") or "depths" in config:
        noise = Noise.parse(config, where="noise")
        return noise.replace(folder=str(Path(noise.folder).expanduser().absolute())) if noise.folder else noise
    from cmbnet.instrument import depth_maps
    from cmbnet.instrument.matching import open_band_tables

    files, instrument = _MapFiles.parse(config, where="noise"), instrument.select()
    holding = depth_maps.HIT_COLUMN if files.kind == "hits" else depth_maps.VARIANCE_COLUMN
    tables = open_band_tables(files.maps, instrument, option="noise.maps", holding=holding, shared=True)
    nominal, nside = instrument.depths_uk_arcmin(spin=0 if stokes == "T" else 2), min(nside, files.max_nside)
    depths = {}
    for band, table, level in zip(instrument.bands, tables, nominal, strict=True):
        if files.kind == "hits":
            depth = level * depth_maps.relative_depth_from_hits(table, nside)
        else:
            depth = depth_maps.depth_from_variance(table, band, nside, stokes=stokes, unit=files.unit)
        depths[band.name] = tuple(PackedMap.pack(single) for single in depth)
    return Noise(kind=files.kind, level=files.level, depths=depths)


def open_noise(survey: Survey, data_dir: Path) -> NoiseSource:
    """The survey's noise. A folder of realisations is converted into stores under `data_dir` the first time."""
    if survey.noise.kind == "folder" and survey.noise.level:
        from cmbnet.simulation.noise_folder import StoredNoise

        return StoredNoise(survey, Path(data_dir))
    return GaussianNoise(survey)


class GaussianNoise:
    """Noise that is independent between bands and between Q and U, with a depth that may vary over the sky."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._instrument = survey, survey.observed
        unmapped = [name for name in self._instrument.names if name not in survey.noise.depths]
        if survey.noise.kind in ("variance", "hits") and unmapped:
            raise CmbnetError(f"noise={survey.noise.kind} has no map for band {unmapped[0]}: add it to noise.maps")

    @property
    def pixel_sigma(self) -> np.ndarray | None:
        correlated = self._instrument.smoothed_fwhm_arcmin or any(map(self._knee, self._instrument.bands))
        return None if correlated and self._survey.noise.level else self._sigma

    def draw(self, split: str, index: int, draw: int = 0) -> np.ndarray:
        survey, instrument = self._survey, self._instrument
        maps = np.zeros((len(instrument.bands), len(survey.stokes), 12 * survey.nside**2), np.float32)
        if not survey.noise.level:
            return maps
        windows = instrument.noise_windows(survey.lmax, spin=survey.spin)
        for out, band, sigma, window in zip(maps, instrument.bands, self._sigma, windows, strict=True):
            rng = generator(survey.seed, f"{split}/noise/{band.name}", index, draw)
            alpha = survey.noise.alpha or band.alpha
            np.multiply(unit_noise(survey.nside, len(out), rng, ell_knee=self._knee(band), alpha=alpha), sigma, out=out)
            if instrument.smoothed_fwhm_arcmin:
                out[:] = smooth_noise(out, window)
        return maps

    def _knee(self, band: Band) -> float:
        noise = self._survey.noise
        if noise.kind != "one_over_f":
            return 0
        return band.ell_knee if noise.ell_knee is None else noise.ell_knee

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
