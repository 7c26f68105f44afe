"""Noticing that a map's values can't be the sky in the unit or the order that is claimed for them."""

from functools import lru_cache

import ducc0
import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.sphere.fits.table import MapTable
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import H_OVER_K_K_PER_GHZ, cmb_per_rj, pixel_arcmin

_TOLERANCE = 30
"""Half way, in logarithm, to the factor of 1000 between K, mK and µK."""
_UNKNOWN_NOISE_UK = 100


def check_amplitude(
    maps: np.ndarray,
    valid: np.ndarray,
    name: str,
    *,
    unit: str = "µK_CMB",
    fix: str = "convert it to µK_CMB",
    ghz: float | None = None,
    noise_uk: float | None = None,
) -> None:
    """Refuse maps (stokes, pixel) in µK that are constant, or orders of magnitude from the sky at this frequency.

    `noise_uk` is the band's nominal rms in a pixel, which the maps need not have. The rest words the error.
    """
    stride = max(int(np.count_nonzero(valid)) // 20_000, 1) | 1  # odd, so as not to follow the rings
    samples = np.sort(maps[:, ::stride][:, valid[::stride]])
    if samples.shape[1] < 32:
        return
    if (constant := samples[:, 0] == samples[:, -1]).any():
        value = samples[constant.argmax(), 0]
        raise CmbnetError(f"{name} is constant, at {value:.3g} µK, so it holds no sky: check how it was made")
    sample = samples[0]
    spread = _quiet_spread(sample) or _quiet_spread(np.unique(sample))
    polarized = len(maps) > 1
    galaxy = 0 if ghz is None else _quiet_galaxy_uk(ghz) * (0.05 if polarized else 1)
    # The faintest sky is the CMB alone. In Q and U that is lensing's B modes, like noise of 5 µK arcmin up to 0.4 µK.
    # The bound rises towards them for a band whose noise, if it were in mK, would pass for them.
    low = 60 / _TOLERANCE
    if polarized:
        low = min(max(0.02, (noise_uk or 0) / _TOLERANCE**2), 0.1, 1 / pixel_arcmin(nside_of(maps)))
    # A simulation may have no Galaxy. One that has shows it by the long tail of its values.
    if np.ptp(np.quantile(sample, [0.005, 0.995])) > 30 * spread:
        low = max(low, galaxy / 3 / _TOLERANCE)
    # A small patch may have no quiet sky, if it lies in the Galactic plane.
    galaxy *= min(1 / valid.mean(), 100)
    high = _TOLERANCE * np.linalg.norm([8 if polarized else 150, galaxy, noise_uk or _UNKNOWN_NOISE_UK])
    if not low <= spread <= high:
        raise CmbnetError(
            f"{name} can't be in {unit}, as its quiet sky varies by {spread:.2g} µK_CMB, "
            f"where {low:.2g} to {high:.2g} is plausible: {fix}"
        )


def _quiet_spread(ordered: np.ndarray) -> float:
    """σ from the narrowest range that holds a quarter of the values, which ignores the zero level and the Galaxy."""
    quarter = max(len(ordered) // 4, 1)
    return float(np.min(ordered[quarter:] - ordered[:-quarter])) / 0.637


def _quiet_galaxy_uk(ghz: float) -> float:
    """The rough scatter of synchrotron and of 20 K dust at intermediate latitudes."""
    x = H_OVER_K_K_PER_GHZ / 20
    dust_rj = 20 * (ghz / 353) ** 2.55 * np.expm1(x * 353) / np.expm1(x * ghz)
    return float((60 * (ghz / 23) ** -3 + dust_rj) * cmb_per_rj(ghz))


def seems_nested(values: np.ndarray, valid: np.ndarray) -> bool:
    """Whether a (pixel,) map that should be in RING order is plainly in NESTED order."""
    return _smoother_if(values, valid, is_nested=True)


def check_ordering(values: np.ndarray, valid: np.ndarray, table: MapTable) -> None:
    """Refuse a map, already put in RING order by its header, that the other ORDERING plainly suits better."""
    if _smoother_if(values, valid, is_nested=not table.nested):
        stated, true = ("NESTED", "RING") if table.nested else ("RING", "NESTED")
        raise CmbnetError(
            f"{table.path} has ORDERING = {stated}, but its values are in {true} order: "
            "correct the card, for example with astropy.io.fits.setval"
        )


def _smoother_if(values: np.ndarray, valid: np.ndarray, *, is_nested: bool) -> bool:
    """Whether neighbouring pixels agree far better if the map is NESTED, or else if it was needlessly reordered."""
    triples = _neighbours_in_each_order(nside_of(values), is_nested)
    usable = triples if valid.all() else triples[:, valid[triples].all(axis=0)]
    first, *neighbours = values[usable[:, :: 1 + usable.shape[1] // 10_000]]
    if first.size < 100:
        return False
    claimed, other = np.quantile(np.abs(first - neighbours), 0.75, axis=1)
    return bool(other < min(0.75, np.exp(-7 / np.sqrt(first.size))) * claimed)  # the second bound is 5σ for pure noise


@lru_cache(maxsize=4)
def _neighbours_in_each_order(nside: int, is_nested: bool) -> np.ndarray:
    """(3, sample): pixels, their northern neighbours in the claimed order, and those in the other order."""
    base, size = ducc0.healpix.Healpix_Base(nside, "RING"), 12 * nside**2
    pixels = np.arange(0, size, max(size // 100_000, 1) | 1)
    north = base.neighbors(pixels)[:, 3]
    pairs = np.stack([pixels, north])[:, north >= 0]
    first, other = base.ring2nest(pairs) if is_nested else base.nest2ring(pairs)
    claimed = base.neighbors(first)[:, 3]
    # Pairs that share a ring in the claimed order prove nothing, as the Galaxy varies little along one.
    return np.stack([first, claimed, other])[:, (np.abs(first - other) > 16 * nside) & (claimed >= 0)]
