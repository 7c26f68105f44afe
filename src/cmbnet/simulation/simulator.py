"""Noise-free skies as an instrument sees them."""

from collections.abc import Callable

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bandpass import Passband, passband
from cmbnet.instrument.bands import Instrument
from cmbnet.resources import require_memory
from cmbnet.rng import generator
from cmbnet.simulation.survey import Split, Survey
from cmbnet.simulation.systematics import band_errors
from cmbnet.sky.cmb import Cosmology, draw_cosmology, realisation, spectra
from cmbnet.sky.components import Component
from cmbnet.sky.galaxy import Galaxies
from cmbnet.sphere.transforms import filter_alm, synthesis

VERSION = 5
"""Part of every store's name. Raise it with any change to the code that changes a simulated map."""

# Peak memory, in float32 maps per Stokes parameter.
_WORKING_MAPS = 40
_MAPS_PER_BAND = 2
_SERIES_MAPS_PER_BAND = 8


class Simulator:
    """Each sky is a function of the survey, the split and its index. A band doesn't depend on the other bands."""

    def __init__(self, survey: Survey, *, instrument: Instrument | None = None) -> None:
        """`instrument` replaces the survey's observed bands."""
        self.survey = survey
        instrument = instrument or survey.observed
        self._shape = (len(survey.stokes), 12 * survey.nside**2)
        self._passbands = [passband(band) for band in instrument.bands]
        self._galaxies = Galaxies(
            survey.sky, survey.randomization, survey.nside, spin=survey.spin, bands=self._passbands
        )
        per_band = _MAPS_PER_BAND + _SERIES_MAPS_PER_BAND * self._galaxies.expanded
        n_bytes = 4 * np.prod(self._shape, dtype=float) * (_WORKING_MAPS + per_band * len(instrument.bands))
        require_memory(n_bytes, f"simulating {len(instrument.bands)} bands at Nside {survey.nside}")
        self._beams = instrument.beams(survey.lmax, spin=survey.spin)
        self._target_beam = instrument.target_beam(survey.lmax, spin=survey.spin)

    def simulate(self, split: Split, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The CMB and foregrounds in each band (band, stokes, pixel); the CMB at the target beam (stokes, pixel)."""
        return self._observe(split, index, self._galaxies.in_bands(self._galaxy_key(split, index)))

    def cmb(self, split: Split, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Like `simulate`, without the foregrounds. The bands have the same errors in gain and beam."""
        return self._observe(split, index, lambda band: 0)

    def foregrounds(self, split: Split, index: int) -> np.ndarray:
        """The bands of `simulate`, without the CMB."""
        return self._in_bands(split, index, self._galaxies.in_bands(self._galaxy_key(split, index)))

    def cosmology(self, split: Split, index: int) -> Cosmology:
        """The parameters of that sky's CMB."""
        return draw_cosmology(self._rng(split, "cosmology", index))

    def galaxy(self, split: Split, index: int) -> list[Component]:
        """That sky's foreground components."""
        return self._galaxies.components(self._galaxy_key(split, index))

    def _rng(self, split: Split, stream: str, index: int) -> np.random.Generator:
        return generator(self.survey.seed, f"{split}/{stream}", index)

    def _galaxy_key(self, split: Split, index: int) -> int:
        return int(self._rng(split, "galaxy", index).integers(2**63))

    def _observe(
        self, split: Split, index: int, foreground_alm: Callable[[Passband], np.ndarray | int]
    ) -> tuple[np.ndarray, np.ndarray]:
        survey = self.survey
        if survey.sky.kind == "folder":
            raise CmbnetError(f"the skies of {survey.sky.folder} are not simulated: read them with open_skies")
        cl = spectra(self.cosmology(split, index), survey.lmax)
        cmb_alm = realisation(cl, self._rng(split, "cmb", index), spin=survey.spin)
        sky = self._in_bands(split, index, lambda band: cmb_alm + foreground_alm(band))
        return sky, synthesis(filter_alm(cmb_alm, self._target_beam), survey.nside)

    def _in_bands(self, split: Split, index: int, alm: Callable[[Passband], np.ndarray]) -> np.ndarray:
        survey, sky = self.survey, np.empty((len(self._passbands), *self._shape), np.float32)
        for maps, band, beam in zip(sky, self._passbands, self._beams, strict=True):
            if survey.sky.has_errors:
                errors = band_errors(survey.seed, split, index, band.band)
                beam = beam * errors.window(band.band.optical_beam(survey.lmax, spin=survey.spin))
                band = band.shifted(errors.frequency)
            maps[:] = synthesis(filter_alm(alm(band), beam), survey.nside)
        return sky
