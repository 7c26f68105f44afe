"""Bringing maps to the working resolution and to Galactic coordinates."""

import ducc0
import numpy as np

from cmbnet.resources import threads
from cmbnet.sphere import beams
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.ordering import pixel_vectors, regrade
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis


def resample(
    maps: np.ndarray,
    nside: int,
    *,
    valid: np.ndarray | None = None,
    frame: str = "G",
    pixel_window: bool = True,
    window: np.ndarray | None = None,
) -> np.ndarray:
    """Maps (stokes, pixel) in frame G, C or E, as Galactic maps at an Nside no finer than theirs.

    The work is done in harmonic space, up to ℓ = 3 Nside - 1, after filling the pixels outside `valid`. With
    `pixel_window`, the maps' own pixel window is exchanged for that of `nside`. `window` is a further factor per ℓ.
    """
    native, lmax, spin = nside_of(maps), 3 * nside - 1, 2 * (len(maps) - 1)
    if native == nside and frame == "G" and window is None:
        return maps
    if valid is not None:
        maps = inpaint(maps, valid)
    window = np.ones(lmax + 1) if window is None else window
    if pixel_window:
        window = window * beams.pixel_window(nside, lmax, spin=spin) / beams.pixel_window(native, lmax, spin=spin)
    if spin and frame != "G":
        # A constant in Q or U would turn into a pattern, so it is taken out for good.
        maps, level = maps - _evident_offset(maps, valid), np.zeros(1, maps.dtype)
    else:
        level = _zero_level(maps, rings=native // nside)
    # Quadrature alone is accurate far below the maps' own band limit.
    iterations = {1: 3, 2: 1}.get(native // nside, 0)
    alm = filter_alm(analysis(maps - level, lmax, iterations=iterations), window)
    if frame != "G":
        from healpy.rotator import coordsys2euler_zyz

        angles = coordsys2euler_zyz([frame, "G"])
        alm = np.stack([ducc0.sht.rotate_alm(part, lmax, *angles, nthreads=threads()) for part in alm])
    return synthesis(alm, nside) + level


def _zero_level(maps: np.ndarray, *, rings: int) -> np.ndarray:
    """(stokes, 1): a constant to carry past the transforms, which would scatter it into other multipoles.

    The sky's own Q and U turn twice around a pole, so their mean over the first rings is the zero level alone.
    """
    cap = 2 * rings * (rings + 1)
    sample = maps if len(maps) == 1 else np.concatenate([maps[:, :cap], maps[:, -cap:]], axis=1)
    return sample.mean(axis=1, keepdims=True, dtype=np.float64).astype(maps.dtype)


def _evident_offset(maps: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """(stokes, 1): the constant in Q and in U where the rings around the poles agree on one, and otherwise zero."""
    sizes = 4 * np.arange(1, max(nside_of(maps) // 16, 3) + 1)
    north = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
    rings = [ring for ring in (*north, *(-1 - ring for ring in north)) if valid is None or valid[ring].all()]
    if len(rings) < 3:
        return np.zeros(1, maps.dtype)
    means = np.stack([maps[:, ring].mean(axis=1, dtype=np.float64) for ring in rings], axis=1)
    # The sky's own mean over a ring grows as the square of the ring's size.
    sizes = np.array([ring.size for ring in rings])
    offset = np.polynomial.polynomial.polyfit(sizes**2, means.T, 1, w=np.sqrt(sizes))[0, :, None]
    return np.where(np.abs(offset) > 4 * means.std(axis=1, keepdims=True), offset, 0).astype(maps.dtype)


def resample_mask(mask: np.ndarray, nside: int, *, frame: str = "G") -> np.ndarray:
    """A boolean map as a Galactic one at any Nside. A pixel is kept only if all that it draws on is."""
    if mask.all():
        return np.ones(12 * nside**2, bool)
    mask = regrade(mask, nside)
    if frame == "G":
        return mask
    from healpy import get_interp_val

    return get_interp_val((~mask).astype(np.float32), *angles_in(frame, nside)) == 0


def angles_in(frame: str, nside: int) -> tuple[np.ndarray, np.ndarray]:
    """The colatitude and longitude, in frame C or E, of every Galactic RING pixel."""
    from healpy import Rotator

    colatitude, longitude = ducc0.healpix.vec2ang(pixel_vectors(nside) @ Rotator(coord=["G", frame]).mat.T).T
    return colatitude, longitude
