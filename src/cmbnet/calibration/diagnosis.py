"""What the bands' plain ratios say about why they disagree."""

from typing import NamedTuple, Self

import numpy as np

from cmbnet.calibration.likelihood import invertible
from cmbnet.calibration.zones import Zones
from cmbnet.observations import BandMaps
from cmbnet.observations.channels import Channels
from cmbnet.units import cmb_per_rj

GAIN_LIMIT = 0.15
"""Real gains are off by 0.05% to 5%, and by 10% in the submillimetre."""


def in_band_space(covariance: np.ndarray, weights: np.ndarray, channels: Channels) -> tuple[np.ndarray, np.ndarray]:
    """The channels' covariances as those of the bands, and how much of the CMB each band should hold."""
    shares = channels.band_shares @ weights
    to_bands = np.insert(np.eye(shares.size)[1:], channels.reference, 0, axis=0)
    to_bands[:, 0] = shares
    return to_bands @ covariance @ to_bands.T, shares


class Ratios(NamedTuple):
    """The bands' plain ratios on the faintest sky, in the range of ℓ where they are most alike."""

    ratios: np.ndarray
    clear: np.ndarray
    """The bands that mostly show one signal."""
    apart: np.ndarray
    """Those that don't show it, though nothing brighter hides it."""
    covariance: np.ndarray
    response: np.ndarray

    @classmethod
    def of(cls, zones: Zones, channels: Channels) -> Self:
        found = []
        for index, weights in enumerate(zones.weights):
            zone = int(np.argmax((zones.range_index == index) & (zones.stokes == 0)))
            in_bands, response = in_band_space(zones.covariance[zone], weights, channels)
            power = np.diag(in_bands) + 1e-300
            correlation = in_bands / np.sqrt(power) / np.sqrt(power[:, None])
            anchor = int(np.argmax(np.sum(correlation**2, axis=1) + 0.01 * (power == power.min())))
            ratios = in_bands[anchor] / np.maximum(response, 1e-30) / power[anchor]
            clear, coherence = np.abs(correlation[anchor]) > 0.85, np.abs(correlation[anchor])
            clear[anchor] = True
            ratios /= np.median(np.abs(ratios[clear])) + 1e-300
            apart = (coherence < 0.2) & (power < 4 * power[anchor])
            score = np.sum(coherence**2) * min(zones.modes[zone] / 1000, 1)
            found.append((score, cls(ratios, clear, apart, in_bands, response)))
        return max(found, key=lambda pair: pair[0])[1]

    def follow(self, gains: np.ndarray) -> bool:
        """Whether the ratios are those of a CMB that the bands see with these gains, and not with equal ones."""
        ratios, expected = self.ratios[self.clear], gains[self.clear]
        if (ratios <= 0).any() or np.ptp(np.log(expected)) < GAIN_LIMIT:
            return False
        return bool(np.ptp(np.log(ratios / expected)) < np.ptp(np.log(expected)) / 3)

    def left(self, gains: np.ndarray | float) -> float:
        """The power that an ILC leaves if the bands have these gains."""
        response, covariance = self.response * gains, self.covariance[None]
        return 1 / float(
            response @ np.linalg.solve(invertible(covariance, np.diag(self.covariance).min(keepdims=True))[0], response)
        )


def explain(bands: BandMaps, zones: Zones, channels: Channels) -> str:
    """The likely cause of a disagreement."""
    found, names = Ratios.of(zones, channels), np.array(bands.names)
    ratios = found.ratios[found.clear]
    seen = ", ".join(f"{ratio:.2f} in band {name}" for name, ratio in zip(names[found.clear], ratios, strict=True))
    if (ratios < 0).any():
        return f"the bands show the CMB with opposite signs ({seen}): check their signs, and POLCCONV for Q and U"
    if bands.ghz is not None and found.follow(1 / cmb_per_rj(bands.ghz)):
        return (
            f"the bands don't show the CMB equally bright ({seen}): "
            "they seem to be in Rayleigh-Jeans units, so give unit=uK_RJ, mK_RJ or K_RJ"
        )
    if np.ptp(ratios) > GAIN_LIMIT:
        return (
            f"the bands don't show the CMB equally bright ({seen}): "
            "give their true units with unit=, and check the bands' beams"
        )
    apart = f" (band {', '.join(names[found.apart])} shares none)" if found.apart.any() else ""
    return (
        f"the bands don't show the same CMB{apart}: "
        "check each map's unit=, beam, frame and ORDERING, and that none has had the CMB subtracted"
    )
