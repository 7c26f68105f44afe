"""The network that ships in the package, as a cleaner for any instrument."""

import logging
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from cmbnet.cleaners.ilc import Ilc
from cmbnet.cleaners.protocol import Fitted
from cmbnet.cleaners.spectra import null_responses
from cmbnet.observations import Observations
from cmbnet.simulation.random_surveys import BAND_COUNTS, CMB_GHZ_RANGE, GHZ_RANGE, LEAST_NSIDE

if TYPE_CHECKING:
    from cmbnet.cleaners.checkpoint import Description

logger = logging.getLogger(__name__)

SHIPPED = Path(__file__).with_name("builtin.ckpt")
_LEAST_PIXELS = 500


@dataclass(frozen=True)
class Builtin:
    """Maps that its training doesn't cover get the needlet ILC's result, with every pixel flagged as `outside`."""

    deproject: tuple[str, ...] = ()
    """Spectra that the result has no response to."""
    model: Any = None
    """A loaded `Model` of `model=any_instrument`, in place of the shipped one."""
    harmonic: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.model.name if self.model else "builtin"

    @property
    def provenance(self) -> dict[str, Any]:
        return dict((self.model or _shipped()[0]).provenance)

    def fit(self, observations: Observations) -> Fitted:
        nulls = null_responses(observations.instrument, self.deproject)
        if reason := _not_covered(observations, len(nulls)):
            logger.warning("The network doesn't cover %s, so this is the needlet ILC's result", reason)
            fitted = Ilc("nilc", self.deproject).fit(observations)
            return replace(fitted, cleaned=replace(fitted.cleaned, outside=observations.kept))
        return (self.model.network if self.model else _shipped()[1]).fit(observations, nulls)


@cache
def _shipped() -> tuple[Description, Any]:
    from cmbnet.cleaners.checkpoint import load_network  # torch takes seconds to import

    return load_network(SHIPPED)


def _not_covered(observations: Observations, constraints: int) -> str | None:
    ghz, (fewest, most), (lowest, highest) = observations.ghz, BAND_COUNTS, GHZ_RANGE
    if not fewest <= len(ghz) <= most:
        return f"{len(ghz)} band{'s' * (len(ghz) > 1)}, only {fewest} to {most}"
    if len(ghz) - constraints < fewest:
        return "a deprojection that leaves no band free"
    if (beyond := ghz[(ghz < lowest) | (ghz > highest)]).size:
        return f"a band at {beyond[0]:g} GHz, only {lowest:g} to {highest:g} GHz"
    if not ((ghz >= CMB_GHZ_RANGE[0]) & (ghz <= CMB_GHZ_RANGE[1])).any():
        return "an instrument with no band from {:g} to {:g} GHz".format(*CMB_GHZ_RANGE)
    if observations.nside < LEAST_NSIDE:
        return f"Nside {observations.nside}, only {LEAST_NSIDE} and above"
    if observations.kept.sum() < _LEAST_PIXELS:
        return f"a patch of fewer than {_LEAST_PIXELS} pixels"
    return None
