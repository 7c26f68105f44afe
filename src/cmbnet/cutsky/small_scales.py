"""What a map's own power spectrum says about its beam and its noise, on which the errors depend."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.settings import Method, Response
from cmbnet.cutsky.theory import extended
from cmbnet.errors import CmbnetError
from cmbnet.sphere.beams import gaussian_beam, pixel_window
from cmbnet.sphere.spectra import SpectrumEstimator

TOLERANCE = 1.6
"""The factor by which a map's power may differ from what its errors assume. They are then off by a quarter."""
_SIGMAS = 5
_THEORY_ERROR, _AMPLITUDE_ERROR = 0.1, 0.2
"""How far a good theory may be from the sky, as fractions: in one bin, and in all together."""
_EVIDENCE = 16
"""The fall in χ² for which a beam, more noise or the lack of a pixel window is believed."""
_FLOOR = 1e-4
"""Below this share of the theory, a spectrum mostly shows what the mask leaks from larger scales."""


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
    spectrum = _Spectrum(values, kept, theory_cl, method)
    response = spectrum.fit(fwhm_arcmin, pixel_window, noise_uk_arcmin)
    if (problem := spectrum.mismatch(response)) is None:
        return response
    other = spectrum.fit(None, pixel_window, noise_uk_arcmin)
    if spectrum.mismatch(other) is None:
        raise CmbnetError(
            f"{name} has {problem}, which suggests a beam of {other.fwhm_arcmin:.0f}′ and not "
            f"{response.fwhm_arcmin:g}′: give its true beam with fwhm_arcmin="
        )
    raise CmbnetError(
        f"{name} has {problem}, so its errors would be wrong: "
        "check unit=, theory= and fwhm_arcmin=, and that the mask leaves out the foregrounds"
    )


@dataclass(frozen=True)
class _Fit:
    chi2: float
    response: Response


class _Spectrum:
    """The band powers of the kept sky, down to the scales of the estimators' grid."""

    def __init__(self, values: np.ndarray, kept: np.ndarray, theory_cl: np.ndarray, method: Method) -> None:
        # Binning to the grid itself would alias its smallest scales, and that would pass for noise.
        finer = Method(lmax=2, nside=2, grid_nside=min(2 * method.grid_nside, 256))
        grid = Grid(kept, finer, Response(pixel_window=True), None)
        top = 3 * grid.nside - 1
        self._nside = min(grid.nside, method.grid_nside)
        lmax = min(top, 3 * self._nside - 1, len(theory_cl) - 1)
        width = math.ceil(6 / math.sqrt(grid.kept.mean()))
        self._estimator = SpectrumEstimator(grid.nside, mask=grid.kept, lmax=lmax, bin_width=width)
        alm = self._estimator.transform(grid.bin(values)[None])
        self._theory = extended(theory_cl, top)
        self._floor = _FLOOR * self._estimator.bin(self._theory)[0]
        self._measured = self._estimator.cross(alm, alm)[0] + self._floor
        self._windows = {True: grid.window[: top + 1] ** 2}
        self._windows[False] = self._windows[True] / pixel_window(grid.map_nside, top) ** 2
        self._used = self._before_band_limit()

    def _before_band_limit(self) -> slice:
        """A simulation may simply end at some ℓ. Taken for a beam, that cliff would distort the largest scales."""
        level = self._measured / self._floor
        cliffs = [i for i in range(2, level.size - 1) if max(level[i + 1 :]) < level[i - 1] / 20]
        return slice(min(cliffs, default=None))

    def _ratio(self, fwhm_arcmin: float, window: bool, noise_uk_arcmin: float, amplitude: float = 1) -> np.ndarray:
        sky = amplitude * self._theory * self._windows[window] * gaussian_beam(fwhm_arcmin, self._theory.size - 1) ** 2
        expected = self._estimator.bin(sky + math.radians(noise_uk_arcmin / 60) ** 2)[0] + self._floor
        return (self._measured / expected)[self._used]

    def fit(self, fwhm_arcmin: float | None, window: bool | None, noise_uk_arcmin: float) -> Response:
        """The simplest response that explains the spectrum."""
        windows = (True, False) if window is None else (window,)
        beams = (0.0, None) if fwhm_arcmin is None else (fwhm_arcmin,)
        fits = []
        for each, beam, more_noise in itertools.product(windows, beams, (False, True)):
            fit = self._fit(beam, each, noise_uk_arcmin, more_noise=more_noise)
            fits.append((fit.chi2 + _EVIDENCE * ((beam is None) + more_noise + (each != windows[0]) / 2), fit.response))
        return min(fits, key=lambda pair: pair[0])[1]

    def _fit(self, fwhm_arcmin: float | None, window: bool, least_noise: float, *, more_noise: bool) -> _Fit:
        sigma = np.hypot(np.sqrt(2 / self._estimator.modes[self._used]), _THEORY_ERROR)

        def response(logs: np.ndarray) -> tuple[float, bool, float]:
            beam, noise = np.exp(logs[1:])
            return beam if fwhm_arcmin is None else fwhm_arcmin, window, math.hypot(least_noise, noise * more_noise)

        def residuals(logs: np.ndarray) -> np.ndarray:
            # The cube root of a band power is nearly Gaussian (Wilson & Hilferty 1931), and exists if it is negative.
            ratio = self._ratio(*response(logs), math.exp(logs[0]))
            return np.append(3 * (np.cbrt(ratio) - 1) / sigma, logs[0] / _AMPLITUDE_ERROR)

        last_uk_arcmin = 60 * math.degrees(math.sqrt(max(self._measured[self._used][-1], self._floor[-1])))
        starts = [
            np.log([1, beam, share * last_uk_arcmin]) for beam in np.geomspace(10, 1500, 16) for share in (0.3, 1)
        ]
        start = min(starts, key=lambda logs: float(np.sum(residuals(logs) ** 2)))
        best = least_squares(residuals, start, bounds=(start - 8, start + 8), ftol=1e-4)
        beam, _, noise = response(best.x)
        beam, noise = round(beam, 1) if fwhm_arcmin is None else beam, float(f"{noise:.3g}") if more_noise else noise
        return _Fit(2 * best.cost, Response(fwhm_arcmin=beam, pixel_window=window, noise_uk_arcmin=noise))

    def mismatch(self, response: Response) -> str | None:
        """Words for the octave in which the map's power is farthest from what is expected, if that is too far.

        Beyond half the beam, or half the grid's band limit, real maps differ in ways that the fitted noise covers.
        """
        ell, modes = self._estimator.ell[self._used], self._estimator.modes[self._used]
        ratio = self._ratio(response.fwhm_arcmin, response.pixel_window, response.noise_uk_arcmin)
        beam = gaussian_beam(response.fwhm_arcmin, self._theory.size - 1)[ell.astype(int)]
        count = max(np.count_nonzero((ell <= 1.5 * self._nside) & (beam > 0.5)), 1)
        problems = []
        for first, stop in {(0, count), *((stop // 2, stop) for stop in range(1, count + 1))}:
            mean = float(np.average(ratio[first:stop], weights=modes[first:stop]))
            nearest = np.clip(mean, 1 / TOLERANCE, TOLERANCE)
            sigmas = 3 * abs(np.cbrt(mean / nearest) - 1) / math.sqrt(2 / modes[first:stop].sum())
            problems.append((sigmas, mean, *self._estimator.edges[[first, stop]]))
        sigmas, mean, low, high = max(problems)
        return f"{mean:.2g} times the expected power at ℓ = {low} to {high - 1}" if sigmas > _SIGMAS else None
