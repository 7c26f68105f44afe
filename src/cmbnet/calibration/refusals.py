"""Disagreements between the bands that are no errors of calibration, each with its likely cause."""

import itertools

import numpy as np

from cmbnet.calibration.diagnosis import GAIN_LIMIT, Ratios, explain, in_band_space
from cmbnet.calibration.likelihood import invertible
from cmbnet.calibration.model import WIDTH, Coefficients
from cmbnet.calibration.result import Agreement
from cmbnet.calibration.zones import Zones
from cmbnet.errors import CmbnetError
from cmbnet.observations import BandMaps
from cmbnet.observations.channels import Channels
from cmbnet.sphere.transforms import alm_ell
from cmbnet.units import cmb_per_rj

_FWHM_LIMIT = 0.2
_SIGMAS = 5.0
_HARMLESS = 0.005  # a beam's error below this at every ℓ measured may be the pixels' doing, and is just corrected
_CMB_DL_UK2 = {1: (10, 700.0, 8000.0), 2: (60, 0.2, 60.0)}
"""By the number of Stokes parameters: from this ℓ to 1000, the CMB's D_ℓ in TT or EE lies between these."""
_LOST, _PARTLY_LOST = 0.25, 0.6  # what is left of the least that the CMB can be, and of what two bands show alike
_ALIKE = 0.1  # the power of two bands' difference over their own
_EVEN = 1.7  # the CMB's power differs by less than this between zones; foregrounds' doesn't
_ROUGHLY_EVEN = 5.0  # with much CMB in the CMB-free channels, a patch's zones are partly sorted by it
_LEAST_MODES = 100
_CUT_OFF = 0.02  # of a band's power just below some ℓ: no sky falls that fast


def refuse_cut_off(bands: BandMaps) -> None:
    """Refuse a band that ends at a lower ℓ than the others, as one that was raised from a coarser map does."""
    edges = np.unique(np.geomspace(20, bands.lmax + 1, round(8 * np.log(max(bands.lmax / 20, 1))) + 1).astype(int))
    if edges.size < 4:
        return
    ell = alm_ell(bands.lmax)[::5]
    counts = np.bincount(ell, minlength=bands.lmax + 1)
    power = np.array([np.bincount(ell, np.abs(alm[0, ::5]) ** 2, counts.size) for alm in bands.rough_alm])
    power, beams = (np.add.reduceat(x, edges[:-1], axis=1) for x in (power, counts * bands.beams**2))
    seen = (beams > _HARMLESS * np.add.reduceat(counts, edges[:-1]))[:, 2:]
    power = power / (beams + 1e-300) + 1e-300
    drop = np.where(seen, power[:, 2:] / power[:, :-2], np.nan)
    for band, place in np.argwhere((drop < _CUT_OFF) & (drop > 10 * _CUT_OFF).any(axis=0)):
        # If the whole sky ends there, as a simulation's may, the others hold only noise, which they don't share.
        beyond = bands.rough_alm[:, 0, ::5][:, (ell >= edges[place + 2]) & (ell < edges[place + 3])]
        products = (beyond @ beyond.conj().T).real / np.sqrt(np.outer(*[beams[:, place + 2]] * 2) + 1e-300)
        own = np.diag(products)
        shared = np.triu(products > 0.7 * np.sqrt(np.outer(own, own)), 1)
        shared[band] = shared[:, band] = False
        if shared.any() and own[band] < _LOST * products[shared].min():
            raise CmbnetError(
                f"band {bands.names[band]} holds nothing above ℓ ≈ {edges[place + 2]}, unlike the others: if it was "
                "raised from a lower Nside, work at that with nside=, and if it was filtered, state that in its beam"
            )


def refuse_gains(agreement: Agreement, bands: BandMaps, zones: Zones, channels: Channels) -> None:
    """Refuse a gain that is beyond any real instrument's errors."""
    gain = agreement.gain / np.median(agreement.gain)
    if (np.abs(gain - 1) > GAIN_LIMIT + _SIGMAS * agreement.gain_error).any():
        raise CmbnetError(explain(bands, zones, channels))


def refuse_beams(agreement: Agreement, wide: Coefficients, bands: BandMaps) -> None:
    """Likewise a beam's width."""
    names = bands.names
    # Beams are compared by -ln B at the smallest scale that is measured, which goes as the square of the width.
    stated = -np.log(np.maximum(bands.beams[:, round(agreement.ell[-1])], 1e-3))
    change = 2 * stated * wide.mean[WIDTH]
    covariance = 4 * np.outer(stated, stated) * wide.covariance[WIDTH, :, WIDTH]
    for i, j in itertools.combinations(range(len(names)), 2):
        swapped, found = 2 * (stated[j] - stated[i]), change[i] - change[j]
        error = np.sqrt(max(covariance[i, i] + covariance[j, j] - 2 * covariance[i, j], 0))
        clear = abs(swapped) > max(2 * _SIGMAS * error, 3 * _FWHM_LIMIT * max(stated[i], stated[j]))
        if clear and 0.8 < found / swapped < 1.2:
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
    lowest_ell, least, most = _CMB_DL_UK2[bands.maps.shape[1]]
    for index, weights in enumerate(zones.weights):
        own = (zones.range_index == index) & (zones.stokes == 0) & (zones.modes > _LEAST_MODES)
        if own.sum() < 2 or not lowest_ell < weights @ np.arange(weights.size) < 1000:
            continue
        in_bands, response = in_band_space(zones.covariance[own], weights, channels)
        whole = response > 0.9
        if correction is not None:
            response = (channels.band_shares * correction[:, : weights.size]) @ weights
        power = np.einsum("zii->zi", in_bands)
        left = 1 / np.vecdot(response, np.linalg.solve(invertible(in_bands, power.min(axis=1)), response))
        left /= 1 - len(response) / zones.modes[own].clip(2 * len(response))  # what an ILC removes by chance
        unevenness = power.max(axis=0) / (power.min(axis=0) + 1e-300)
        like_cmb = whole & (unevenness < _ROUGHLY_EVEN) & (power[0] > _LOST * least) & (power[0] < most)
        lost = like_cmb.any() and left.mean() < _LOST * min(least, 2 * power[:, like_cmb].mean(axis=0).min())
        like_cmb &= unevenness < _EVEN
        # In Q and U, neighbouring bands can show an even foreground alike.
        if bands.maps.shape[1] == 1:
            faint = in_bands[0]
            alike = power[0] + power[0, :, None] - 2 * faint < _ALIKE * power[0]
            for i, j in np.argwhere(np.triu(alike & like_cmb & like_cmb[:, None], 1)):
                # Foregrounds only add to what the others share with these two.
                chance = _SIGMAS * np.sqrt(power[0] * power[0, i] / zones.modes[own][0])
                lost |= (whole & (faint[i] + chance < _LOST * faint[i, j])).any()
                lost |= left.max() < _PARTLY_LOST * in_bands[:, i, j].min()
        if lost:
            raise CmbnetError(explain(bands, zones, channels))


def refuse_brightness_units(bands: BandMaps, zones: Zones, channels: Channels) -> None:
    """Refuse maps whose CMB falls with frequency as it does in Rayleigh-Jeans temperature."""
    if bands.ghz is None:
        return
    found, gains = Ratios.of(zones, channels), 1 / cmb_per_rj(bands.ghz)
    _, least, most = _CMB_DL_UK2[bands.maps.shape[1]]
    if found.follow(gains) and max(2 * found.left(1), _LOST * least) < found.left(gains) < most:
        raise CmbnetError(explain(bands, zones, channels))
