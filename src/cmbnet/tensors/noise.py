"""A smooth noise spectrum, fitted to the difference of the halves."""

import numpy as np
from scipy.optimize import nnls

from cmbnet.tensors.footprint import LMAX
from cmbnet.tensors.modes import ELL, Modes
from cmbnet.tensors.pseudo import PseudoSpectra

_WHITE, _RED = (0, 2, 6), (-1, -2, -3)  # powers of ℓ. Removing the beams makes white noise rise
_EVIDENCE = 8.0  # the fall in -2 ln L that 1/f noise must bring
_ROUNDS = 8


def noise_spectrum(
    alm: np.ndarray, maps: np.ndarray, modes: Modes, noisy_modes: Modes, spectra: PseudoSpectra, variance: np.ndarray
) -> np.ndarray:
    """N_ℓ where the `variance` is one, from the coefficients and working `maps` of noise that is alike in E and B.

    `noisy_modes` are the `modes` modulated by that variance.
    """
    shapes = (np.arange(LMAX + 1).clip(1) / 50.0) ** np.array(_WHITE + _RED)[:, None]
    seen = spectra.windows[1, :, 1] * spectra.mean_of(variance)
    in_bins = 4 * seen.sum(axis=1) ** 2 / spectra.covariance(1, 0 * shapes[0], shapes[0]).diagonal()
    in_modes = np.square(noisy_modes.response).sum(axis=1) @ shapes[:, ELL].T
    # Turned by 45°, the noise's E modes are a second sample of its B modes.
    turned_alm, turned_maps = (np.stack([-each[1], each[0]]) for each in (alm, maps))
    power = np.concatenate(
        [
            np.square(modes.measure(np.stack([alm, turned_alm]))).mean(axis=0),
            (spectra.dl(maps)[1] + spectra.dl(turned_maps)[1]) / 2,
        ]
    )
    design, counts = np.vstack([in_modes, seen @ shapes.T]), 2 * np.r_[np.ones(len(modes)), in_bins]
    (white, plain), (red, better) = (_fit(power, design[:, :n], counts) for n in (len(_WHITE), len(shapes)))
    amplitudes = red if plain - better > _EVIDENCE else white
    return amplitudes @ shapes[: amplitudes.size]


def _fit(power: np.ndarray, design: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
    """The likeliest positive amplitudes for powers that are each the mean of `counts` squares, and their -2 ln L."""
    model = design[:, 0] * np.average(power / design[:, 0], weights=counts) + 1e-30
    for _ in range(_ROUNDS):
        scaled = design * (np.sqrt(counts) / model)[:, None]
        norms = np.linalg.norm(scaled, axis=0)
        amplitudes = nnls(scaled / norms, power * np.sqrt(counts) / model)[0] / norms
        model = np.sqrt(model * (design @ amplitudes + 1e-30))
    return amplitudes, float(counts @ (power / model + np.log(model)))
