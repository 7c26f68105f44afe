"""Windows for spectra on a cut sky, and B modes that no E mode leaks into."""

import math

import ducc0
import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.resources import threads
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.masks import apodize
from cmbnet.sphere.transforms import analysis, filter_alm, lmax_of, nside_of, synthesis

type Edge = tuple[float, float]


def eth_squared(ell: np.ndarray) -> np.ndarray:
    """sqrt((ℓ + 2)! / (ℓ - 2)!), by which ð² scales a harmonic."""
    ell = ell.astype(float)
    return np.sqrt(np.abs((ell - 1) * ell * (ell + 1) * (ell + 2)))


def _pixel_deg(mask: np.ndarray) -> float:
    return math.degrees(math.sqrt(4 * np.pi / mask.size))


def scalar_window(mask: np.ndarray) -> np.ndarray:
    """A taper of a degree or three pixels: enough to keep the acoustic peaks out of the damping tail."""
    return apodize(mask, max(1.0, 3 * _pixel_deg(mask)))


class PureWindow:
    """A window that is smooth enough to differentiate twice, for the pure B modes of Smith 2006 (astro-ph/0511629).

    A taper in the distance to the edge has kinks at corners, whose derivatives ring into the cut. This window is the
    mask's interior under a Gaussian, so it is band-limited and has fallen by four standard deviations at the edge.
    `weights`, such as a function of the hits, multiply the interior before it is smoothed. `edge_deg` sets the
    interior's margin and the Gaussian's σ, for maps that have no power on the pixels' scale and so allow less of both.
    """

    def __init__(self, mask: np.ndarray, weights: np.ndarray | None = None, edge_deg: Edge | None = None) -> None:
        nside = nside_of(mask)
        interior, margin_deg = _interior(mask, edge_deg[0] if edge_deg else None)
        if weights is not None:
            interior = interior * weights / weights[interior].max()
        sigma_deg = edge_deg[1] if edge_deg else margin_deg / 4
        lmax = min(3 * nside - 1, math.ceil(6 / math.radians(sigma_deg)))
        smoothing = gaussian_beam(60 * sigma_deg * math.sqrt(8 * math.log(2)), lmax)
        self.alm = filter_alm(analysis(interior[None].astype(np.float64), lmax), smoothing)
        self.values = synthesis(self.alm, nside)[0].astype(np.float32) * mask
        self._rings = ducc0.healpix.Healpix_Base(nside, "RING").sht_info()
        ell = np.arange(lmax + 1)
        gradient = np.concatenate([self.alm, 0 * self.alm])
        first = filter_alm(gradient, -np.sqrt(ell * (ell + 1.0)))
        self._eth = ducc0.sht.synthesis(alm=first, lmax=lmax, spin=1, nthreads=threads(), **self._rings).astype("f4")
        self._eth2 = synthesis(filter_alm(gradient, -eth_squared(ell)), nside).astype("f4")

    def purify(self, maps: np.ndarray, pseudo_b: np.ndarray) -> np.ndarray:
        """Pure B coefficients, from (Q, U) and the B coefficients of the window times them.

        They are those of the window times the scalar ð̄²-curl of the polarization, integrated by parts so that only
        the window is differentiated.
        """
        lmax = lmax_of(pseudo_b)
        q, u = maps
        vector = np.stack([q * self._eth[0] + u * self._eth[1], u * self._eth[0] - q * self._eth[1]])
        first = ducc0.sht.adjoint_synthesis(map=vector, lmax=lmax, spin=1, nthreads=threads(), **self._rings)[1]
        second = analysis((u * self._eth2[0] - q * self._eth2[1])[None], lmax)[0]
        ell = np.arange(lmax + 1)
        inverse = np.divide(1, eth_squared(ell), out=np.zeros(lmax + 1), where=ell >= 2)
        first_scale = 2 * np.sqrt(ell * (ell + 1.0)) * inverse * 4 * np.pi / q.size
        return pseudo_b + filter_alm(first, first_scale) - filter_alm(second, inverse)


def _interior(mask: np.ndarray, chosen_deg: float | None) -> tuple[np.ndarray, float]:
    """The pixels that lie a margin inside the mask, and that margin: the widest that keeps enough of the sky.

    A wide margin lowers the noise of pure B at low ℓ, and under eight pixels the window starts to alias.
    """
    pixel_deg = _pixel_deg(mask)
    margins = {max(margin, 8 * pixel_deg) for margin in (3.0, 1.5, 0.75)}
    choices = [(margin, 0.5) for margin in sorted(margins, reverse=True)] + [(5 * pixel_deg, 0.0)]
    for margin_deg, share in [(chosen_deg, 0.0)] if chosen_deg else choices:
        interior = apodize(mask, min(margin_deg, 180)) > 0.9999
        if interior.sum() > share * mask.sum():
            return interior, margin_deg
    raise CmbnetError("no pixel lies five pixels inside the mask, as EE and BB need: use a wider mask or more Nside")
