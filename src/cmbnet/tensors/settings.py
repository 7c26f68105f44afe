"""The choices of an analysis of B modes."""

from typing import Annotated

from pydantic import Field

from cmbnet.settings import Settings


class Analysis(Settings):
    """See conf/bmodes.yaml."""

    lmin: Annotated[int, Field(ge=2)] = 2
    lensing_sigma: Annotated[float, Field(gt=0)] = 0.015
    recombine: bool = True
    mask_shares: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.8, 0.6)
