"""The guides as weights on the CMB-free channels. Each means the same for every instrument.

The reference is the best estimate on the faint sky, with one set of weights for each needlet. The guides are:

0. the needlet ILC less the reference;
1. the reference less the combination with the least noise;
2. the radio sources that the reference holds, by a matched filter;
3. likewise thermal SZ, or in Q and U, synchrotron;
4. the reference less the physical model's estimate;
5. the reference less an ILC whose large scales keep close to the weights of smaller ones, which have more modes;
6. and 7. dust's change of index, and CO or in Q and U dust, as for the sources.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmbnet.cleaners.guides.model import SOURCES, Fit, SkyModel
from cmbnet.ilc.faint import FaintSky
from cmbnet.ilc.harmonic import regress, with_floor

_MATCHED = {False: ("radio", "tsz", "dust_beta", "co"), True: ("radio", "synchrotron", "dust_beta", "dust")}
_MODEL_DOUBT = 0.3  # the variance that one wrong weight of the physical model adds, over its own error's
_STEPS = (1e-4, 4e-5)  # likewise for a weight's change from one scale to the next, over the CMB's variance
_SOURCE_STRENGTH = 3.0  # the signal-to-noise power that a matched filter expects where it is most sensitive


class Filters(NamedTuple):
    """For T, E or B."""

    weights: np.ndarray
    """(ℓ, guide, free channel). Guide 0 also gets the ILC's local correction."""
    beyond_uk: float
    """The reference's error above the network's multipoles."""
    facts: np.ndarray
    """What the network is told of them: logarithms of sizes in µK, then of pure numbers."""


SIZES, NUMBERS = 9, 5


