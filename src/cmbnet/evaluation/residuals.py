"""A trained model's errors on its test skies, as the residuals by which `reconstruct` ranks its estimators."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import trange

from cmbnet.cutsky.residuals import Residuals
from cmbnet.errors import CmbnetError
from cmbnet.inference import load_model
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies

if TYPE_CHECKING:
    from cmbnet.cleaners.networks import ModuleSource


def model_residuals(
    path: Path | str, *, skies: int = 10, data_dir: Path | str = "data", network: ModuleSource | None = None
) -> Residuals:
    """For the model in a checkpoint or run folder, on up to so many `skies`. `network` is `load_model`'s."""
    model = load_model(path, network=network)
    survey, count, data_dir = model.survey, min(skies, model.survey.skies.test), Path(data_dir).expanduser()
    if survey.fields != "T":
        raise CmbnetError(f"{path} recovers {survey.fields}: residual= needs a model of temperature")

    def make() -> np.ndarray:
        test, noise, layout = open_skies(survey, "test", data_dir), open_noise(survey, data_dir), survey.layout()
        residuals = []
        for index in trange(count, desc="test residuals", unit="sky"):
            bands, target = map(layout.unflatten, test.read(index))
            cleaned = model.clean(bands + noise.draw("test", index))
            residual = (cleaned.cmb - target)[0]
            residuals.append(np.where(cleaned.kept, residual - residual[cleaned.kept].mean(), 0))
        return np.array(residuals)

    return Residuals(str(path), f"the errors of the model in {path} on {count} of its test skies", make)
