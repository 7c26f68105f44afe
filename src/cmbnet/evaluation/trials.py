"""The survey that is tested on, and its skies one at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.evaluation.spectra import RegionSpectra, Truth
from cmbnet.ilc.nulling import Nulled, nulled_halves
from cmbnet.inference import Model
from cmbnet.observations import Observations
from cmbnet.simulation.building import for_testing
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.simulation.survey import Survey
from cmbnet.sky.settings import Sky
from cmbnet.sphere.arrays import as_mask
from cmbnet.sphere.masks import read_mask
from cmbnet.sphere.packed import PackedMap

type MaskSource = str | Path | ArrayLike
"""`galactic`, a FITS file, or a RING map at any Nside."""


def tested_survey(
    models: Sequence[Model],
    *,
    sky: Sky | Mapping[str, Any] | str | None,
    skies: int | None,
    mask: MaskSource | None,
    seed: int | None,
) -> Survey:
    """The survey of one model, or of a Q and a U model, with whichever changes aren't None."""
    survey = models[0].survey.replace(fields="".join(model.survey.fields for model in models))
    survey = for_testing(survey if seed is None else survey.replace(seed=seed), sky=sky, count=skies)
    if mask is None:
        return survey
    if not (kept := kept_within(survey, mask, name="mask")).any():
        raise CmbnetError("mask= hides all the sky that the model was trained for: choose another")
    return survey.replace(mask=PackedMap.pack(kept))


def kept_within(survey: Survey, mask: MaskSource, *, name: str) -> np.ndarray:
    """The pixels that both the survey and the mask keep."""
    if isinstance(mask, str | Path):
        return survey.kept() & read_mask(mask, survey.nside, stokes=survey.stokes)
    return survey.kept() & as_mask(mask, survey.nside, name=name)


def fields_of(maps: np.ndarray, survey: Survey) -> np.ndarray:
    """The rows of (stokes, pixel) maps that the survey recovers."""
    return maps[[survey.stokes.index(field) for field in survey.fields]]


@dataclass(frozen=True, eq=False)
class Trial:
    """One test sky."""

    observations: Observations
    truth: np.ndarray
    """(field, pixel): the CMB at the target beam."""
    spectra: dict[str, Truth]
    """Of the truth in each region, which is transformed once for all methods."""


class Trials:
    """The test split with its fixed noise, simulated if `data_dir` doesn't hold it."""

    def __init__(self, survey: Survey, data_dir: Path) -> None:
        self._survey = survey
        self._skies = open_skies(survey, "test", data_dir)
        self._noise = open_noise(survey, data_dir)
        self._layout, self._kept = survey.layout(), survey.kept()

    def trial(self, index: int, regions: Mapping[str, RegionSpectra]) -> Trial:
        survey = self._survey
        sky, target = map(self._layout.unflatten, self._skies.read(index))
        maps, truth = sky + self._noise.draw("test", index, 0), fields_of(target, survey)
        observations = Observations.of(maps, survey.observed, self._kept, fields=survey.fields)
        return Trial(observations, truth, {name: region.truth(truth) for name, region in regions.items()})

    def cmb(self, index: int) -> np.ndarray:
        """That sky's CMB alone, as the bands see it."""
        return self._skies.cmb(index)

    def half_difference(self, index: int) -> np.ndarray:
        """A second draw m of the noise. With n in the sky, n + m and n - m are the noise of two half missions."""
        return self._noise.draw("test", index, 1)

    def nulled(self, halves: Sequence[np.ndarray]) -> Nulled:
        """Two splits with foregrounds nulled; none for T, whose spectrum doesn't need them, or for a single band."""
        if self._survey.fields != "QU" or len(self._survey.observed.bands) == 1:
            return Nulled([], None)
        return nulled_halves(halves[0], halves[1], self._survey.observed, self._kept)
