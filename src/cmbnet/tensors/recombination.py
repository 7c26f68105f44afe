"""The bands combined for r: for little foreground on the scales of tensor modes, and with known statistics.

A map of least variance keeps foregrounds worth r ≈ 0.01, and weights that vary freely over the sky fit the CMB's few
large-scale modes by chance. Here there are three steps, which between them fit only a few numbers to the CMB:

1. One set of weights nulls dust and synchrotron. It leaves channels that hold neither them nor the CMB.
2. Those channels show how the two spectra change over the sky, and so what the weights leave. That is subtracted.
3. Whatever still follows one of these templates, in both halves, is subtracted too. This needs no spectrum.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.responses import responses
from cmbnet.rng import generator
from cmbnet.spectra.weights import smoothed
from cmbnet.sphere.transforms import alm_ell, analysis, filter_alm
from cmbnet.tensors.footprint import LMAX, Footprint
from cmbnet.tensors.moments import MomentFilter

PIVOT = 40
"""The ℓ at which residuals are quoted."""
_LMIN = 12
_TILT = -0.5  # of each mode's weight in the fits: foregrounds are better seen on large scales
_SLOPES = (-2.4, -2.8)  # of dust's and synchrotron's C_ℓ
_RESIDUAL_SLOPES, _KNEE = (-1.7, -1.7, 0.0), 4.0  # of what is left of them and of sources, which flattens below this ℓ
_MOMENTS = ("dust_beta", "dust_temperature", "dust_beta", "synchrotron_beta")
"""The third is polarized at 45° to the dust, as a second cloud along the line of sight may be."""
_TYPICAL_RMS, _GROUPS = np.array([0.05, 0.05, 0.02, 0.1]), np.array([0, 0, 1, 2])  # a group is measured as one
_LEAST_RMS = np.array([0.02, 0.04, 0.0, 0.04])
_MODES_PER_AVERSION, _LEAST_AVERSION = 800.0, 4.5
_BAND_COUNTS, _LEFT_OVER_SIMULATED = (6, 15), (0.9, 0.4)
"""What so_sat and LiteBIRD leave of Galaxies of `sky=random`, over what the simulation of the second step leaves."""
_RESIDUAL_ERROR = 0.27  # likewise
_DETECTION = 1.5  # times the largest eigenvalue that noise alone tends to give
_PATTERN_DEG = 5.0
_BRIGHTEST = 30.0  # times the median power of dust: brighter sky isn't trusted more


@dataclass(frozen=True, eq=False)
class Split:
    """The coefficients (..., E or B, alm), with no beam, of the halves' mean and of half their difference."""

    total: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> Split:
        """From those of the halves."""
        return cls((first + second) / 2, (first - second) / 2)

    @property
    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        return self.total + self.noise, self.total - self.noise

    def mixed(self, weights: np.ndarray) -> Split:
        """Combinations of the first axis."""
        return Split(_mixed(weights, self.total), _mixed(weights, self.noise))


