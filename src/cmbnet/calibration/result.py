"""A measured calibration, and correcting maps by it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmbnet.observations import BandMaps
from cmbnet.observations.dipole import dipole_map
from cmbnet.sphere.transforms import filter_alm, synthesis


@dataclass(frozen=True, eq=False)
class Agreement:
    """Each band's response to the CMB over the stated one, as measured before any correction, with 1σ errors.

    What all bands have in common can't be measured. Gains and widths are relative to the bands' weighted mean, and the
    curves to the `reference` band. An error near 0.05 in a gain, or 0.2 in a width, means
    that the maps say nothing.
    """

    names: tuple[str, ...]
    gain: np.ndarray
    gain_error: np.ndarray
    fwhm_ratio: np.ndarray
    fwhm_ratio_error: np.ndarray
    reference: str
    ell: np.ndarray
    response: np.ndarray
    """(band, range) at `ell`."""
    response_error: np.ndarray


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the bands' agreement shows, and what they are divided by. With no arguments it leaves them as they are."""

    agreement: Agreement | None = None
    """None for a single band, or where the sky is too small to measure it."""
    correction: np.ndarray | None = None
    """(band, ℓ), or None if the bands agree within their errors."""
    uncertainty: float = 0.0
    """The fractional error that the correction leaves in a typical band."""

    def applied[Maps: BandMaps](self, bands: Maps) -> Maps:
        """The maps as the stated instrument would have seen them."""
        if self.correction is None:
            return bands
        factor = 1 / self.correction
        maps = bands.maps * factor[:, -1:, None].astype(np.float32)
        for band, one in enumerate(maps):
            if np.ptp(factor[band]):
                rest = factor[band] - factor[band, -1]
                one += synthesis(filter_alm(bands.rough_alm[band], rest), bands.nside)
                one += np.float32(rest[2]) * bands.levels[band, :, None]
            if bands.dipoles is not None:  # the nominal dipole was taken out, and the band had seen it with its gain
                one += dipole_map((factor[band, 1] - 1) * bands.dipoles[band], bands.nside)
        return replace(bands, maps=maps, uncertainty=self.uncertainty)

    def plain(self) -> dict[str, Any] | None:
        """For metrics.json."""
        if (found := self.agreement) is None:
            return None
        applied = np.ones(len(found.names)) if self.correction is None else self.correction[:, round(found.ell[0])]
        keys = ("gain", "gain_error", "fwhm_ratio", "fwhm_ratio_error", "response", "response_error")
        columns = {key: getattr(found, key).tolist() for key in keys} | {"applied_gain": applied.tolist()}
        return {
            "corrected": self.correction is not None,
            "reference_band": found.reference,
            "ell": found.ell.tolist(),
            "bands": {name: {key: column[i] for key, column in columns.items()} for i, name in enumerate(found.names)},
        }