def guide_filters(
    model: SkyModel,
    needlets: Sequence[tuple[np.ndarray, FaintSky]],
    power: np.ndarray,
    *,
    lmax: int,
    uncertainty: float,
) -> Filters:
    """From each needlet's window and faint sky. `power` is the cleaned map's, and the network sees up to `lmax`."""
    windows, faint = zip(*needlets, strict=True)
    shares = np.array([np.pad(window, (0, model.ell.size - window.size)) for window in windows])
    shares[0] += 1 - shares.sum(axis=0)  # a patch has no needlets on the largest scales
    fits = [model.fit(each) for each in faint]
    covariance, noise = model.covariance(fits, shares)
    physical = np.array(
        [_regressed(fit.covariance, sky.covariance[0, 0], uncertainty) for fit, sky in zip(fits, faint, strict=True)]
    )
    reference, carried = (shares.T @ weights for weights in _posteriors(faint, fits, physical))
    chance = np.array([physical.shape[1] / each.modes for each in faint])
    excess = np.array(list(map(_misfit, physical, faint, strict=True))) / chance

    combination = np.concatenate([np.ones((len(reference), 1)), -reference], axis=1)
    matched = [_matched(model, name, combination, shares, faint) for name in _MATCHED[model.polarized]]
    quietest = _regressed(noise, power, uncertainty)
    others = [shares.T @ physical - reference, carried - reference]
    weights = np.stack([reference, quietest - reference, *matched[:2], *others, *matched[2:]], axis=1)

    modes = (2 * model.ell + 1) / (4 * np.pi) * (model.ell >= 2)
    within = modes * (model.ell <= lmax)
    error, noise_part = (_power(combination, matrices) for matrices in (covariance, noise))
    variances = shares @ (within * power)
    small = model.ell > lmax // 2
    squares = [
        within @ noise_part,
        within @ error,
        *(within @ _power(weights[:, guide], noise[:, 1:, 1:]) for guide in (1, 2, 3)),
        variances.sum(),
        within @ (power * small),
        variances[0] * chance[0],
        variances[1:] @ chance[1:],
    ]
    misfits = 1 + excess[[0, min(1, len(faint) - 1), shares[:, 2 * lmax // 3].argmax()]]
    numbers = [*misfits, 0.01 + within @ (noise_part * small) / (squares[0] + 1e-100), physical.shape[1]]
    facts = np.log(np.r_[np.sqrt(np.maximum(squares, 1e-40)), numbers])
    return Filters(weights, math.sqrt(max((modes - within) @ error, 0)), facts)


def _power(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return ((covariance @ weights[..., None])[..., 0] * weights).sum(axis=1)


def _regressed(covariance: np.ndarray, power: np.ndarray | float, uncertainty: float) -> np.ndarray:
    """The floor keeps weights off channels that hold nothing but what leaks from the CMB's `power`."""
    covariance = covariance.copy()
    covariance[..., 0, 0] = power
    return regress(with_floor(covariance, uncertainty))


def _left(faint: FaintSky) -> float:
    """The variance that the best weights leave, most of which is the CMB's."""
    matrix = faint.covariance
    return max(matrix[0, 0] - matrix[0, 1:] @ regress(matrix), 1e-6 * matrix[0, 0])


def _misfit(weights: np.ndarray, faint: FaintSky) -> float:
    """The variance that these weights add to what the best leave, as a share of it."""
    change = weights - regress(faint.covariance)
    return float(change @ faint.covariance[1:, 1:] @ change / _left(faint))


def _posteriors(faint: Sequence[FaintSky], fits: Sequence[Fit], physical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two sets of (needlet, free channel) weights, each the mean of Gaussian opinions by their precisions.

    Both hear the needlet's own ILC, and the next smaller scale's weights. The first hears the physical model too, which
    is sure where the channels hold only noise, and trusts the smaller scale only where that held foregrounds.
    """
    reference, carried = np.empty((2, *physical.shape))
    foregrounds = everything = np.zeros((physical.shape[1],) * 2)
    for j in reversed(range(len(faint))):
        matrix, left, finer = faint[j].covariance, _left(faint[j]), min(j + 1, len(faint) - 1)
        reference[j] = carried[j] = 0
        root = np.linalg.cholesky(matrix[1:, 1:])
        noise_share, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, fits[j].noise[1:, 1:]).T))
        axes, signal = root @ axes, 1 - noise_share.clip(0, 1)
        combination = np.r_[1, -physical[j]]
        error = max(combination @ fits[j].covariance @ combination, 1e-9 * left)
        model = axes / (_MODEL_DOUBT * error * (signal**2 + 0.01)) @ axes.T
        own, pull = matrix[1:, 1:] * faint[j].modes / left, matrix[1:, 0] * faint[j].modes / left
        reference[j] = np.linalg.solve(
            own + model + foregrounds, pull + model @ physical[j] + foregrounds @ reference[finer]
        )
        carried[j] = np.linalg.solve(own + everything, pull + everything @ carried[finer])
        foregrounds = axes * signal**4 @ axes.T / (_STEPS[0] * left)
        everything = matrix[1:, 1:] / (_STEPS[1] * left)
    return reference, carried


def _matched(
    model: SkyModel, name: str, combination: np.ndarray, shares: np.ndarray, faint: Sequence[FaintSky]
) -> np.ndarray:
    """(ℓ, free channel): Wiener's estimate of what the (ℓ, channel) combination holds of one source."""
    source = list(SOURCES).index(name)
    seen, shape = model.seen[source], model.shapes[source]
    filters, strengths = [], []
    for each in faint:
        weight = model.mode_weights(each) * shape[: each.window.size]
        part = seen[: weight.size, 1:]
        size = np.linalg.norm(part, axis=1) + 1e-100
        direction = (weight * size) @ part / math.sqrt(weight @ size**2 + 1e-300)
        filters.append(np.linalg.solve(each.covariance[1:, 1:], direction))
        strengths.append(direction @ filters[-1])
    strength = np.array(strengths) * _SOURCE_STRENGTH / (max(strengths) + 1e-300)
    estimate = np.zeros_like(seen[:, 1:])
    for share, one, weight in zip(shares, filters, strength / (1 + strength), strict=True):
        response = seen[:, 1:] @ one
        # Where a beam has faded, so has the response, and dividing by it would leave nothing but noise.
        typical = np.sqrt(share @ response**2 / share.sum())
        estimate += (weight * share * response / (response**2 + (0.3 * typical) ** 2 + 1e-300))[:, None] * one
    return estimate * (combination * seen).sum(axis=1, keepdims=True)