class Recombination:
    """A combination that is fitted to the `bands` inside a footprint. It keeps the CMB exactly as it is."""

    cmb: Split
    """Those bands, combined."""
    tracers: Split
    """(dust or synchrotron, E or B, alm): each free of the other and of the CMB."""
    brightness: list[np.ndarray]
    """The local power of dust and of synchrotron, whose means in the footprint's window are one."""
    expected_residuals: np.ndarray
    """The C_ℓ in µK² at `PIVOT` that dust and synchrotron leave, from a simulation whose spectra vary as these do."""
    residual_errors: np.ndarray
    source_ratio: float
    """A radio source's flux in the result over that in synchrotron's tracer."""
    largest_noise: np.ndarray
    """(pattern, E or B, alm): see `MomentFilter.largest_noise`."""
    doubtful: np.ndarray
    """(template, E or B, alm): what the third step took out. It may not hold for scales larger than were fitted."""

    def __init__(self, bands: Split, instrument: Instrument, footprint: Footprint) -> None:
        self._footprint, self._white_share = footprint, _white_share(instrument)
        ell = np.arange(footprint.lmax + 1)
        weight = (ell >= max(_LMIN, footprint.lmin)) * (ell.clip(1) / PIVOT) ** _TILT * self._white_share[ell] ** 2
        count = (2 * ell + 1) * footprint.window.sky_fraction
        self._modes = (count @ weight) ** 2 / (count @ weight**2)
        self._fit_weight = weight / (weight * (2 * ell + 1) @ footprint.beam[ell] ** 2) / np.mean(footprint.apodized**2)
        # Noise averages down with the number of modes and a foreground doesn't, so more sky means more nulling.
        aversion = max(1 + count[: 2 * PIVOT].sum() / _MODES_PER_AVERSION, _LEAST_AVERSION)

        signal, noise = self._covariances(bands)
        noise += np.diag(1e-6 * noise.diagonal() + 1e-12 * np.abs(signal.diagonal()))
        spectra = _spectra(instrument, signal, noise)
        self._weights, free = _separation(spectra, noise)
        self.tracers, radio = bands.mixed(self._weights[1:]), self._weights @ responses(instrument, ["radio"])[0]
        self.source_ratio = float(radio[0] / radio[2])
        powers, noises = ((self._weights @ each @ self._weights.T).diagonal()[1:] for each in (signal, noise))
        filters = np.stack(list(map(_wiener, powers, 2 * noises, _SLOPES, strict=True)))
        in_halves = footprint.maps(filter_alm(np.stack(self.tracers.halves), filters[:, None]))
        foregrounds = in_halves.mean(axis=0)
        local = (smoothed(np.square(each).sum(axis=0) + 1e-30, footprint.kept, _PATTERN_DEG) for each in foregrounds)
        self.brightness = [power / np.average(power, weights=footprint.apodized**2) for power in local]

        moments = responses(instrument, _MOMENTS)
        seen = moments @ free.T
        self._projection = seen @ free
        likely = self._likely_filter(bands, foregrounds, seen @ seen.T)
        self._filter = replace(likely, aversion=aversion)
        powers, axes = linalg.eigh(free @ signal @ free.T)
        self._plain = np.vstack([self._weights, axes[:, powers > self._threshold(len(powers))].T @ free])
        self._amounts = np.r_[1, np.zeros(len(self._plain) - 1), -moments @ self._weights[0]]
        drawn = self._unsmoothed(likely.drawn(generator(0, "bmodes/moments")))
        left = [self.apply(_mixed(moments[part].T, drawn[part])) for part in (slice(-1), slice(-1, None))]
        simulated = self._mean_cl(np.stack(left)).diagonal() / self._mean_of(residual_shapes()[:2])
        self.expected_residuals = simulated * np.interp(len(noise), _BAND_COUNTS, _LEFT_OVER_SIMULATED)
        self.residual_errors = simulated * _RESIDUAL_ERROR

        # Each half has its own carriers. Shared ones would bring noise to both, which is worth up to r = ±0.001.
        own_filters = (replace(self._filter, carriers=_carriers(*each)) for each in in_halves)
        parts = Split.of(*map(self._parts, bands.halves, own_filters, strict=True))
        still_there, in_noise = self._still_there(parts, aversion)
        self._amounts[1:] -= still_there
        cmb = parts.mixed(self._amounts)
        self.cmb = Split(cmb.total, cmb.noise - _mixed(in_noise, parts.total[1:]))
        self.largest_noise = self._unsmoothed(self._filter.largest_noise(self._amounts[-len(moments) :]))
        self.doubtful = parts.total[1:] * still_there[:, None, None].astype(np.float32)

    def apply(self, alm: np.ndarray) -> np.ndarray:
        """(E or B, alm) from other (band, E or B, alm). It is linear, to the filter's precision."""
        return _mixed(self._amounts, self._parts(alm, self._filter))

    def _likely_filter(self, bands: Split, foregrounds: np.ndarray, overlaps: np.ndarray) -> MomentFilter:
        """The filter of `_MOMENTS` whose priors are as wide as the bands show them to be."""
        footprint, power = self._footprint, np.square(foregrounds[0]).sum(axis=0) + 1e-30
        weights = footprint.kept * footprint.taper / footprint.variance
        weights = weights / (1 + power / (_BRIGHTEST * np.median(power[footprint.kept])))
        typical = MomentFilter(_carriers(*foregrounds), overlaps, weights.astype(np.float32), _TYPICAL_RMS)
        found = typical.measured(self._projected(bands.total), self._projected(bands.noise), _GROUPS)
        return replace(found, rms=np.hypot(found.rms, _LEAST_RMS))

    def _projected(self, alm: np.ndarray) -> np.ndarray:
        """The filter mixes scales, so 1/f noise is kept out of it."""
        return self._footprint.maps(filter_alm(_mixed(self._projection, alm), self._white_share))

    def _parts(self, alm: np.ndarray, moments: MomentFilter) -> np.ndarray:
        """(part, E or B, alm): the first step's CMB, then the templates that are free of it."""
        return np.concatenate([_mixed(self._plain, alm), self._unsmoothed(moments(self._projected(alm)))])

    def _unsmoothed(self, maps: np.ndarray) -> np.ndarray:
        """The coefficients of working maps."""
        beam = self._footprint.beam
        return filter_alm(analysis(maps, LMAX), beam / (beam**2 + 1e-3))

    def _still_there(self, parts: Split, aversion: float) -> tuple[np.ndarray, np.ndarray]:
        """(template,): how much of each the second step leaves, in those combinations that hold more than noise.

        The filter's noise looks like the templates too, so the fit takes some of it out of the halves' mean. Their
        difference must lose as much, which is the second result, or their cross-spectrum would be too low.
        """
        size = len(parts.total)
        both = self._mean_cl(np.concatenate([parts.total, parts.noise]))
        noise, by_chance = both[size:, size:], both[size:, :size]
        signal = both[:size, :size] - noise
        scale = 1 / np.sqrt(noise.diagonal()[1:] + 1e-9 * np.abs(signal.diagonal()[1:]) + 1e-100)
        scaled = [each[1:, 1:] * np.outer(scale, scale) for each in (signal, noise)]
        powers, axes = linalg.eigh(scaled[0], scaled[1] + 1e-3 * np.eye(scale.size))
        seen = powers > self._threshold(powers.size)
        axes = axes[:, seen] * scale[:, None]
        inverse = axes / (aversion * powers[seen] + 1) @ axes.T
        found, false = (
            self._amounts @ each[:, 1:] @ inverse for each in (aversion * signal + noise, aversion * by_chance)
        )
        return found, false

    def _threshold(self, count: int) -> float:
        """The power over the noise's above which one of so many fields holds a foreground."""
        return _DETECTION * 2 * np.sqrt(2 * count / self._modes)

    def _covariances(self, fields: Split) -> tuple[np.ndarray, np.ndarray]:
        """The `_mean_cl` that the halves share, and that of the noise in their mean."""
        noise = self._mean_cl(fields.noise)
        return self._mean_cl(fields.total) - noise, noise

    def _mean_cl(self, alm: np.ndarray) -> np.ndarray:
        """(field, field): the cross-spectra of the fields' pure B modes, averaged over ℓ."""
        footprint, ell = self._footprint, alm_ell(self._footprint.lmax)
        root = np.sqrt(self._fit_weight[ell] * np.where(np.arange(ell.size) > footprint.lmax, 2, 1))
        pure = np.stack([footprint.window.alm(maps, footprint.lmax)[1] for maps in footprint.maps(alm)]) * root
        return pure.view(float) @ pure.view(float).T

    def _mean_of(self, cl: np.ndarray) -> np.ndarray:
        """What `_mean_cl` gives for fields with these (..., ℓ) spectra."""
        ell = np.arange(self._fit_weight.size)
        weight = self._fit_weight * (2 * ell + 1) * self._footprint.beam[ell] ** 2
        return cl[..., ell] @ weight / weight.sum()


