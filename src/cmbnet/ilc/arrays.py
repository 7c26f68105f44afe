"""An ILC of arrays whose beams are known, but not their instrument."""

import numpy as np

from cmbnet.calibration import Calibration, measure
from cmbnet.errors import CmbnetError
from cmbnet.ilc import check_name
from cmbnet.ilc.combination import Combination, require_room
from cmbnet.ilc.levels import level_weights, with_level
from cmbnet.observations import BandMaps
from cmbnet.observations.dipole import without_dipole
from cmbnet.observations.entry import band_maps, stacked


class FittedIlc:
    """`cmb` is the cleaned map, zero where not `kept`, and `calibration` is what the bands were corrected by."""

    def __init__(
        self,
        maps: np.ndarray,
        beams: np.ndarray,
        target_beam: np.ndarray,
        *,
        method: str,
        mask: np.ndarray | None,
        calibrate: bool,
    ) -> None:
        check_name(method)
        bands = without_dipole(band_maps(maps, beams, target_beam, mask=mask))
        require_room(len(bands.maps), bands.maps.shape[1], bands.nside)
        self.kept, self._shape, self._beams = bands.kept, bands.maps.shape, (bands.beams, bands.target_beam)
        self._had_dipole = bands.dipoles is not None
        self.calibration = measure(bands) if calibrate else Calibration()
        bands = self.calibration.applied(bands)
        (self._combination, cmb), self._level_weights = Combination.fit(bands, method), level_weights(bands)
        self.cmb = with_level(cmb, bands.levels, self._level_weights, self.kept, polarized=self._shape[1] == 2)

    def apply(self, maps: np.ndarray) -> np.ndarray:
        """(stokes, pixel): other maps with the same bands, beams and mask, like half-mission maps, combined alike."""
        maps = stacked(maps)
        if maps.shape != self._shape:
            raise CmbnetError(f"the ILC was fitted to maps of shape {self._shape}, not {maps.shape}")
        # These may be one component, such as a few sources, whose zeros are true ones.
        bands = BandMaps(maps, self.kept, *self._beams).within(np.isfinite(maps).all(axis=(0, 1)))
        bands = self.calibration.applied(without_dipole(bands) if self._had_dipole else bands)
        return with_level(
            self._combination(bands), bands.levels, self._level_weights, bands.kept, polarized=self._shape[1] == 2
        )
