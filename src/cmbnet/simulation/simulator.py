"""Noise-free skies as an instrument sees them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cmbnet.instrument.bands import Instrument
from cmbnet.resources import require_memory
from cmbnet.rng import generator
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sky import bandpass, cmb, galaxy
from cmbnet.sky.components import Component, emission
from cmbnet.sphere.transforms import analysis, filter_alm, synthesis

VERSION = 1
"""Part of every store's name. Raise it with any change to the code that changes a simulated map."""

_WORKING_MAPS = 45  # float32 maps per Stokes parameter that are alive at once, besides the bands


class Simulator:
    """Each sky is a function of the survey, the split and its index. A band doesn't depend on the other bands."""

    def __init__(self, survey: Survey, *, instrument: Instrument | None = None) -> None:
        """`instrument` replaces the survey's observed bands."""
        self.survey = survey
        instrument = instrument or survey.observed
        self._shape = (len(survey.stokes), 12 * survey.nside**2)
        n_bytes = 4 * np.prod(self._shape, dtype=float) * (_WORKING_MAPS + 2 * len(instrument.bands))
        require_memory(n_bytes, f"simulating {len(instrument.bands)} bands at Nside {survey.nside}")
        self._responses = [bandpass.response(band) for band in instrument.bands]
        self._beams = instrument.beams(survey.lmax, spin=survey.spin)
        self._target_beam = instrument.target_beam(survey.lmax, spin=survey.spin)

    def simulate(self, split: Split, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The CMB and the Galaxy in each band (band, stokes, pixel), and the CMB at the target beam (stokes, pixel)."""
        components = self.galaxy(split, index)
        return self._observe(
            self._cmb_alm(split, index),
            lambda response: analysis(emission(components, response, self._shape), self.survey.lmax),
        )

    def cmb(self, split: Split, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Like `simulate`, without the Galaxy."""
        return self._observe(self._cmb_alm(split, index), lambda response: 0)

    def cosmology(self, split: Split, index: int) -> "cmb.Cosmology":
        """The parameters of that sky's CMB."""
        return cmb.draw_cosmology(self._rng(split, "cosmology", index))

    def galaxy(self, split: Split, index: int) -> list[Component]:
        """That sky's foreground components."""
        return self._galaxies(self._rng(split, "galaxy", index))

    @cached_property
    def _galaxies(self) -> Callable[[np.random.Generator], list[Component]]:
        return galaxy.galaxies(self.survey.sky, self.survey.randomization, self.survey.nside, spin=self.survey.spin)

    def _rng(self, split: Split, stream: str, index: int) -> np.random.Generator:
        return generator(self.survey.seed, f"{split}/{stream}", index)

    def _cmb_alm(self, split: Split, index: int) -> np.ndarray:
        cl = cmb.spectra(self.cosmology(split, index), self.survey.lmax)
        return cmb.realisation(cl, self._rng(split, "cmb", index), spin=self.survey.spin)

    def _observe(
        self, cmb_alm: np.ndarray, foreground_alm: Callable[[bandpass.Response], np.ndarray | int]
    ) -> tuple[np.ndarray, np.ndarray]:
        sky = np.empty((len(self._responses), *self._shape), np.float32)
        for band, response, beam in zip(sky, self._responses, self._beams, strict=True):
            band[:] = synthesis(filter_alm(cmb_alm + foreground_alm(response), beam), self.survey.nside)
        return sky, synthesis(filter_alm(cmb_alm, self._target_beam), self.survey.nside)
