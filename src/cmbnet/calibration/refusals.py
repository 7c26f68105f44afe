"""Disagreements between the bands that are no errors of calibration, each with its likely cause."""

import itertools

import numpy as np

from cmbnet.calibration.likelihood import invertible
from cmbnet.calibration.result import Agreement
from cmbnet.calibration.zones import Zones
from cmbnet.errors import CmbnetError
from cmbnet.observations import BandMaps
from cmbnet.observations.channels import Channels
from cmbnet.units import cmb_per_rj

_GAIN_LIMIT = 0.15  # real gains are off by 0.05% to 5%, and by 10% in the submillimetre
_FWHM_LIMIT = 0.2
_SIGMAS = 5.0
_HARMLESS = 0.005  # a beam's error below this at every ℓ measured may be the pixels' doing, and is just corrected
_LEAST_DL_UK2 = {1: (10, 1000, 700.0), 2: (60, 1000, 0.2)}
"""By the number of Stokes parameters: between these multipoles the CMB's D_ℓ in TT, or in EE, is at least this."""
_LOST = 0.25  # of that, and of the quietest band's power
_EVEN = 2.0  # the CMB's power differs by less than this between zones; foregrounds' doesn't
_LEAST_MODES = 100


def refuse_misfits(agreement: Agreement, bands: BandMaps, zones: Zones, channels: Channels) -> None:
    """Refuse a gain or a beam width that is beyond any real instrument's errors."""
    names, top = bands.names, round(agreement.ell[-1])
    gain = agreement.gain / np.median(agreement.gain)
    if (np.abs(gain - 1) > _GAIN_LIMIT + _SIGMAS * agreement.gain_error).any():
        raise CmbnetError(_explain(bands, zones, channels))

    # ln B at the highest multipole measured is proportional to the squared width.
    stated = -np.log(np.maximum(bands.beams[:, top], 1e-3))
    change, error = 2 * stated * (agreement.fwhm_ratio - 1), 2 * stated * agreement.fwhm_ratio_error
    for i, j in itertools.combinations(range(len(names)), 2):
        swapped, found = 2 * (stated[j] - stated[i]), change[i] - change[j]
        clear = abs(swapped) > max(_SIGMAS * np.hypot(error[i], error[j]), 2 * _FWHM_LIMIT * max(stated[i], stated[j]))
        if clear and 0.75 < found / swapped < 1.3:
            raise CmbnetError(
                f"the maps of bands {names[i]} and {names[j]} each have the other's beam: "
                f"they seem to be swapped, so give them in the order {', '.join(names)}"
            )
    excess = np.abs(agreement.fwhm_ratio - 1) - _SIGMAS * agreement.fwhm_ratio_error
    if (wrong := (excess > _FWHM_LIMIT) & (np.abs(change) > _HARMLESS)).any():
        band = int(np.argmax(wrong * np.abs(change)))
        raise CmbnetError(
            f"beside the other bands, band {names[band]} has a much {'wider' if change[band] > 0 else 'narrower'} beam "
            "than is stated: if the maps were smoothed or raised from a lower Nside, give their beams in the "
            "instrument or in BEAMSIZE, and check their order"
        )


def refuse_lost_cmb(bands: BandMaps, zones: Zones, channels: Channels, correction: np.ndarray | None) -> None:
    """Refuse maps from which an ILC would remove the CMB, even after the `correction`.

    An error too large to be measured as one is fitted as a foreground. It shows as a signal that is equally bright
    everywhere, as the CMB is, and that the bands can be combined to cancel.
    """
    low, high, least = _LEAST_DL_UK2[bands.maps.shape[1]]
    for index, weights in enumerate(zones.weights):
        own = (zones.range_index == index) & (zones.stokes == 0) & (zones.modes > _LEAST_MODES)
        if own.sum() < 2 or not low < weights @ np.arange(weights.size) < high:
            continue
        in_bands, response = _in_bands(zones.covariance[own], weights, channels)
        power = np.einsum("zii->zi", in_bands) / np.maximum(response, 1e-30) ** 2
        quietest = power[:, np.argmin(np.where(response > 0.5, power[0], np.inf))]
        if correction is not None:
            response = (channels.band_shares * correction[:, : weights.size]) @ weights
        left = 1 / np.vecdot(response, np.linalg.solve(invertible(in_bands, quietest), response))
        even = quietest.max() < _EVEN * quietest.min()
        if even and quietest.min() > 0.003 * least and left.max() < _LOST * min(least, 2 * quietest.min()):
            raise CmbnetError(_explain(bands, zones, channels))


def _in_bands(covariance: np.ndarray, weights: np.ndarray, channels: Channels) -> tuple[np.ndarray, np.ndarray]:
    """The channels' covariances as those of the bands, and how much of the CMB each band should hold."""
    shares = channels.band_shares @ weights
    to_bands = np.insert(np.eye(shares.size)[1:], channels.reference, 0, axis=0)
    to_bands[:, 0] = shares
    return to_bands @ covariance @ to_bands.T, shares


def _explain(bands: BandMaps, zones: Zones, channels: Channels) -> str:
    """The likely cause, from the plain ratios of the bands where the CMB is the greatest part of them."""
    best, ratios, coherence = -1.0, np.ones(1), np.ones(1)
    for index, weights in enumerate(zones.weights):
        zone = int(np.argmax((zones.range_index == index) & (zones.stokes == 0)))
        in_bands, response = _in_bands(zones.covariance[zone], weights, channels)
        correlation = in_bands / np.sqrt(np.outer(*[np.diag(in_bands) + 1e-300] * 2))
        anchor = int(np.argmax(np.sum(correlation**2, axis=1) + 0.01 * (np.diag(in_bands) == np.diag(in_bands).min())))
        if (score := np.sum(correlation[anchor] ** 2) * min(zones.modes[zone] / 1000, 1)) > best:
            ratios = in_bands[anchor] / np.maximum(response, 1e-30) / (in_bands[anchor, anchor] + 1e-300)
            best, coherence = score, correlation[anchor]
    names, clear = np.array(bands.names), np.abs(coherence) > 0.85
    ratios /= np.median(np.abs(ratios[clear])) if clear.any() else 1
    seen = ", ".join(f"{ratio:.2f} in band {name}" for name, ratio in zip(names[clear], ratios[clear], strict=True))
    if (ratios[clear] < 0).any():
        return f"the bands show the CMB with opposite signs ({seen}): check their signs, and POLCCONV for Q and U"
    if clear.sum() > 1 and np.ptp(ratios[clear]) > _GAIN_LIMIT:
        hint = "give their true units with unit=, and check the bands' beams"
        spread = np.ptp(np.log(ratios[clear]))
        if bands.ghz is not None and np.ptp(np.log(ratios[clear] * cmb_per_rj(bands.ghz[clear]))) < spread / 2:
            hint = "they seem to be in Rayleigh-Jeans units, so give unit=uK_RJ, mK_RJ or K_RJ"
        return f"the bands don't show the CMB equally bright ({seen}): {hint}"
    apart = ", ".join(names[np.abs(coherence) < 0.2])
    return (
        f"the bands don't show the same CMB{f' (band {apart} shares none)' if apart else ''}: "
        "check each map's unit=, beam, frame and ORDERING, and that none has had the CMB subtracted"
    )