def residual_shapes() -> np.ndarray:
    """(dust, synchrotron or sources, ℓ): the C_ℓ of what is left of each, which is one at `PIVOT`."""
    return (np.hypot(np.arange(LMAX + 1), _KNEE) / np.hypot(PIVOT, _KNEE)) ** np.c_[list(_RESIDUAL_SLOPES)]


def _carriers(dust: np.ndarray, synchrotron: np.ndarray) -> np.ndarray:
    """Those of `_MOMENTS`."""
    return np.stack([dust, dust, [-dust[1], dust[0]], synchrotron])


def _mixed(weights: np.ndarray, alm: np.ndarray) -> np.ndarray:
    return np.tensordot(weights.astype(np.float32), alm, 1)


def _separation(spectra: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights of least noise for each of the spectra, with no response to the others; and the channels that are left.

    Those have unit noise, which is independent of each other's and of the weighted sums'.
    """
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    white = spectra @ whiten.T
    norms = np.linalg.norm(white, axis=1, keepdims=True)
    return np.linalg.pinv(white / norms).T / norms @ whiten, linalg.null_space(white / norms).T @ whiten


def _spectra(instrument: Instrument, signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(CMB, dust or synchrotron, band). Dust's is as the bands show it, errors of gain included, if it is bright."""
    spectra = np.vstack([np.ones(len(noise)), responses(instrument, ["dust", "synchrotron"])])
    tracer = _separation(spectra, noise)[0][1]
    if (power := tracer @ signal @ tracer) > tracer @ noise @ tracer:
        spectra[1] = signal @ tracer / power
    return spectra


def _wiener(power: float, noise: float, slope: float) -> np.ndarray:
    """(ℓ,): the filter for a power law in white noise, which have these C_ℓ near `PIVOT`."""
    cl = max(power, 0.01 * noise) * (np.arange(LMAX + 1).clip(1) / PIVOT) ** slope
    return cl / (cl + noise)


def _white_share(instrument: Instrument) -> np.ndarray:
    """(ℓ,): the share of the deepest bands' stated noise that isn't 1/f."""
    ell = np.arange(LMAX + 1).clip(1)
    excess = [(band.ell_knee / ell) ** band.alpha for band in instrument.bands]
    return 1 / (1 + np.average(excess, axis=0, weights=instrument.depths_uk_arcmin(spin=2) ** -2.0))
