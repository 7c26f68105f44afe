"""The ILCs as cleaners."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cmbnet import ilc
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.cleaners.spectra import band_responses, null_responses
from cmbnet.ilc.clusters import fit_around_clusters
from cmbnet.ilc.combination import Combination
from cmbnet.observations import Observations


@dataclass(frozen=True)
class Ilc:
    """The pixel (`ilc`), harmonic (`hilc`) or needlet (`nilc`) ILC, for the CMB or for Compton `y`."""

    name: str = "nilc"
    deproject: tuple[str, ...] = ()
    """Spectra that the result has no response to."""
    component: str = "cmb"
    harmonic: ClassVar[bool] = True

    def __post_init__(self) -> None:
        ilc.check_name(self.name)

    def fit(self, observations: Observations) -> Fitted:
        instrument, kept = observations.instrument, {"cmb": "cmb", "y": "tsz"}[self.component]
        spectrum = None if kept == "cmb" else band_responses(instrument, [kept])[0]
        nulls = null_responses(instrument, self.deproject, kept=kept)
        if spectrum is not None and self.name == "nilc":
            combination, result = fit_around_clusters(observations, spectrum, nulls)
        else:
            combination, result = Combination.fit(observations, self.name, spectrum=spectrum, nulls=nulls)
        return Fitted(Cleaned(result, observations.kept), Combined(combination))


@dataclass(frozen=True, eq=False)
class Combined:
    """A `Combination` as a `Fitted.apply`."""

    combination: Combination

    def __call__(self, other: Observations) -> Cleaned:
        return Cleaned(self.combination(other), other.kept)

    def weights_at(self, ell: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self.combination.weights_at(ell, directions)
