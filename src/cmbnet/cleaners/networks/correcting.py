"""Cleaning a whole sky with a `Corrector`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cmbnet.cleaners.guides import Guided, Guides
from cmbnet.cleaners.ilc import Combined
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.nets.corrector import PIECES, Corrector, correction, pieces
from cmbnet.observations import Observations
from cmbnet.sphere.layout import faces, padded_face
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis

logger = logging.getLogger(__name__)

_MOST_EXTRAPOLATION = 2.0  # e-folds beyond the training skies, in any one number of the context
_HALO = 16  # pixels of the neighbouring faces that are seen around each face
_OWN = (..., slice(_HALO, -_HALO), slice(_HALO, -_HALO))


@dataclass(frozen=True, eq=False)
class Corrected:
    """The network's weights for one sky, as a `Fitted.apply`. It is linear in the maps."""

    guides: Guides
    faces: np.ndarray
    """The base faces that hold kept pixels."""
    weights: np.ndarray
    """(face, stokes, piece, row, column), in half precision."""

    def __call__(self, other: Observations) -> Cleaned:
        guided = self.guides(other)
        change = np.zeros_like(guided.fine[0])
        for weights, (own, _, fine, coarse) in zip(self.weights, _face_images(guided, self.faces), strict=True):
            change[:, own] = correction(torch.from_numpy(weights).float(), pieces(fine, coarse))[:, 0][_OWN]
        return Cleaned(guided.ilc - _at_nside(change, other.nside), other.kept)


def fit_correction(body: Corrector, observations: Observations, nulls: np.ndarray | None) -> Fitted:
    guides, guided, facts = Guides.fit(observations, nulls)
    nside, n_stokes, device = guides.nside, len(guided.ilc), body.head.weight.device
    context = torch.from_numpy(facts.context).to(device).expand(n_stokes, -1)
    told = context.clamp(body.lowest, body.highest)
    if not (context - told).abs().max() < _MOST_EXTRAPOLATION:
        logger.warning("These maps are unlike any that the network was trained on, so this is the needlet ILC's result")
        return Fitted(Cleaned(guided.ilc, observations.kept, outside=observations.kept), Combined(guides.ilc))

    kept = observations.kept if nside == observations.nside else regrade(np.float32(observations.kept), nside) > 0
    used = np.flatnonzero(kept[faces(nside)].any(axis=(1, 2)))
    change, sigma = np.zeros((2, *guided.fine.shape[1:]), np.float32)
    weights = np.empty((len(used), n_stokes, PIECES, *(nside // 2 + _HALO,) * 2), np.float16)
    with torch.inference_mode():
        for face, (own, pixels, *images) in zip(weights, _face_images(guided, used), strict=True):
            inside = torch.from_numpy(kept[pixels]).expand(n_stokes, 1, -1, -1)
            result = body(*(x.to(device) for x in (*images, inside)), context, told)
            torch.from_numpy(face).copy_(result.weights)
            change[:, own], sigma[:, own] = (x[:, 0][_OWN].cpu() for x in (result.correction, result.sigma))
    cmb = guided.ilc - _at_nside(change, observations.nside)
    if nside < observations.nside:
        sigma = regrade(np.hypot(sigma, np.float32(facts.beyond_uk)), observations.nside)
    cleaned = Cleaned(cmb, observations.kept, sigma * observations.kept, np.zeros_like(observations.kept))
    return Fitted(cleaned, Corrected(guides, used, weights))


def _face_images(guided: Guided, used: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, Tensor, Tensor]]:
    """Each face's pixels, those with its halo, and its (stokes, guide, row, column) fine and coarse images."""
    nside = nside_of(guided.fine)
    for face in used:
        pixels, cells = padded_face(nside, face, _HALO), padded_face(nside // 2, face, _HALO // 2)
        fine, coarse = np.take(guided.fine, pixels, axis=-1), np.take(guided.coarse, cells, axis=-1)
        yield faces(nside)[face], pixels, *(torch.from_numpy(x).transpose(0, 1) for x in (fine, coarse))


def _at_nside(maps: np.ndarray, nside: int) -> np.ndarray:
    """Finer maps get the correction with its smallest scales faded out, since cutting them off would ring."""
    own = nside_of(maps)
    if own == nside:
        return maps
    fade = np.cos(np.pi / 2 * np.clip(np.arange(3 * own) / own - 2, 0, 1)) ** 2
    level = maps.mean(axis=1, keepdims=True) * (len(maps) == 1)
    return synthesis(filter_alm(analysis(maps - level, 3 * own - 1), fade), nside) + level
