"""The ILCs as cleaners."""

from dataclasses import dataclass

from cmbnet import ilc
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.ilc.combination import Combination
from cmbnet.observations import Observations


@dataclass(frozen=True)
class Ilc:
    """The pixel (`ilc`), harmonic (`hilc`) or needlet (`nilc`) ILC."""

    name: str = "nilc"

    def __post_init__(self) -> None:
        ilc.check_name(self.name)

    def fit(self, observations: Observations) -> Fitted:
        combination = Combination(observations, self.name)
        cleaned = Cleaned(combination.cmb, observations.kept)
        return Fitted(cleaned, lambda other: Cleaned(combination.apply(other), other.kept))
