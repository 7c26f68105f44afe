"""The bands combined for r: for little foreground on the scales of tensor modes, and with known statistics.

A map of least variance keeps foregrounds worth r ≈ 0.01, and weights that vary freely over the sky fit the CMB's few
large-scale modes by chance. Here there are two steps, which between them fit only a few numbers to the CMB:

1. One set of weights all but nulls the foregrounds that the CMB-free channels show, and the moments of dust and
   synchrotron (Chluba et al. 2017), which are often too faint to show. The moments bring most of the noise.
2. Dust whose spectrum varies is still polarized along one direction in each pixel. So what the CMB-free channels hold
   across that direction is noise, half of their noise, and it is subtracted again.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cmbnet.ilc.harmonic import covariance
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.responses import responses
from cmbnet.sphere.transforms import analysis, filter_alm
from cmbnet.tensors.footprint import LMAX, Footprint

PIVOT = 40
"""The ℓ at which residuals are quoted."""
_LMIN = 12
_TILT = -1.0  # of each mode's weight in the fit: foregrounds are better seen on large scales
_MODES_PER_AVERSION = 220.0
_DETECTION = 1.5  # times the largest eigenvalue that noise alone tends to give
_TYPICAL = ({"dust": 1.0, "dust_beta": 0.1, "dust_temperature": 0.1}, {"synchrotron": 1.0, "synchrotron_beta": 0.15})
"""The rms that each spectrum is taken to have, per unit of dust and of synchrotron."""
_FOREGROUND_SLOPE = -2.4
_SOFTENING = 0.03  # dust's direction is half trusted where its power is this share of the median


@dataclass(frozen=True, eq=False)
class Split:
    """The coefficients (..., E or B, alm), with no beam, of the halves' mean and of half their difference."""

    total: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> Split:
        """From those of the halves."""
        return cls((first + second) / 2, (first - second) / 2)

    def mixed(self, weights: np.ndarray) -> Split:
        """Combinations of the first axis."""
        return Split(*(np.tensordot(weights.astype(np.float32), alm, 1) for alm in (self.total, self.noise)))


