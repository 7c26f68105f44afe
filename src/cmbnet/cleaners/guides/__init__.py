"""The shipped network's first step: a needlet ILC, and eight CMB-free maps that guide its correction."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cmbnet.cleaners.guides.filters import NUMBERS, SIZES, guide_filters
from cmbnet.cleaners.guides.model import SkyModel
from cmbnet.ilc.combination import Combination, Parts, aliased_alike, needlet_weights
from cmbnet.ilc.faint import FaintSky
from cmbnet.nets.settings import COARSE_GUIDES, FINE_GUIDES
from cmbnet.observations import Observations
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.mixing import combine_alm
from cmbnet.sphere.ordering import central_pixels
from cmbnet.sphere.spectra import cross_spectrum
from cmbnet.sphere.transforms import filter_alm, synthesis, truncate_alm
from cmbnet.units import pixel_arcmin

FINEST_NSIDE = 512
"""The network works at this Nside at most. Smaller scales are the ILC's."""
WIDEST_BEAM_PIXELS = 3.6
CONTEXT = 1 + FINE_GUIDES + COARSE_GUIDES + SIZES + NUMBERS + 4
_SAMPLE_NSIDE = 32


class Guided(NamedTuple):
    """Maps in µK."""

    ilc: np.ndarray
    """(stokes, pixel) at the observations' Nside."""
    fine: np.ndarray
    """(guide, stokes, pixel) at the network's Nside."""
    coarse: np.ndarray
    """Likewise at half that Nside."""


@dataclass(frozen=True, eq=False)
class Guides:
    """A linear map from the bands to `Guided` maps, fitted to one sky."""

    ilc: Combination
    weights: np.ndarray
    """(stokes, ℓ, guide, free channel)."""
    nside: int
    """The network's."""

    @classmethod
    def fit(cls, observations: Observations, nulls: np.ndarray | None = None) -> tuple[Self, Guided, Facts]:
        """None of the maps responds to the (spectrum, band) `nulls`."""
        n_stokes, nside = observations.maps.shape[1], working_nside(observations)
        seen: list[list[tuple[np.ndarray, FaintSky]]] = [[] for _ in range(n_stokes)]
        lean = aliased_alike(observations)  # then two shortcuts save a third of the time, and cost little
        ilc, parts = Combination.fit_parts(
            observations,
            "nilc",
            nulls=nulls,
            watch=lambda stokes, *needlet: seen[stokes].append(needlet),
            rough=lean,
            merge_top=lean,
        )
        matrix = ilc.matrix.transpose(2, 0, 1).copy()
        matrix[:, 0] -= np.einsum("lc,lcb->lb", ilc.weights[0], matrix[:, 1:])
        model, lmax = SkyModel(observations, matrix), min(observations.lmax, 3 * nside - 1)
        filters = [
            guide_filters(model, needlets, power, lmax=lmax, uncertainty=observations.uncertainty)
            for needlets, power in zip(seen, cross_spectrum(parts.combined, parts.combined), strict=True)
        ]
        guides = cls(ilc, np.array([each.weights[: lmax + 1] for each in filters], np.float32), nside)
        guided = guides._maps(parts, observations)
        context = _context(observations, guided, np.mean([each.facts for each in filters], axis=0), nside)
        return guides, guided, Facts(context, math.sqrt(np.mean([each.beyond_uk**2 for each in filters])))

    def __call__(self, observations: Observations) -> Guided:
        return self._maps(self.ilc.parts(observations), observations)

    def weights_at(self, ell: np.ndarray, directions: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """As for a `Combination`, of the ILC less the guides times (guide, ℓ, point) weights."""
        ilc, top = self.ilc, self.weights.shape[1] - 1
        taken = taken * (ell <= top)[:, None]
        taken[FINE_GUIDES:] *= np.interp(ell, np.arange(self._smoothing.size), self._smoothing, right=0)[:, None]
        free = np.einsum("glp,slgc->sclp", taken, self.weights[:, np.minimum(ell, top)], optimize=True)
        free -= taken[0] * needlet_weights(ilc.needlets, ilc.weights.shape, ell, directions)
        change = np.einsum("cbl,sclp->sblp", ilc.matrix[1:, :, ell], free, optimize=True)
        return ilc.weights_at(ell, directions) - change

    @property
    def _smoothing(self) -> np.ndarray:
        """Of the coarse guides."""
        half = self.nside // 2
        return gaussian_beam(1.5 * pixel_arcmin(half), min(self.weights.shape[1], 3 * half) - 1)

    def _maps(self, parts: Parts, observations: Observations) -> Guided:
        lmax, smoothing = self.weights.shape[1] - 1, self._smoothing
        alm = combine_alm(_up_to(parts.free, lmax), self.weights)
        alm[0] += _up_to(parts.combined - parts.start, lmax)
        coarse = synthesis(filter_alm(truncate_alm(alm[FINE_GUIDES:], smoothing.size - 1), smoothing), self.nside // 2)
        return Guided(self.ilc.to_map(parts.combined, observations), synthesis(alm[:FINE_GUIDES], self.nside), coarse)


class Facts(NamedTuple):
    """What is known of a sky as a whole, without its truth."""

    context: np.ndarray
    """Logarithms: of the error that is expected on the faint sky in µK, of the guides' sizes over that, and so on."""
    beyond_uk: float
    """The error that is expected on the scales that are too small for the network's pixels."""


def working_nside(observations: Observations) -> int:
    """The network's Nside for these maps."""
    nside = min(observations.nside, FINEST_NSIDE)
    while nside > _SAMPLE_NSIDE and observations.instrument.target_fwhm_arcmin > WIDEST_BEAM_PIXELS * pixel_arcmin(
        nside
    ):
        nside //= 2
    return nside


def _up_to(alm: np.ndarray, lmax: int) -> np.ndarray:
    return alm if alm.shape[-1] == (lmax + 1) * (lmax + 2) // 2 else truncate_alm(alm, lmax)


def _context(observations: Observations, guided: Guided, facts: np.ndarray, nside: int) -> np.ndarray:
    sample = min(_SAMPLE_NSIDE, nside // 2)
    inside = observations.kept[central_pixels(observations.nside, sample)]
    inside |= not inside.any()
    values = [
        np.take(maps, central_pixels(own, sample)[inside], axis=-1)
        for maps, own in ((guided.fine, nside), (guided.coarse, nside // 2))
    ]
    sizes = np.quantile(np.abs(np.concatenate(values)), 0.4, axis=(1, 2)) / 0.524  # the rms of a Gaussian
    unit = math.sqrt(math.exp(2 * facts[0]) + sizes[0] ** 2 + 1e-12)
    relative = np.r_[np.log(sizes / unit + 0.01), (facts[:SIZES] - math.log(unit)).clip(-6, 8)]
    beam = abs(observations.target_beam[min(2 * nside, observations.lmax)])
    sky = [
        math.log(nside / 128),
        math.log(beam + 0.01),
        math.log(max(observations.kept.mean(), 0.01)),
        2.0 * (len(guided.ilc) - 1),
    ]
    return np.array([math.log(unit), *relative, *(0.5 * facts[SIZES:]), *sky], np.float32)
