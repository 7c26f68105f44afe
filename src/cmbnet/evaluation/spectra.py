"""One method's errors in harmonic space, gathered sky by sky."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from cmbnet.ilc.nulling import Nulled
from cmbnet.metrics.moments import Moments, ratio
from cmbnet.metrics.spectra import broad_bins, cosmic_variance
from cmbnet.simulation.survey import Survey
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.spectra import DlEstimator
from cmbnet.sphere.offsets import Offsets

NAMES = {"T": ("TT",), "QU": ("EE", "BB"), "Q": ("QQ",), "U": ("UU",)}
"""Q or U alone has no E and B, so it is analysed as a scalar map."""
PAPER_LMAX = 1500


class Truth(NamedTuple):
    """A true CMB's coefficients, and its (spectrum, bin) D_ℓ."""

    alm: np.ndarray
    dl: np.ndarray


class RegionSpectra:
    """Spectra over one region of the sky, as D_ℓ with the beam removed."""

    def __init__(self, survey: Survey, offsets: Offsets, **estimating: Any) -> None:
        self.names = NAMES[survey.fields]
        self._survey, self._offsets = survey, offsets
        beam = survey.observed.target_beam(survey.lmax, spin=survey.spin)
        # HEALPix is accurate to 2.5 Nside, but the paper's spectra go on to ℓ = 1500 at Nside 512.
        lmax = max(5 * survey.nside // 2, PAPER_LMAX if survey.lmax >= PAPER_LMAX else 0)
        tt, ee, bb, _ = fiducial_spectra(survey.lmax)
        theory = np.array({"T": [tt], "QU": [ee, bb]}.get(survey.fields, [(ee + bb) / 2]))
        spin = 2 if survey.fields == "QU" else 0
        self._estimator = DlEstimator(
            survey.nside, beam, mask=offsets.region, spin=spin, lmax=lmax, shape=theory, **estimating
        )
        self.ell, self.dl = self._estimator.ell, self._estimator.dl
        self.cosmic_variance_dl = self._estimator.expected(theory) * cosmic_variance(self._estimator.modes)

    def weighted(self, weights: np.ndarray) -> RegionSpectra:
        """The same with smooth weights on the sky, in bins that are as wide unless those are single multipoles."""
        width = int(np.diff(self._estimator.edges)[0])
        return RegionSpectra(self._survey, self._offsets, weights=weights, bin_width=width if width > 1 else None)

    def truth(self, maps: np.ndarray) -> Truth:
        alm = self._estimator.alm(maps)
        return Truth(alm, self.dl(alm, alm))

    def residual_alm(self, residual: np.ndarray) -> np.ndarray:
        """A zero level would otherwise leak through the mask into every multipole."""
        return self._estimator.alm(self._offsets.remove(residual))


class SpectrumScores:
    """Residuals are transformed, not cleaned maps: that keeps small differences clear of rounding."""

    def __init__(self, region: RegionSpectra) -> None:
        self._region = region
        self._broad = broad_bins(region.ell, width=int(np.clip(region.ell[-1] / 25, 5, 50)))
        self._sums: defaultdict[str, Moments] = defaultdict(Moments)

    def add(self, truth: Truth, residual: np.ndarray) -> None:
        """Score a cleaned map."""
        alm = self._region.residual_alm(residual)
        cross, power = self._region.dl(truth.alm, alm), self._region.dl(alm, alm)
        difference = 2 * cross + power
        for name, values in {"true": truth.dl, "cross": cross, "power": power, "difference": difference}.items():
            self._sums[name].add(values)
        self._sums["mse"].add(np.mean(difference**2, axis=-1))

    def add_transfer(self, name: str, truth: Truth, residual: np.ndarray) -> None:
        """Score the part of a cleaned map that changes sign with the CMB, towards the transfer function `name`."""
        cross = self._region.dl(truth.alm, self._region.residual_alm(residual))
        self._sums[name].add([truth.dl, cross, ratio(cross, truth.dl)])

    def add_halves(self, truth: Truth, cleaned: list[np.ndarray]) -> None:
        """Score the cross-spectrum of two splits, given their residuals."""
        a, b = map(self._region.residual_alm, cleaned)
        self._sums["splits"].add(np.stack([truth.dl, *_crossed(self._region, truth.alm, a, b, a, b)]) @ self._broad.T)

    def add_nulled(self, truth: Truth, sky: np.ndarray, cleaned: list[np.ndarray], nulled: Nulled) -> None:
        """The same for each crossed with the other's `nulled` map, with its weights. `sky` is the truth as a map."""
        region = self._region if nulled.weights is None else self._region.weighted(nulled.weights)
        residuals = map(region.residual_alm, [*cleaned, *(half - sky for half in nulled.halves)])
        found = _crossed(region, (truth if nulled.weights is None else region.truth(sky)).alm, *residuals)
        # Weights can move the ℓ at which only the equatorial belt is used, and with it the last bins.
        found = np.apply_along_axis(lambda dl: np.interp(self._region.ell, region.ell, dl), -1, found)
        self._sums["nulled_splits"].add(np.stack([truth.dl, *found]) @ self._broad.T)

    def summary(self) -> dict[str, dict[str, Any]]:
        """Spectrum name -> curves and figures."""
        return {name: self._summary(i) for i, name in enumerate(self._region.names)}

    def _summary(self, i: int) -> dict[str, Any]:
        sums = self._sums
        true, scatter = sums["true"].mean[i], sums["difference"].std[i]
        scores = {
            "mse_uk4": sums["mse"].mean[i],
            "ell": self._region.ell,
            "true_dl_uk2": true,
            "bias_dl_uk2": sums["difference"].mean[i],
            "scatter_dl_uk2": scatter,
            "scatter_over_cosmic_variance": ratio(scatter, self._region.cosmic_variance_dl[i]),
            "residual_dl_uk2": sums["power"].mean[i],
            "cross_over_true": 1 + ratio(sums["cross"].mean[i], true),
        }
        for name in ("transfer", "boosted_transfer"):
            if name in sums:
                scores[name] = 1 + ratio(sums[name].mean[1, i], sums[name].mean[0, i])
                scores[f"{name}_error"] = sums[name].error[2, i]
        for name in sorted(sums.keys() & {"splits", "nulled_splits"}):
            halves = sums[name]
            cosmic_variance_dl2 = self._broad**2 @ self._region.cosmic_variance_dl[i] ** 2
            scores[name] = {
                "skies": halves.count,
                "ell": self._broad @ self._region.ell,
                "true_dl_uk2": halves.mean[0, i],
                "bias_dl_uk2": halves.mean[1, i],
                "scatter_dl_uk2": halves.std[1, i],
                "error_dl_uk2": np.sqrt(halves.std[1, i] ** 2 + cosmic_variance_dl2),
                "noise_dl_uk2": halves.mean[2, i],
            }
        return scores


def _crossed(region: RegionSpectra, truth: np.ndarray, *residuals: np.ndarray) -> np.ndarray:
    """The error of two splits' cross-spectrum with two others', and the noise bias that it avoids."""
    a, b, c, d = residuals
    difference = (region.dl(truth, a + b + c + d) + region.dl(a, d) + region.dl(b, c)) / 2
    # The halves' half-difference holds the noise of the whole, which is what an auto-spectrum is biased by.
    return np.stack([difference, region.dl(a - b, c - d) / 4])
