"""Internal linear combinations in pixel, harmonic and needlet space: the baselines that need no training."""

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from cmbnet.errors import CmbnetError

if TYPE_CHECKING:
    from cmbnet.ilc.arrays import FittedIlc

IlcName = Literal["ilc", "hilc", "nilc"]
METHODS: tuple[IlcName, ...] = get_args(IlcName)


def clean(
    maps: np.ndarray,
    beams: np.ndarray,
    target_beam: np.ndarray,
    *,
    method: str,
    mask: np.ndarray | None = None,
    calibrate: bool = True,
) -> np.ndarray:
    """The CMB (stokes, pixel) at the target beam, from (band, stokes, pixel) maps of T or of Q and U.

    `beams` is (band, ℓ) and `target_beam` is (ℓ,), from ℓ = 0 to the result's band limit. Pixels outside `mask`, and
    those with no data in some band, come back as zero. The bands are first calibrated against each other.
    """
    return fit(maps, beams, target_beam, method=method, mask=mask, calibrate=calibrate).cmb


def fit(
    maps: np.ndarray,
    beams: np.ndarray,
    target_beam: np.ndarray,
    *,
    method: str,
    mask: np.ndarray | None = None,
    calibrate: bool = True,
) -> FittedIlc:
    """Like `clean`, but keeps the weights: `.cmb` is the cleaned map and `.apply(maps)` combines other maps alike."""
    from cmbnet.ilc.arrays import FittedIlc

    return FittedIlc(maps, beams, target_beam, method=method, mask=mask, calibrate=calibrate)


def check_name(method: str) -> None:
    """Refuse a method that is none of the ILCs."""
    if method not in METHODS:
        raise CmbnetError(f"there is no ILC {method!r}: choose from {', '.join(METHODS)}")
