"""The ILCs as cleaners."""

from dataclasses import dataclass

from cmbnet import ilc
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.errors import CmbnetError
from cmbnet.observations import Observations


@dataclass(frozen=True)
class Ilc:
    """The pixel (`ilc`), harmonic (`hilc`) or needlet (`nilc`) ILC."""

    name: str = "nilc"

    def __post_init__(self) -> None:
        if self.name not in ilc.METHODS:
            raise CmbnetError(f"there is no ILC {self.name!r}: choose from {', '.join(ilc.METHODS)}")

    def fit(self, observations: Observations) -> Fitted:
        seen = observations
        combination = ilc.fit(seen.maps, seen.beams, seen.target_beam, method=self.name, mask=seen.kept)
        return Fitted(
            Cleaned(combination.cmb, seen.kept), lambda other: Cleaned(combination.apply(other.maps), other.kept)
        )