class Recombination:
    """Weights that are fitted to the `bands` inside a footprint. `apply` is linear, and keeps the CMB as it is."""

    tracers: np.ndarray
    """(dust or synchrotron, E or B, alm): each nearly free of the other and of the CMB."""
    weights: np.ndarray
    """(band,): those of the first step."""
    detected: int
    """How many foregrounds the CMB-free channels show."""
    expected_residuals: np.ndarray
    """The C_ℓ in µK² at `PIVOT` that dust and synchrotron would leave, were their moments typical."""
    noise_pattern: np.ndarray
    """(Q or U, Q or U, pixel): the result's relative noise at even depth, which is more along dust's direction."""

    def __init__(self, bands: Split, instrument: Instrument, footprint: Footprint) -> None:
        self._footprint, self._white_share = footprint, _white_share(instrument)
        ell = np.arange(footprint.lmax + 1)
        scale = ell.clip(1) / PIVOT
        self._fit_weight = (ell >= max(_LMIN, footprint.lmin)) * scale**_TILT * self._white_share[ell] ** 2
        count = (2 * ell + 1) * footprint.window.sky_fraction
        modes = (count @ self._fit_weight) ** 2 / (count @ self._fit_weight**2)
        # Noise averages down with the number of modes and a foreground doesn't, so more sky means more nulling.
        aversion = 1 + count[: 2 * PIVOT].sum() / _MODES_PER_AVERSION

        total, noise = self._sums(bands.total), self._sums(bands.noise)
        noise += np.diag(1e-6 * noise.diagonal() + 1e-12 * total.diagonal())
        channels, tracing = _channels(noise), _tracer_weights(instrument, noise)
        self.tracers = bands.mixed(tracing).total
        foreground = channels @ (total - noise) @ channels.T
        powers, axes = linalg.eigh(foreground[1:, 1:])
        seen = powers > _DETECTION * 2 * np.sqrt(2 * len(powers) / modes)
        self.detected = int(seen.sum())
        shown = (foreground[:, 1:] @ axes[:, seen] / np.sqrt(powers[seen])).T
        amplitudes = np.sqrt((tracing @ (total - noise) @ tracing.T).diagonal().clip(0))
        typical = [
            amplitude * np.c_[list(rms.values())] * responses(instrument, list(rms)) @ channels.T
            for amplitude, rms in zip(amplitudes, _TYPICAL, strict=True)
        ]
        # The brightest foregrounds need no guess, and a wrong one would cost noise.
        spectra = np.vstack([shown, *(each[int(self.detected > i) :] for i, each in enumerate(typical))])
        model = aversion * spectra.T @ spectra
        free = np.linalg.solve(model[1:, 1:] + np.eye(len(powers)), model[1:, 0])
        self.weights = channels[0] - free @ channels[1:]

        dust_left, synchrotron_left, shown_left = (
            np.square(each @ np.append(1, -free)).sum() for each in (typical[0][1:], typical[1][1:], shown)
        )
        unit = (self._fit_weight * (2 * ell + 1) * footprint.beam[ell] ** 2) @ scale**_FOREGROUND_SLOPE
        unit *= np.mean(np.square(footprint.apodized))
        self.expected_residuals = np.array([dust_left + shown_left, synchrotron_left]) / unit
        candidates = linalg.orth(np.column_stack([axes[:, seen], free]), rcond=1e-6).T @ channels[1:]
        self._fit_across(bands, candidates, noise, aversion)

    def apply(self, alm: np.ndarray) -> np.ndarray:
        """(E or B, alm) from (band, E or B, alm)."""
        first, second = np.tensordot(np.stack([self.weights, self._across_weights]).astype(np.float32), alm, 1)
        return first - self._across(second)

    def _fit_across(self, bands: Split, candidates: np.ndarray, noise: np.ndarray, aversion: float) -> None:
        """The combination of CMB-free `candidates` whose part across the dust best explains the noise."""
        dust, kept = self._footprint.maps(self.tracers[0]), self._footprint.kept
        power = np.square(dust).sum(axis=0)
        self._along = dust[:, None] * dust / (power + _SOFTENING * np.median(power[kept]) + 1e-30)
        self._across_weights = np.zeros(len(noise))
        if len(candidates):
            mixed = bands.mixed(candidates)
            sums = self._sums(np.concatenate([bands.mixed(self.weights[None]).noise, self._across(mixed.noise)]))
            excess, axes = linalg.eigh(self._sums(self._across(mixed.total)) - sums[1:, 1:])
            foreground = aversion * axes * excess.clip(0) @ axes.T
            self._across_weights = np.linalg.solve(sums[1:, 1:] + foreground, sums[1:, 0]) @ candidates
        both = np.stack([self.weights, self._across_weights * self._white_share[_LMIN]])
        (own, shared), (_, other) = both @ noise @ both.T
        across = np.eye(2)[..., None] - self._along
        pattern = own * np.eye(2)[..., None] - 2 * shared * across + other * np.einsum("ijp,jkp->ikp", across, across)
        self.noise_pattern = 2 * pattern / np.trace(pattern)[kept].mean()

    def _across(self, alm: np.ndarray) -> np.ndarray:
        """The part of (..., E or B, alm) that is polarized across the dust. It mixes scales, so 1/f is kept out."""
        alm, beam = filter_alm(alm, self._white_share), self._footprint.beam
        along = analysis(np.einsum("ijp,...jp->...ip", self._along, self._footprint.maps(alm)), LMAX)
        return alm - filter_alm(along, beam / (beam**2 + 1e-3))

    def _sums(self, alm: np.ndarray) -> np.ndarray:
        """(field, field): the weighted sums of products of the fields' pure B modes."""
        footprint = self._footprint
        pure = np.stack([footprint.window.alm(maps, footprint.lmax)[1:] for maps in footprint.maps(alm)])
        return np.tensordot(self._fit_weight, covariance(pure[0], pure[1:])[0], 1)


def _tracer_weights(instrument: Instrument, noise: np.ndarray) -> np.ndarray:
    """(dust or synchrotron, band): the least noise at a unit response to one, and none to the other or the CMB."""
    spectra = np.vstack([np.ones(len(noise)), responses(instrument, ["dust", "synchrotron", "dust_beta"])])
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    dust, synchrotron = (np.linalg.pinv(whiten @ spectra[:count].T) @ whiten for count in (3, 3 + (len(noise) > 4)))
    return np.stack([dust[1], synchrotron[2]])


def _white_share(instrument: Instrument) -> np.ndarray:
    """(ℓ,): the share of the deepest bands' stated noise that isn't 1/f."""
    ell = np.arange(LMAX + 1).clip(1)
    excess = [(band.ell_knee / ell) ** band.alpha for band in instrument.bands]
    return 1 / (1 + np.average(excess, axis=0, weights=instrument.depths_uk_arcmin(spin=2) ** -2.0))


def _channels(noise: np.ndarray) -> np.ndarray:
    """(channel, band): the CMB with the least noise, then CMB-free channels whose noise is independent and one."""
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    cmb = whiten.sum(axis=1)
    return np.vstack([cmb / (cmb @ cmb), linalg.null_space(cmb[None]).T]) @ whiten
