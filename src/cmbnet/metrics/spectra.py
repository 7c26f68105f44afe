"""Errors in harmonic space. Spectra are (..., bin), with `ell` at the bins' centres."""

import numpy as np
from numpy.typing import ArrayLike


def cosmic_variance(modes: np.ndarray) -> np.ndarray:
    """The fractional standard deviation of a band power, √(2 / (2ℓ + 1)) on the full sky (Wang et al. 2022, Eq. 4)."""
    return np.sqrt(2 / modes)


def broad_bins(ell: ArrayLike, *, width: int, growth: float | None = None) -> np.ndarray:
    """(broad bin, bin): averaging weights. Bins are `width` wide, or at low ℓ `growth` times ℓ if that is less."""
    centres = np.asarray(ell, float)
    edges = [centres[0]]
    while edges[-1] <= centres[-1]:
        edges.append(edges[-1] + (width if growth is None else np.clip(round(growth * edges[-1]), 1, width)))
    label = np.digitize(centres, edges)
    member = label == np.unique(label)[:, None]
    return member / member.sum(axis=1, keepdims=True)
