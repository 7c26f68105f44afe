"""The bandpowers that are reported: by QML on the largest scales, and from pure pseudo-spectra on the others."""

import math
from collections.abc import Sequence

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.sky.theory import Theory
from cmbnet.spectra.dl import FAINTEST_BEAM
from cmbnet.sphere.spectra import SpectrumEstimator
from cmbnet.sphere.transforms import nside_of
from cmbnet.tensors.bandpowers import Bandpowers
from cmbnet.tensors.footprint import BIN_WIDTH
from cmbnet.tensors.inference import Fit
from cmbnet.tensors.measurement import RESIDUALS, Measurement, offsets
from cmbnet.tensors.modes import SPLIT
from cmbnet.tensors.pseudo import PseudoSpectra
from cmbnet.tensors.qml import Qml, qml_edges
from cmbnet.tensors.recombination import Split

_UNALIASED_NSIDES = 1.75
_MOST_BINS = 40


class LargeScales:
    """`ee` and `bb` in ranges of ℓ, as far as r is measured. `other` is the cleaner's own sky.

    EE crosses each half of the measured sky with the cleaner's other half, for little noise and little foreground.
    """

    def __init__(self, measurement: Measurement, fit: Fit, other: Split) -> None:
        footprint, spectra, theory = measurement.footprint, measurement.spectra, measurement.theory
        signals = np.stack([theory.ee, fit.theta @ measurement.shapes(spectra)])
        own, others = measurement.maps, footprint.maps(np.stack([measurement.levelled(other.total), other.noise]))

        def cross(first: np.ndarray, second: np.ndarray, field: int) -> Bandpowers:
            dl = spectra.dl(first[0], second[0]) - spectra.dl(first[1], second[1])
            return spectra.bandpowers(field, dl, signals, measurement.window_noises[0])

        self.ee, self.bb, self.cleaner_bb = [cross(own, others, 0)], [cross(own, own, 1)], cross(others, others, 1)
        self.residual = self.bb[0].expected(fit.theta[RESIDUALS] @ measurement.shapes(spectra)[RESIDUALS])
        """(bin,): the fitted foreground residual in each of `bb`."""
        if (edges := qml_edges(measurement.modes, footprint.lmin)).size > 1 and footprint.lmin < SPLIT:
            self._add_qml(measurement, fit, other, edges, signals)

    def _add_qml(
        self, measurement: Measurement, fit: Fit, other: Split, edges: np.ndarray, signals: np.ndarray
    ) -> None:
        footprint, cmb, noise_cl = measurement.footprint, measurement.cmb, measurement.noise_cl
        every, modes = footprint.low
        qml = Qml(modes, 1, edges, fit.likelihood.covariance(fit.theta) - measurement.noise, measurement.noise)
        total, noise = modes.measure(np.stack([cmb.total, cmb.noise]))
        self.bb.insert(0, qml.bandpowers(qml.power(total, total) - qml.power(noise, noise), signals))
        residual = np.tensordot(fit.theta[RESIDUALS], fit.likelihood.parts[RESIDUALS], 1)
        self.residual = np.append(qml.mean(residual), self.residual)

        noisy = footprint.noisy(every)
        qml = Qml(every, 0, edges, every.covariance(*signals) + offsets(every), noisy.covariance(noise_cl, noise_cl))
        first, second = (every.measure(np.stack([each.total, each.noise])) for each in (cmb, other))
        self.ee.insert(0, qml.bandpowers(qml.power(first[0], second[0]) - qml.power(first[1], second[1]), signals))


def small_scale_lmax(beam: np.ndarray, start: int) -> int | None:
    """The last ℓ of maps with this `beam`, which ends at 3 Nside - 1, if there is room for a bin from `start`."""
    lmax = min(int(_UNALIASED_NSIDES * beam.size / 3), int(np.flatnonzero(beam >= FAINTEST_BEAM)[-1]))
    return lmax if lmax >= start + 2 * BIN_WIDTH else None


def small_scales(
    halves: Sequence[np.ndarray],
    nulled: Sequence[np.ndarray],
    kept: np.ndarray,
    *,
    beam: np.ndarray,
    variance: np.ndarray,
    weights: np.ndarray,
    start: int,
    lmax: int,
    theory: Theory,
) -> list[Bandpowers]:
    """EE and BB from ℓ = `start`, where each of a cleaner's `halves` is crossed with the other `nulled` half."""
    least = max(8 / math.sqrt(np.mean(weights * kept) ** 2 / np.mean((weights * kept) ** 2)), lmax / _MOST_BINS)
    widths = [width for width in range(BIN_WIDTH, start - 1) if (start - 2) % width == 0 and start + width <= lmax + 1]
    width = next((width for width in widths if width >= least), widths[-1])
    try:
        estimator = SpectrumEstimator(nside_of(kept), mask=kept, spin=2, lmax=lmax, bin_width=width, weights=weights)
    except CmbnetError:  # no part of the mask is wide enough
        return []
    spectra = PseudoSpectra(estimator.parts[0], estimator.edges, (start - 2) // width, beam, variance)
    own, other = (np.stack([estimator.transform(maps) for maps in pair]) for pair in (halves, nulled))
    dl = spectra.as_dl(estimator.cross(own[0], other[1]) + estimator.cross(own[1], other[0])) / 2
    differences = [(each[0] - each[1]) / 2 for each in (own, other)]
    own_noise, other_noise = (spectra.as_dl(estimator.cross(each, each)).clip(1e-30) for each in differences)
    shared = spectra.as_dl(estimator.cross(*differences)).clip(0)

    signals, found = np.stack([theory.ee, theory.lensing])[:, : beam.size], []
    centres, ell = (spectra.edges[:-1] + spectra.edges[1:]) / 2, np.arange(beam.size)
    for field in (0, 1):
        signal = spectra.windows[field, :, field] @ signals[field]
        a, b, c = own_noise[field], other_noise[field], shared[field]
        # The noise with which one map's halves would give the variance of this cross-spectrum.
        same = (np.sqrt(signal**2 + signal * (a + b + 2 * c) + 2 * (a * b + c**2)) - signal) / 2
        noise = np.interp(ell, centres, same / spectra.windows[field, :, field].sum(axis=1)) / spectra.mean_of(variance)
        found.append(spectra.bandpowers(field, dl, signals, noise))
    return found
