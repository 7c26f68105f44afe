"""What the Galaxy in a set of maps says about their frame and their order."""

import itertools
import math

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.observations.frames import rotation
from cmbnet.observations.maps import Observations
from cmbnet.sphere.ordering import coarse_sums, pixel_vectors

_NSIDE = 16
_POLES = {
    "equatorial": (-0.8677, -0.1981, 0.4560),
    "ecliptic": (-0.8677, -0.0004, 0.4972),
    "rotated from equatorial": (-0.4838, 0.7470, 0.4560),
    "rotated from ecliptic": (-0.0965, 0.8623, 0.4972),
}
"""The Galactic pole in maps of each frame, and in Galactic maps that were taken for that frame and rotated."""
_PLANE = math.sin(math.radians(8))
_BRIGHT, _LEAST_PIXELS = 0.05, 240
_MARGIN_UK = 60.0  # what the CMB can add to the bright sky's mean, and more
_CO_GHZ = ((84, 136), (185, 275))  # bands that may hold a line of CO, which can outshine the continuum
_PEAK, _CO_PEAK = 1.3, 4.0
_FALLS_BELOW_GHZ, _RISES_ABOVE_GHZ, _SPINNING_DUST_GHZ = 62, 200, 30


class CoarseSky:
    """The maps in pixels of a few degrees, less their medians, and how bright the foregrounds are in each."""

    def __init__(self, observations: Observations) -> None:
        self._observations, kept = observations, observations.kept
        nside = min(_NSIDE, observations.nside)
        counts = coarse_sums(kept, nside)
        seen = counts > 0.5 * kept.size / counts.size
        maps = observations.maps
        sums = np.stack([coarse_sums(band if kept.all() else np.where(kept, band, 0), nside)[:, seen] for band in maps])
        self._directions = pixel_vectors(nside)[seen] @ rotation(observations.frame, "G").T
        self._fraction = float(seen.mean())
        self._maps = sums / counts[seen]
        self._usable = seen.sum() >= _LEAST_PIXELS * (nside / _NSIDE) ** 2
        if self._usable:
            self._maps -= np.median(self._maps, axis=-1, keepdims=True)
            scatter = np.abs(self._maps).mean(axis=(1, 2))
            foreground = self._maps[scatter.argmax()] - (self._maps[scatter.argmin()] if len(scatter) > 1 else 0)
            self._brightness = np.hypot(*foreground) if len(foreground) == 2 else foreground[0]
            self._bright = self._brightness >= np.quantile(self._brightness, 1 - _BRIGHT)

    def refuse_other_frame(self) -> None:
        """Refuse maps whose Galaxy plainly lies along the equator of another frame."""
        if not self._usable or self._shows_plane((0, 0, 1)):
            return
        name, pole = max(_POLES.items(), key=lambda item: self._trend(item[1]))
        if self._shows_plane(pole) and self._trend(pole) > self._trend((0, 0, 1)) + 0.2:
            raise CmbnetError(
                f"the Galactic plane doesn't lie at b = 0, but where it would in coordinates that are {name}: "
                f"state the maps' frame with input_frame={'G' if name.startswith('rotated') else name}"
            )

    def refuse_other_order(self) -> None:
        """Refuse T maps whose bright sky has a spectrum that no Galaxy has: in µK_CMB it falls, and then rises."""
        if not self._usable or self._maps.shape[1] > 1:
            return
        order = np.argsort(self._observations.ghz)
        ghz, names = self._observations.ghz[order], np.array(self._observations.names)[order]
        level = self._maps[order, 0][:, self._bright].mean(axis=1)
        with_co = np.any([(low < ghz) & (ghz < high) for low, high in _CO_GHZ], axis=0)
        above = level[:, None] > np.where(with_co, _CO_PEAK, _PEAK)[:, None] * np.maximum(level, 0) + _MARGIN_UK
        for i, j in itertools.combinations(range(len(ghz)), 2):
            rises = above[j, i] and ghz[j] > _SPINNING_DUST_GHZ
            peaks = rises and (ghz[j] < _FALLS_BELOW_GHZ or above[j, j + 1 :].any())
            # So far up the spectrum, not even a line of CO outshines the dust.
            falls = above[i, j] or (ghz[j] > 1.4 * ghz[i] and level[i] > max(level[j], 0) + _MARGIN_UK)
            if peaks or (falls and ghz[i] > _RISES_ABOVE_GHZ):
                raise CmbnetError(
                    f"the Galaxy's brightness in the maps ({', '.join(f'{x:.3g}' for x in level)} µK_CMB in bands "
                    f"{', '.join(names)}) isn't that of any real spectrum: check the maps' order, and their unit="
                )

    def _trend(self, pole: tuple[float, float, float]) -> float:
        """The rank correlation of brightness with nearness to a pole's equator."""
        ranks = [np.argsort(np.argsort(x)) for x in (self._brightness, -np.abs(self._directions @ pole))]
        return float(np.corrcoef(ranks)[0, 1])

    def _shows_plane(self, pole: tuple[float, float, float]) -> bool:
        """Whether the bright sky lies in a long strip along that equator or, if that is cut away, grows towards it."""
        near = np.abs(self._directions @ pole) < _PLANE
        if self._fraction > 0.4 and self._trend(pole) > 0.5:
            return True
        bright = self._directions[self._bright & near]
        if len(bright) < 0.7 * self._bright.sum() or near.mean() > 0.35:
            return False
        is_long = np.linalg.eigvalsh(bright.T @ bright / len(bright))[1] > 0.05
        return bool(is_long and np.median(self._brightness[self._bright]) > 8 * np.median(np.abs(self._brightness)))
