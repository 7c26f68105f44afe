"""Cleaning maps with a trained network."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cmbnet.cleaners.builtin import SHIPPED
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.cleaners.running import run_cleaner
from cmbnet.errors import CmbnetError
from cmbnet.observations import Observations, observe
from cmbnet.simulation.survey import Survey

if TYPE_CHECKING:
    from cmbnet.cleaners.networks import ModuleSource, Network


@dataclass(frozen=True)
class Model:
    """A trained network, with the survey that it was trained for."""

    name: str
    survey: Survey
    provenance: dict[str, Any]
    network: Network

    def clean(self, maps: np.ndarray, *, mask: np.ndarray | None = None, calibrate: bool = True) -> Cleaned:
        """Clean (band, stokes, pixel) maps, or (band, pixel) ones of T, that have the bands' own beams.

        Pixels where `mask` is false, and those that are NaN or UNSEEN in any band, are left out. The bands' zero
        levels don't matter, and the cleaned T map has zero mean. `calibrate` corrects the bands' relative gains first.
        """
        survey = self.survey
        observations = observe(maps, survey.observed, mask=mask, nside=survey.nside, fields=survey.fields)
        return run_cleaner(self, observations.within(self._kept), calibrate=calibrate).cleaned

    def fit(self, observations: Observations) -> Fitted:
        """The `Cleaner` protocol. The observations are of this model's bands and Nside, and within its region."""
        return self.network.fit(observations)

    @property
    def harmonic(self) -> bool:
        return self.network.harmonic

    @cached_property
    def _kept(self) -> np.ndarray:
        return self.survey.kept()


def find_checkpoint(path: Path | str) -> Path:
    """A checkpoint file itself, or the best checkpoint of a run folder. "builtin" is the shipped network."""
    if str(path) == "builtin":
        return SHIPPED
    path = Path(path).expanduser()
    for candidate in (path, path / "checkpoints" / "best.ckpt", path / "best.ckpt"):
        if candidate.is_file():
            return candidate
    raise CmbnetError(f"{path} is neither a checkpoint nor a run folder with checkpoints/best.ckpt")


def load_model(path: Path | str, *, device: str | None = None, network: ModuleSource | None = None) -> Model:
    """The model in a checkpoint or run folder, on a GPU if there is one and `device` doesn't say otherwise.

    A checkpoint of `model=custom` needs `network`: the class or factory that it was trained with, or its dotted name.
    """
    path = find_checkpoint(path)

    # torch takes seconds to import, which an ILC and a mistyped path shouldn't wait for.
    from cmbnet.cleaners.checkpoint import load_network

    about, built = load_network(path, device=device, source=network)
    return Model("builtin" if path == SHIPPED else about.name, about.survey, about.provenance, built)
