"""What the zones' covariances say about the CMB that is left in each CMB-free channel.

In a zone, the reference band r and the CMB-free channels f have

    <f r> = leak × (the CMB's power) + (f's foreground covariance) × slopes + (the noise that f shares with r),

where the slopes say how r's foregrounds follow f's. The CMB is equally bright in every zone and foregrounds are not,
which tells the leaks from the slopes. Both are fitted by least squares, with each band's noise level free as well.
"""

from dataclasses import dataclass

import numpy as np

from cmbnet.calibration.zones import Zones
from cmbnet.observations.channels import Channels

_ROUNDS = 5
_SLOPE_SCATTER = 0.1  # how much of r's foreground the slopes miss, as spectra differ between zones
_NOISE_SCATTER = 0.03  # the same for r's noise, in variance
_SLOPE_VARIANCE = 4.0  # an ILC's weights are of order one; cancelling the CMB with its own leak takes far larger ones
_STATED_NOISE_ERROR, _GUESSED_NOISE_ERROR = 0.3, 0.5
_NOISE_OF_UNEXPLAINED = 0.6  # what the other bands don't explain of a band holds some of their noise too


@dataclass(frozen=True, eq=False)
class Likelihood:
    """ln L = pull · leaks - leaks · precision · leaks / 2, for leaks (range, channel) as one vector."""

    precision: np.ndarray
    pull: np.ndarray

    def posterior(self, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (..., leak, leak) prior covariances: ln of the evidence against no leaks, and prior⁻¹ × the mean."""
        system = np.eye(self.pull.size) + self.precision @ prior
        scaled = np.linalg.solve(system, np.broadcast_to(self.pull, prior.shape[:-1])[..., None])
        return ((prior @ scaled)[..., 0] @ self.pull - np.linalg.slogdet(system).logabsdet) / 2, scaled[..., 0]

    def explained(self, design: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """How much the data lower the covariance of parameters, given their covariance `design` with the leaks."""
        return design.T @ np.linalg.solve(np.eye(self.pull.size) + self.precision @ prior, self.precision @ design)


def fit_leaks(zones: Zones, channels: Channels, noise_cl: np.ndarray | None, prior: np.ndarray) -> Likelihood:
    """The likelihood of the leaks, linearised around the best ones under a wide `prior` covariance."""
    n_ranges, n_free = len(zones.weights), len(channels.others)
    of_zone = zones.range_index
    in_range = (of_zone == np.arange(n_ranges)[:, None]).astype(float)
    faintest = in_range.argmax(axis=1)
    faintest_alike = ((of_zone[:, None] == of_zone) & (zones.stokes[:, None] == zones.stokes)).argmax(axis=1)
    shares = zones.weights @ channels.share[1:].T
    from_bands = np.zeros((n_ranges, n_free + 1, n_free + 1))
    from_bands[:, np.arange(1, n_free + 1), channels.others] = 1
    from_bands[:, :, channels.reference] = np.column_stack([np.ones(n_ranges), -shares])
    noise, noise_error = _band_noise(zones, channels, from_bands, faintest, noise_cl)

    leaks, slopes, noise_change = np.zeros((n_ranges, n_free)), np.zeros((n_ranges, n_free)), np.zeros(n_free + 1)
    for round_ in range(_ROUNDS):
        power, cross, free = _without_leaks(zones.covariance, leaks[of_zone])
        inverse, slope = np.linalg.inv(free), slopes[of_zone]
        shared = ((from_bands * (noise * (1 + noise_change))[:, None]) @ from_bands.swapaxes(1, 2))[of_zone]
        foreground, cross_less_noise = free - shared[:, 1:, 1:], cross - shared[:, 1:, 0]

        removed = _quadratic(slope, free) if round_ else power
        cleaned = np.maximum(power - 2 * np.vecdot(slope, cross) + _quadratic(slope, free), 1e-6 * power)
        cmb = np.clip(power - np.vecdot(slope, cross), 1e-6 * power, cleaned)
        if round_:
            cmb = np.minimum(cmb, 1.5 * cmb[faintest_alike])
        own_noise = 1 / _quadratic(shares[of_zone], inverse)
        variance = cleaned / zones.modes + (_SLOPE_SCATTER**2 * removed + _NOISE_SCATTER * own_noise) / n_free
        if round_ > 1:  # a zone that fits worse than that counts for less
            misfit = cross_less_noise - np.matvec(foreground, slope)
            variance = np.maximum(variance, _quadratic(misfit, inverse) / n_free)
        weight = inverse / variance[:, None, None]

        # The columns of a zone's design are its range's leaks and slopes, the noise levels, and the data themselves.
        band_weights = from_bands[:, 0] - np.vecmat(slopes, from_bands[:, 1:])
        by_noise = (from_bands[:, 1:] * (noise * band_weights)[:, None])[of_zone]
        data = cross_less_noise + cmb[:, None] * leaks[of_zone] + by_noise @ noise_change
        design = np.concatenate([foreground, cmb[:, None, None] * np.eye(n_free), by_noise, data[..., None]], axis=2)
        normal = np.tensordot(in_range, design.swapaxes(1, 2) @ weight @ design, 1)
        slope_prior = np.eye(n_free) / _SLOPE_VARIANCE + (free / (removed + own_noise)[:, None, None])[faintest]
        to_slopes = np.linalg.solve(normal[:, :n_free, :n_free] + slope_prior, normal[:, :n_free, n_free:])
        normal = normal[:, n_free:, n_free:] - normal[:, n_free:, :n_free] @ to_slopes

        # The noise levels are common to all ranges, and so link them.
        link = normal[:, :n_free, n_free:-1].reshape(-1, n_free + 1)
        common = normal[:, n_free:-1, n_free:].sum(axis=0)
        to_noise = np.linalg.solve(common[:, :-1] + np.eye(n_free + 1) / noise_error**2, np.c_[link.T, common[:, -1]])
        apart = np.einsum("rs,rij->risj", np.eye(n_ranges), normal[:, :n_free, :n_free]).reshape(leaks.size, -1)
        found = Likelihood(apart - link @ to_noise[:, :-1], normal[:, :n_free, -1].ravel() - link @ to_noise[:, -1])

        leaks = (prior @ found.posterior(prior)[1]).reshape(leaks.shape)
        noise_change = to_noise[:, -1] - to_noise[:, :-1] @ leaks.ravel()
        slopes = (
            to_slopes[..., -1] - np.matvec(to_slopes[..., :n_free], leaks) - to_slopes[..., n_free:-1] @ noise_change
        )
    return found


def invertible(covariance: np.ndarray, power: np.ndarray) -> np.ndarray:
    """(zone, channel, channel) with a ridge far below the reference's `power`, for maps that have no noise."""
    return covariance + np.eye(covariance.shape[-1]) * (1e-7 * power[:, None, None] + 1e-9 * covariance)


def _quadratic(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.vecdot(vectors, np.matvec(matrices, vectors))


def _without_leaks(covariance: np.ndarray, leaks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """<r r>, <f r> and <f f> once the leaks times r are taken out of f."""
    power = covariance[:, 0, 0]
    cross = covariance[:, 1:, 0] - leaks * power[:, None]
    mixed = leaks[:, :, None] * (cross + leaks * power[:, None] / 2)[:, None]
    return power, cross, invertible(covariance[:, 1:, 1:] - mixed - mixed.swapaxes(1, 2), power)


def _band_noise(
    zones: Zones, channels: Channels, from_bands: np.ndarray, faintest: np.ndarray, noise_cl: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """(range, band): each band's noise as it enters the channels, and the fractional error of that.

    A band's noise is at most what the other bands leave unexplained of it, which stands in for a depth that is unknown.
    """
    covariance = zones.covariance[faintest]
    inverse = np.linalg.inv(invertible(covariance, covariance[:, 0, 0]))
    unexplained = 1 / np.einsum("rai,rab,rbi->ri", from_bands, inverse, from_bands)
    ell = np.arange(zones.weights.shape[1])
    to_dl = channels.filters**2 * ell * (ell + 1) / (2 * np.pi)
    if noise_cl is None:
        white = zones.weights @ to_dl.T + 1e-300
        noise, error = white * _NOISE_OF_UNEXPLAINED * (unexplained / white)[:2].min(axis=0), _GUESSED_NOISE_ERROR
    else:
        noise, error = zones.weights @ (to_dl * noise_cl[:, : ell.size]).T, _STATED_NOISE_ERROR
    return np.minimum(noise, 1.2 * unexplained), error
