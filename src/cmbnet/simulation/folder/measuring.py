"""What a user's files don't say, measured on one sky: the truth's beam, and whether the bands hold noise."""

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.simulation.folder.reading import UserSky
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.masks import apodize
from cmbnet.sphere.transforms import alm_ell, analysis, filter_alm, nside_of, pixel_sin_latitude, synthesis

_BINS = 8
_SURELY_WRONG = 0.05
"""The share by which the bands' CMB may differ from the truth, beyond 5σ of its measurement."""
_LEAST_NOISE = 0.2
"""Bands with less than this share of the instrument's noise variance count as noise-free."""


class TruthBeam:
    """How much of the truth the bands hold, in bins of ℓ, after their own beams. It is 1 / the truth's beam.

    In each bin the bands are regressed on the truth, and weighted by the inverse covariance of what is left.
    """

    def __init__(self, sky: UserSky, instrument: Instrument) -> None:
        nside = nside_of(sky.truth)
        self._folder, self._lmax, self._spin = sky.folder, 2 * nside, 2 * (len(sky.truth) - 1)
        window = _window(sky.valid)
        # Only T or E is compared, since a truth may have no B.
        alm = _windowed_alm(np.concatenate([sky.bands, sky.truth[None]]), window, self._lmax)[:, 0]
        beams, ell = instrument.beams(self._lmax, spin=self._spin), alm_ell(self._lmax)
        independent = np.mean(window**2) ** 2 / np.mean(window**4)
        self._bins = []
        for ells in np.array_split(np.arange(2, self._lmax + 1), _BINS):
            inside = (ells[0] <= ell) & (ell <= ells[-1])
            usable = beams[:, ells].min(axis=1) > 0.2  # beyond, a window's leakage outweighs the signal
            bands = (alm[:-1, inside][usable] / beams[usable][:, ell[inside]]).astype(complex)
            truth = alm[-1, inside].astype(complex)
            modes = 2 * inside.sum() * independent
            if not usable.any() or modes < 4 * len(bands) + 10 or not (power := np.vdot(truth, truth).real):
                continue
            slopes = (bands @ truth.conj()).real / power
            rest = bands - slopes[:, None] * truth
            covariance = (rest @ rest.conj().T).real / (power * (modes - len(bands)))
            covariance += 1e-10 * np.eye(len(bands)) * (1 + np.diag(covariance))
            weights = np.linalg.solve(covariance, np.ones(len(bands)))
            share = np.bincount(ell[inside], np.abs(truth) ** 2, self._lmax + 1) / power
            self._bins.append((share, weights @ slopes / weights.sum(), weights.sum() ** -0.5))

    def likeliest(self, fwhms_arcmin: list[float]) -> float:
        """The truth's beam among these. The first stands unless another fits clearly better."""
        chi2 = [sum(miss**2 / (error**2 + 1e-6) for miss, error in self._misses(fwhm)) for fwhm in fwhms_arcmin]
        return fwhms_arcmin[0 if chi2[0] < min(chi2) + 9 else int(np.argmin(chi2))]

    def require(self, fwhm_arcmin: float) -> None:
        """Refuse a truth that, at this beam, is not the CMB that the bands hold."""
        if self._fits(fwhm_arcmin):
            return
        widest = 60 * np.degrees(30 / self._lmax)
        best = self.likeliest([0.0, *np.geomspace(widest / 300, widest, 400)])
        if self._fits(best):
            raise CmbnetError(
                f"{self._folder}: truth.fits has a beam of about {best:.3g}′ against the instrument's bands, not "
                f"{fwhm_arcmin:g}′: give sky.truth_fwhm_arcmin=, or an instrument= with the beams of these skies"
            )
        raise CmbnetError(
            f"{self._folder}: truth.fits is not the CMB in the bands beside it, which hold {self._bins[0][1]:.2g} "
            "times it on large scales: check that they are one sky, and their units, frames and beams"
        )

    def _fits(self, fwhm_arcmin: float) -> bool:
        return all(abs(miss) < _SURELY_WRONG + 5 * error for miss, error in self._misses(fwhm_arcmin))

    def _misses(self, fwhm_arcmin: float) -> list[tuple[float, float]]:
        """The relative departure from this beam, and its error, in each bin where the beam leaves a signal."""
        beam = gaussian_beam(fwhm_arcmin, self._lmax, spin=self._spin)
        expected = [share @ (1 / np.maximum(beam, 1e-3)) for share, _, _ in self._bins]
        return [
            (found / wanted - 1, error / wanted)
            for number, (wanted, (_, found, error)) in enumerate(zip(expected, self._bins, strict=True))
            if wanted < 5 or number == 0
        ]


def is_noise_free(sky: UserSky, cmb: np.ndarray, instrument: Instrument) -> bool:
    """Whether some combination of the bands, less their `cmb`, is far quieter than the instrument's noise allows.

    Noise is independent between bands, so no combination removes it. The test is on small scales far from the Galactic
    plane. It can't tell noise from foregrounds that no combination removes either, as with one or two bands.
    """
    nside, spin = nside_of(sky.truth), 2 * (len(sky.truth) - 1)
    ell, window = np.arange(2 * nside + 1), _window(sky.valid)
    passed = np.sin(np.pi * np.clip(ell / nside - 1, 0, 1)) ** 2
    windows = instrument.noise_windows(2 * nside, spin=spin)
    variances = np.radians(instrument.depths_uk_arcmin(spin=spin) / 60) ** 2
    expected = variances * ((passed * windows) ** 2 @ (2 * ell + 1)) / (4 * np.pi)
    small = synthesis(filter_alm(_windowed_alm(sky.bands - cmb, window, 2 * nside), passed), nside)
    inside, height = window >= 0.9 * window.max(), np.abs(pixel_sin_latitude(nside))
    quiet = inside & (height >= np.quantile(height[inside], 0.6))
    # Few samples would make some combination quiet by chance.
    if quiet.sum() < 100 * len(small) or not expected.all():
        return False
    samples = (small[..., quiet] / window[quiet]).reshape(len(small), -1) / np.sqrt(expected)[:, None]
    return bool(np.linalg.eigvalsh(samples @ samples.T / samples.shape[1])[0] < _LEAST_NOISE)


def _window(valid: np.ndarray) -> np.ndarray:
    """Weights that fall smoothly to the edges of the data, over about eight pixels."""
    return apodize(valid, 8 * 58.6 / nside_of(valid))


def _windowed_alm(maps: np.ndarray, window: np.ndarray, lmax: int) -> np.ndarray:
    levels = (maps @ window / window.sum())[..., None] if maps.shape[-2] == 1 else 0
    return analysis((maps - levels) * window, lmax, iterations=1)
