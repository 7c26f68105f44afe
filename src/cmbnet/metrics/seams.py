"""Whether a map is worse where HEALPix base faces meet."""

import numpy as np
from scipy.ndimage import minimum_filter

from cmbnet.metrics.maps import LatitudeZones
from cmbnet.metrics.moments import ratio
from cmbnet.sphere import layout
from cmbnet.sphere.transforms import nside_of


class Seams:
    """Compares the outermost pixels of the faces with a strip a little further in, latitude by latitude.

    Face edges lie at other latitudes than interiors, so a comparison with whole faces could hide a seam.
    Pixels near the boundary of `kept` are left out: they have no neighbours to be joined to.
    """

    def __init__(self, kept: np.ndarray) -> None:
        nside = nside_of(kept)
        start = min(max(4, nside // 32), nside // 4)
        steps = np.minimum(np.arange(nside), np.arange(nside)[::-1])
        depth = np.minimum.outer(steps, steps)
        edge, inside = np.zeros((2, kept.size), bool)
        for face, pixels in enumerate(layout.faces(nside)):
            surrounded = minimum_filter(kept[layout.padded_face(nside, face, start)], 2 * start + 1)
            surrounded = surrounded[start:-start, start:-start]
            edge[pixels] = surrounded & (depth == 0)
            inside[pixels] = surrounded & (depth >= start) & (depth < 2 * start)
        self._edge, self._inside = LatitudeZones(edge, width_deg=2), LatitudeZones(inside, width_deg=2)

    def mean_squares(self, residual: np.ndarray) -> np.ndarray:
        """(2, latitude): at the edges and inside. Average it over skies and pass it to `rms_ratio`."""
        return np.stack([self._edge.mean_square(residual), self._inside.mean_square(residual)])

    def rms_ratio(self, mean_squares: np.ndarray) -> float:
        """Edge over inside; NaN if no faces meet in the kept sky."""
        # Each latitude has a bounded say, or one bright source on an edge, like the LMC, would decide the answer.
        relative = ratio(mean_squares, mean_squares.sum(axis=0))
        edge, inside = np.nansum(relative * self._edge.sizes, axis=1)
        return float(np.sqrt(ratio(edge, inside)))
