"""The dipole of the observer's motion, which some maps keep: it is thirty times the anisotropies."""

from dataclasses import replace

import numpy as np
from ducc0.healpix import ang2vec

from cmbnet.observations.frames import rotation
from cmbnet.observations.maps import BandMaps
from cmbnet.sphere.ordering import pixel_vectors

SOLAR_UK = 3366.6 * ang2vec(np.radians([90 - 48.247, 263.986]))
"""Planck intermediate results LVII (2020), in Galactic coordinates."""

_SAMPLES = 2500
_PLAIN_UK = 500.0  # in rms: no dipole that the anisotropies give comes near this
_WIDE_SKY = 0.02  # the least variance of the pixels' directions, along any axis, that lets a free dipole be fitted
_PLAIN_GRADIENT_UK = 200.0  # the rms that the dipole must have across a patch, to be told from the anisotropies


def dipole_map(vector: np.ndarray, nside: int) -> np.ndarray:
    """(pixel,) of a (3,) dipole."""
    blocks = np.array_split(np.arange(12 * nside**2), 12)
    return np.concatenate([(pixel_vectors(nside, pixels) @ vector).astype(np.float32) for pixels in blocks])


def without_dipole[Maps: BandMaps](bands: Maps) -> Maps:
    """T maps less the dipole, in those bands that hold it. It is found in the band that it dominates most."""
    if bands.maps.shape[1] != 1:
        return bands
    pixels = np.flatnonzero(bands.kept)
    pixels = pixels[:: 1 + pixels.size // _SAMPLES]
    if pixels.size < 100:
        return bands
    directions, values = pixel_vectors(bands.nside, pixels), bands.maps[:, 0, pixels].astype(float)
    directions -= directions.mean(axis=0)
    dipole = _find(values, directions, rotation("G", bands.frame) @ SOLAR_UK)
    if dipole is None:
        return bands
    pattern = directions @ dipole
    before, after = _spread(values), _spread(values - pattern)
    # Where foregrounds hide the dipole, a band is taken to be like most of the others.
    hidden, holds = np.minimum(before, after) > _spread(pattern), after < before
    if not hidden.all():
        holds[hidden] = holds[~hidden].mean() >= 0.5
    maps = bands.maps.copy()
    maps[holds] -= dipole_map(dipole, bands.nside)
    return replace(bands, maps=maps, dipoles=np.outer(holds, dipole))


def _spread(values: np.ndarray) -> np.ndarray:
    """A standard deviation that ignores the Galactic plane."""
    middle = values.shape[-1] // 2
    centred = np.abs(values - np.partition(values, middle)[..., middle, None])
    return 1.48 * np.partition(centred, middle)[..., middle]


def _find(values: np.ndarray, directions: np.ndarray, solar_uk: np.ndarray) -> np.ndarray | None:
    solar = directions @ solar_uk
    wide = np.linalg.eigvalsh(np.cov(directions.T))[0] > _WIDE_SKY
    if not wide and solar.std() < _PLAIN_GRADIENT_UK:
        return None
    design = np.column_stack([np.ones(len(solar)), directions if wide else solar])
    fits, scatters = _robust_fit(design, values)
    strength = np.std(fits @ design.T, axis=1) / (scatters + 1e-30)
    fits, enough = fits[:, 1:], min(2, len(fits))
    if not wide:  # a foreground's gradient could match it in one band, but not in two
        return solar_uk if np.sum((np.abs(fits[:, 0] - 1) < 0.25) & (strength > 1.5)) >= enough else None
    from_solar = np.linalg.norm(fits - solar_uk, axis=1) / np.linalg.norm(solar_uk)
    if ((from_solar < 0.15) & (strength > 1.5)).any():
        return solar_uk
    # One in another direction, as in maps of another frame, is the CMB's only if the bands agree on it.
    fit = fits[strength.argmax()]
    alike = np.sum(np.linalg.norm(fits - fit, axis=1) < 0.05 * np.linalg.norm(fit))
    return fit if np.std(directions @ fit) > _PLAIN_UK and strength.max() > 3 and alike >= enough else None


def _robust_fit(design: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each band, least squares that gives outliers less and less weight, and the scatter about it."""
    weights, columns = np.ones_like(values), np.ascontiguousarray(design.T)
    for _ in range(4):
        fits = np.linalg.solve(weights[:, None] * columns @ design, (weights * values @ design)[..., None])[..., 0]
        residuals = values - fits @ columns
        scatters = _spread(residuals)
        weights = 1 / (1 + (residuals / (2 * scatters[:, None] + 1e-30)) ** 2) ** 2 + 1e-12
    return fits, scatters
