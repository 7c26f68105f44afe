"""What a map's own power spectrum says about its beam and its noise, on which the errors depend."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.settings import Method, Response
from cmbnet.cutsky.theory import extended
from cmbnet.errors import CmbnetError
from cmbnet.sphere.beams import gaussian_beam, pixel_window
from cmbnet.sphere.spectra import SpectrumEstimator, cross_spectrum
from cmbnet.sphere.transforms import analysis

TOLERANCE = 1.6
"""The factor by which a map's power may differ from what its errors assume. They are then off by a quarter."""
_SIGMAS = 5
_THEORY_ERROR, _AMPLITUDE_ERROR = 0.05, 0.2
"""How far a good theory may be from the sky, as fractions: in one bin, and in all together."""
_EVIDENCE = {"fwhm_arcmin": 12, "band_limit": 16, "more_noise_uk_arcmin": 25, "no pixel window": 4}
"""The fall in χ² for which each is believed. Where a beam and noise would both do, noise changes the result more."""
_BEAM_ERROR = 0.005
"""The fraction by which a stated beam may misjudge the last multipole that is reconstructed."""
_WIDEST_MEASURED = 0.8
"""The least B_ℓ there of a beam that is only measured: the width is good to about 5%, and so B_ℓ to 2%."""


def fit_response(
    values: np.ndarray,
    kept: np.ndarray,
    theory_cl: np.ndarray,
    method: Method,
    *,
    name: str,
    fwhm_arcmin: float | None,
    pixel_window: bool | None,
    noise_uk_arcmin: float,
) -> Response:
    """The map's response: what is None is measured, and the noise is raised to what the map shows.

    A map whose spectrum then isn't the theory's is refused.
    """
    spectrum = _MapSpectrum(values, kept, theory_cl, method)
    free = spectrum.fit(None, pixel_window, noise_uk_arcmin)
    best = free if fwhm_arcmin is None else spectrum.fit(fwhm_arcmin, pixel_window, noise_uk_arcmin)
    problem = spectrum.mismatch(best)
    seen, used = (gaussian_beam(fit.model.fwhm_arcmin, method.lmax)[-1] for fit in (free, best))
    matters = problem or abs(seen - used) > _BEAM_ERROR * used
    if matters and free.chi2 < best.chi2 - _SIGMAS**2 and not spectrum.mismatch(free):
        raise CmbnetError(
            f"the spectrum of {name} shows a beam of {free.model.fwhm_arcmin:.0f}′, not {fwhm_arcmin:g}′: "
            "give its true beam with fwhm_arcmin="
        )
    if problem:
        raise CmbnetError(
            f"{name} has {problem}, so its errors would be wrong: "
            "check unit=, theory= and fwhm_arcmin=, and that the mask leaves out the foregrounds"
        )
    model = best.model
    if fwhm_arcmin is None and seen < _WIDEST_MEASURED:
        raise CmbnetError(
            f"{name} states no beam, and its spectrum shows one of about {model.fwhm_arcmin:.0f}′, "
            f"which must be known exactly to be removed at ℓ = {method.lmax}: give it with fwhm_arcmin="
        )
    return Response(
        fwhm_arcmin=round(model.fwhm_arcmin, 1) if fwhm_arcmin is None else fwhm_arcmin,
        pixel_window=model.pixel_window,
        noise_uk_arcmin=float(f"{math.hypot(noise_uk_arcmin, model.more_noise_uk_arcmin):.4g}"),
    )


class _Model(NamedTuple):
    """What may have been done to a sky that has `amplitude` times the theory's power."""

    amplitude: float
    fwhm_arcmin: float
    pixel_window: bool
    stated_noise_uk_arcmin: float
    more_noise_uk_arcmin: float = 0
    band_limit: float = math.inf
    """A simulation may simply end at some ℓ. Taken for a beam, that cliff would distort the largest scales."""


class _Fit(NamedTuple):
    chi2: float
    """Raised by `_EVIDENCE` for each thing that was fitted."""
    model: _Model


