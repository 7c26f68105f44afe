"""A smooth noise spectrum, fitted to the difference of the halves."""

import numpy as np
from scipy.optimize import nnls

from cmbnet.tensors.footprint import LMAX
from cmbnet.tensors.modes import ELL, Modes
from cmbnet.tensors.pseudo import PseudoSpectra

_WHITE, _RED = (0, 2, 6, -0.5, -1), (-2, -3)
"""Powers of ℓ. Removing the beams makes white noise rise, and subtracting the foregrounds' moments reddens it."""
_EVIDENCE = 8.0  # the fall in -2 ln L that 1/f noise must bring
_KNOWN_UK2 = 2e-6  # patterns whose known noise is above this tell little of the spectrum
_ROUNDS = 8


def noise_spectrum(
    measured: np.ndarray,
    modes: Modes,
    known: np.ndarray,
    maps: np.ndarray,
    spectra: PseudoSpectra,
    variance: np.ndarray,
) -> np.ndarray:
    """N_ℓ where the `variance` is one, from the `measured` largest modes and the working `maps` of noise.

    It is that of B: subtracting foregrounds, which are stronger in E, puts more noise there. The `modes` are modulated
    by that variance, and their noise has a `known` (mode, mode) covariance besides.
    """
    shapes = (np.arange(LMAX + 1).clip(1) / 50.0) ** np.array(_WHITE + _RED)[:, None]
    seen = spectra.windows[1, :, 1] * spectra.mean_of(variance)
    in_bins = 4 * seen.sum(axis=1) ** 2 / spectra.covariance(1, 0 * shapes[0], shapes[0]).diagonal()
    apart = np.linalg.inv(np.eye(len(known)) + known / _KNOWN_UK2)
    in_modes = apart**2 @ np.square(modes.response).sum(axis=1) @ shapes[:, ELL].T
    power = np.r_[(apart @ measured) ** 2 - (apart @ known @ apart).diagonal(), spectra.dl(maps)[1]]
    design, counts = np.vstack([in_modes, seen @ shapes.T]), np.r_[apart.diagonal(), in_bins]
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
