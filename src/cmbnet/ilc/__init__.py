"""Internal linear combinations in pixel, harmonic and needlet space: the baselines that need no training."""

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

if TYPE_CHECKING:
    from cmbnet.ilc.combination import Combination

IlcName = Literal["ilc", "hilc", "nilc"]
METHODS: tuple[IlcName, ...] = get_args(IlcName)


def clean(
    maps: np.ndarray, beams: np.ndarray, target_beam: np.ndarray, *, method: str, mask: np.ndarray | None = None
) -> np.ndarray:
    """The CMB (stokes, pixel) at the target beam, from (band, stokes, pixel) maps of T or of Q and U.

    `beams` is (band, ℓ) and `target_beam` is (ℓ,), from ℓ = 0 to the result's band limit. Pixels outside `mask` may
    hold anything and come back as zero. The maps' zero levels don't matter, so the result's is arbitrary.
    """
    return fit(maps, beams, target_beam, method=method, mask=mask).cmb


def fit(
    maps: np.ndarray, beams: np.ndarray, target_beam: np.ndarray, *, method: str, mask: np.ndarray | None = None
) -> Combination:
    """Like `clean`, but keeps the weights: `.cmb` is the cleaned map and `.apply(maps)` combines other maps alike."""
    from cmbnet.ilc.combination import Combination

    return Combination(maps, beams, target_beam, method=method, mask=mask)
