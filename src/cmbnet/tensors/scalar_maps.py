"""Maps of E and of B on a cut sky."""

import numpy as np

from cmbnet.sphere.holes import fit_e_modes
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.transforms import analysis, nside_of, synthesis

_PASSES = 2


def e_and_b(polarization: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(E or B, pixel) from (Q or U, pixel), and zero where not `kept`.

    Modes that the cut leaves ambiguous go to E, which is far the stronger. So B lacks some power near the edge.
    """
    nside, e_modes = nside_of(kept), np.zeros_like(polarization)
    for _ in range(0 if kept.all() else _PASSES):
        e_modes += fit_e_modes(inpaint(polarization - e_modes, kept), kept, np.zeros_like(kept))
    fitted, left = analysis(np.stack([e_modes, inpaint(polarization - e_modes, kept)]), 3 * nside - 1, iterations=2)
    left[0] += fitted[0]
    return synthesis(left[:, None], nside)[:, 0] * kept
