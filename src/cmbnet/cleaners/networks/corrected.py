"""The weights that a `Corrector` chose for one sky, as a linear map from the bands to the CMB."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import ducc0
import numpy as np
import torch
from torch import Tensor

from cmbnet.cleaners.guides import Guided, Guides
from cmbnet.cleaners.protocol import Cleaned
from cmbnet.nets.corrector import correction, guide_weights, pieces
from cmbnet.observations import Observations
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.layout import padded_face
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis
from cmbnet.units import pixel_arcmin

HALO = 16
"""The pixels of the neighbouring faces that are seen around each face."""
_PIXELS_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class Corrected:
    """A `Fitted.apply`."""

    guides: Guides
    faces: np.ndarray
    """The base faces that hold kept pixels."""
    weights: np.ndarray
    """(face, stokes, piece, row, column), in half precision."""
    trust: np.ndarray
    """(stokes, pixel) at the network's Nside: the share of the correction that is applied."""
    filled: np.ndarray
    """The pixels that are filled in from their surroundings."""

    def __call__(self, other: Observations) -> Cleaned:
        guided = self.guides(other)
        change = np.zeros_like(guided.fine[0])
        for part, own, _, fine, coarse in face_images(guided, self.faces):
            weights = torch.from_numpy(self.weights[part]).flatten(0, 1).float()
            change[:, own] = own_pixels(correction(weights, pieces(fine, coarse)), own)
        return Cleaned(self.corrected(guided.ilc, change, other.kept), other.kept)

    def corrected(self, ilc: np.ndarray, change: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """(stokes, pixel) from the ILC, and the correction at the network's Nside."""
        if len(change) == 1:  # T's level is arbitrary, and an uneven share of it would be a pattern
            change = change - np.float32((change * self.trust).sum(dtype=float) / self.trust.sum(dtype=float))
        cmb = ilc - _at_nside(change * self.trust, nside_of(ilc))
        if not self.filled.size:
            return cmb
        known = kept.copy()
        known[self.filled] = False
        return inpaint(cmb, known)

    def weights_at(self, ell: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """As for a `Combination`. E and B both get the mean of Q's and U's correction."""
        nside = self.guides.nside
        base = ducc0.healpix.Healpix_Base(nside, "RING")
        x, y, face = base.pix2xyf(pixels := base.vec2pix(directions)).T
        rows, columns = ((nside - 1 - at + HALO) // 2 for at in (y, x))
        local = self.weights[np.searchsorted(self.faces, face), :, :, rows, columns].mean(axis=1, dtype=np.float32)
        local *= self.trust[:, pixels].mean(axis=0)[:, None]
        waves = torch.from_numpy(np.float32(ell * np.radians(pixel_arcmin(nside) / 60)))
        return self.guides.weights_at(ell, directions, guide_weights(torch.from_numpy(local), waves).numpy())


def face_images(guided: Guided, used: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray, Tensor, Tensor]]:
    """A part of the `used` faces at a time, with their own pixels, those with the halo, and their images.

    The fine and the coarse images are (face and stokes, guide, row, column).
    """
    nside = nside_of(guided.fine)
    count = max(_PIXELS_AT_ONCE // (nside + 2 * HALO) ** 2, 1)
    for part in (slice(start, start + count) for start in range(0, len(used), count)):
        pixels, cells = (_padded_faces(nside // step, HALO // step)[used[part]] for step in (1, 2))
        images = (torch.from_numpy(np.take(*each, axis=-1)) for each in ((guided.fine, pixels), (guided.coarse, cells)))
        fine, coarse = (each.transpose(0, 2).flatten(0, 1) for each in images)
        yield part, pixels[:, HALO:-HALO, HALO:-HALO], pixels, fine, coarse


def own_pixels(images: Tensor, own: np.ndarray) -> Tensor:
    """(stokes, face, row, column) without the halo, from (face and stokes, 1, row, column)."""
    return images[:, 0, HALO:-HALO, HALO:-HALO].unflatten(0, (len(own), -1)).transpose(0, 1).cpu()


@lru_cache(maxsize=2)
def _padded_faces(nside: int, halo: int) -> np.ndarray:
    return np.stack([padded_face(nside, face, halo) for face in range(12)])


def _at_nside(maps: np.ndarray, nside: int) -> np.ndarray:
    """Finer maps get the correction with its smallest scales faded out, since cutting them off would ring."""
    own = nside_of(maps)
    if own == nside:
        return maps
    fade = np.cos(np.pi / 2 * np.clip(np.arange(3 * own) / own - 2, 0, 1)) ** 2
    level = maps.mean(axis=1, keepdims=True) * (len(maps) == 1)
    return synthesis(filter_alm(analysis(maps - level, 3 * own - 1), fade), nside) + level
