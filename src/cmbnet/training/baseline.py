"""The score that a network has to beat while it trains."""

from pathlib import Path

import numpy as np

from cmbnet.cleaners.ilc import Ilc
from cmbnet.cleaners.networks.cache import cache_beside
from cmbnet.cleaners.running import run_cleaner
from cmbnet.ilc import METHODS
from cmbnet.observations import Observations
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.levels import remove_zero_levels
from cmbnet.store import ArraySpec


def best_ilc_mse_uk2(survey: Survey, data_dir: Path) -> float:
    """The lowest MSE of any ILC on the validation skies, with the noise and zero level that a network's has."""
    skies = open_skies(survey, "val", data_dir)
    shape = (len(METHODS),)
    store = cache_beside(skies, survey, {"mse": ArraySpec(shape, shape)}, ilcs=list(METHODS), fields=survey.fields)
    if store.missing():
        noise, layout, kept = open_noise(survey, data_dir), survey.layout(), survey.kept()
        wanted = [survey.stokes.index(field) for field in survey.fields]

        def score(index: int) -> dict[str, np.ndarray]:
            maps, cmb = map(layout.unflatten, skies.read(index))
            seen = Observations.of(maps + noise.draw("val", index), survey.observed, kept, fields=survey.fields)
            cleaned = [run_cleaner(Ilc(name), seen, calibrate=False).cleaned.cmb for name in METHODS]
            residuals = remove_zero_levels(np.stack(cleaned) - cmb[wanted], kept)[..., kept]
            return {"mse": np.square(residuals).mean(axis=(1, 2), dtype=float)}

        store.fill(score, label="ILCs of val skies")
    return float(np.mean([store.read("mse", index) for index in range(len(store))], axis=0).min())
