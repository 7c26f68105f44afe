"""Maps that repeat themselves or each other, where they should hold data of their own."""

import itertools
from collections.abc import Mapping

import numpy as np
from ducc0.healpix import Healpix_Base

from cmbnet.errors import CmbnetError
from cmbnet.observations.maps import BandMaps

_SAMPLES = 4000
_SAME = 1e-5  # of a map's scatter: what rounding leaves of the difference between two copies
_GAUSSIAN_SIGMAS = 6.0


def sample_pixels(kept: np.ndarray) -> np.ndarray:
    """A few thousand kept pixels from all over the map."""
    pixels = np.flatnonzero(kept)
    return pixels[:: 1 + pixels.size // _SAMPLES]


def refuse_repeated_bands(bands: BandMaps) -> None:
    """Refuse one map given for two bands, in any unit and at any zero level."""
    values = bands.maps[..., sample_pixels(bands.kept)].astype(float)
    values = (values - np.median(values, axis=-1, keepdims=True)).reshape(len(values), -1)
    # A simulated CMB with nothing else in it is rightly the same in every band. The Galaxy's peaks give a copy away.
    rms = values[0].std()
    if np.abs(values - values[0]).max() <= rms and np.abs(values[0]).max() <= _GAUSSIAN_SIGMAS * rms:
        return
    for i, j in itertools.combinations(range(len(values)), 2):
        if _are_copies(values[i], values[j]):
            raise CmbnetError(f"bands {bands.names[i]} and {bands.names[j]} hold the same map: give each its own")


def refuse_shared_data(sets: Mapping[str, BandMaps]) -> None:
    """Refuse a map that is in two of these sets, such as both halves: their noise must be independent."""
    pixels = sample_pixels(np.logical_and.reduce([bands.kept for bands in sets.values()]))
    values = {
        (role, name): (sample := one[:, pixels].astype(float)) - np.median(sample, axis=-1, keepdims=True)
        for role, bands in sets.items()
        for name, one in zip(bands.names, bands.maps, strict=True)
        if pixels.size
    }
    for first, second in itertools.combinations(values, 2):
        if first[0] != second[0] and _are_copies(values[first].ravel(), values[second].ravel()):
            raise CmbnetError(
                f"band {first[1]} of {first[0]} and band {second[1]} of {second[0]} hold the same map: "
                "give splits of the data whose noise is independent"
            )


def refuse_coarse_pixels(bands: BandMaps) -> None:
    """Refuse a map whose pixels repeat those of a lower Nside, as `ud_grade` leaves them."""
    if bands.nside < 2:
        return
    base = Healpix_Base(bands.nside, "RING")
    siblings = base.nest2ring((base.ring2nest(sample_pixels(bands.kept)) // 4 * 4)[:, None] + np.arange(4))
    siblings = siblings[bands.kept[siblings].all(axis=1)]
    for name, values in zip(bands.names, bands.maps[:, 0, siblings], strict=True):
        if len(siblings) > 10 and np.ptp(values) > 0 and np.mean(np.ptp(values, axis=1) == 0) > 0.9:
            raise CmbnetError(
                f"band {name} was raised to Nside {bands.nside} by repeating its pixels, so it lacks the small scales: "
                "give the map at its own Nside, and work at that with nside="
            )


def _are_copies(first: np.ndarray, second: np.ndarray) -> bool:
    size = np.median(np.abs(second))
    if first.size < 12 or not size or not first.any():
        return False
    scale = np.vdot(first, second) / np.vdot(first, first)
    return bool(np.median(np.abs(second - scale * first)) < _SAME * size)