class _MapSpectrum:
    """The band powers of the kept sky, down to the scales of the estimators' grid."""

    def __init__(self, values: np.ndarray, kept: np.ndarray, theory_cl: np.ndarray, method: Method) -> None:
        # Binning to the grid itself would alias its smallest scales, and that would pass for noise.
        finer = Method(lmax=2, nside=2, grid_nside=min(2 * method.grid_nside, 256))
        grid = Grid(kept, finer, Response(pixel_window=True), None)
        top, self._nside = 3 * grid.nside - 1, min(grid.nside, method.grid_nside)
        lmax, width = min(3 * self._nside, len(theory_cl)) - 1, math.ceil(6 / math.sqrt(grid.kept.mean()))
        self._estimator = estimator = SpectrumEstimator(grid.nside, mask=grid.kept, lmax=lmax, bin_width=width)
        binned = grid.bin(values)
        alm = estimator.transform(binned[None])
        self._theory = extended(theory_cl, top)
        self._windows = {True: grid.window[: top + 1] ** 2}
        self._windows[False] = self._windows[True] / pixel_window(grid.map_nside, top) ** 2
        self._unbeamed = estimator.bin(self._theory)[0]
        self._floor = np.clip(self._leak(), 1e-4 * self._unbeamed, 0.03 * self._unbeamed)
        self._measured = np.maximum(estimator.cross(alm, alm)[0], 0) + self._floor
        self._sigma = np.sqrt(2 / estimator.modes + _THEORY_ERROR**2 + (2 * self._floor / self._measured) ** 2)

    def _leak(self) -> np.ndarray | float:
        """How much power the mask carries into each bin from the large scales. Its mean is undone, but not its scatter.

        It is added to both sides of every comparison, so that fainter things aren't fitted.
        """
        if (window := self._estimator.window) is None:
            return 0
        alm, edges = analysis(window[None], self._estimator.lmax), self._estimator.edges
        ell = np.arange(self._theory.size)
        variance = np.sum(((2 * ell + 1) * self._theory)[: self._nside]) / (4 * math.pi)
        return variance * np.add.reduceat(cross_spectrum(alm, alm)[0], edges[:-1]) / np.diff(edges) / np.mean(window**2)

    def _ratio(self, model: _Model) -> np.ndarray:
        """Of each measured band power to the model's."""
        top = self._theory.size - 1
        sky = self._theory * self._windows[model.pixel_window] * gaussian_beam(model.fwhm_arcmin, top) ** 2
        sky *= model.amplitude * np.clip(model.band_limit - np.arange(top + 1) + 1, 0, 1)
        noise = math.radians(math.hypot(model.stated_noise_uk_arcmin, model.more_noise_uk_arcmin) / 60) ** 2
        return self._measured / (np.maximum(self._estimator.bin(sky + noise)[0], 0) + self._floor)

    def fit(self, fwhm_arcmin: float | None, window: bool | None, noise_uk_arcmin: float) -> _Fit:
        """The simplest model that explains the spectrum. A pixel window is assumed unless the map speaks against it."""
        last_uk_arcmin = 60 * math.degrees(math.sqrt(self._measured[-1]))
        starts = {"more_noise_uk_arcmin": last_uk_arcmin * np.array([0.3, 1])}
        if fwhm_arcmin is None:
            starts["fwhm_arcmin"] = np.geomspace(10, 1500, 12)
        level, edges = self._measured / self._unbeamed, self._estimator.edges
        if level.size > 1:
            beyond = np.maximum.accumulate(level[::-1])[-2::-1]
            steepest = 1 + int(np.argmin(beyond / np.maximum(level[:-1], 0.05) + (level[:-1] < 0.05)))
            starts["band_limit"] = np.linspace(edges[steepest - 1], edges[steepest + 1], 7) + 0.5
        fits = []
        for each in (True, False) if window is None else (window,):
            fixed = _Model(1, fwhm_arcmin or 0, each, noise_uk_arcmin)
            for names in itertools.chain(*(itertools.combinations(starts, count) for count in range(3))):
                chi2, model = self._best(fixed, {"amplitude": np.ones(1)} | {name: starts[name] for name in names})
                chi2 += _EVIDENCE["no pixel window"] * (window is None and not each)
                fits.append(_Fit(chi2 + sum(_EVIDENCE[name] for name in names), model))
        return min(fits, key=lambda fit: fit.chi2)

    def _best(self, fixed: _Model, starts: dict[str, np.ndarray]) -> tuple[float, _Model]:
        """The χ² and the model with the named parameters fitted, from the best of their starting values."""

        def model(logs: np.ndarray) -> _Model:
            return fixed._replace(**dict(zip(starts, np.exp(logs).tolist(), strict=True)))

        def residuals(logs: np.ndarray) -> np.ndarray:
            # The cube root of a band power is nearly Gaussian (Wilson & Hilferty 1931).
            return np.append(3 * (np.cbrt(self._ratio(model(logs))) - 1) / self._sigma, logs[0] / _AMPLITUDE_ERROR)

        start = min(np.log(list(itertools.product(*starts.values()))), key=lambda logs: sum(residuals(logs) ** 2))
        best = least_squares(residuals, start, bounds=(start - 8, start + 8), ftol=1e-3)
        return 2 * best.cost, model(best.x)

    def mismatch(self, fit: _Fit) -> str | None:
        """Words for the octave in which the map's power is farthest from the theory's, if that is too far.

        Beyond half the beam, or half the grid's band limit, real maps differ in ways that the fitted noise covers.
        """
        ell, modes, model = self._estimator.ell, self._estimator.modes, fit.model
        ratio, beam = self._ratio(model._replace(amplitude=1)), gaussian_beam(model.fwhm_arcmin, self._theory.size)
        count = np.count_nonzero((ell <= min(1.5 * self._nside, model.band_limit)) & (beam[ell.astype(int)] > 0.5)) or 1
        problems = []
        for first, stop in [(0, count), *((stop // 2, stop) for stop in range(1, count + 1))]:
            mean = float(np.average(ratio[first:stop], weights=modes[first:stop]))
            nearest = np.clip(mean, 1 / TOLERANCE, TOLERANCE)
            sigmas = 3 * abs(np.cbrt(mean / nearest) - 1) / math.sqrt(2 / modes[first:stop].sum())
            problems.append((sigmas, mean, self._estimator.edges[first], self._estimator.edges[stop]))
        sigmas, mean, low, high = max(problems)
        return f"{mean:.2g} times the expected power at ℓ = {low} to {high - 1}" if sigmas > _SIGMAS else None
