"""Cleaning a whole sky with a `Corrector`."""

import logging

import numpy as np
import torch

from cmbnet.cleaners.guides import Guides
from cmbnet.cleaners.ilc import Combined
from cmbnet.cleaners.networks.corrected import HALO, Corrected, face_images, own_pixels
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.nets.corrector import PIECES, Corrector
from cmbnet.observations import Observations
from cmbnet.observations.copies import sample_pixels
from cmbnet.sphere.layout import faces
from cmbnet.sphere.ordering import regrade

logger = logging.getLogger(__name__)

_MOST_EXTRAPOLATION = 2.0  # e-folds beyond the training skies, in any one number of the context
_HOPELESS = 1.0  # the stated error over the CMB's rms
_MOST_FILLED = 0.003  # of the kept sky, which is then also the most that is lost of the CMB's power


def fit_correction(body: Corrector, observations: Observations, nulls: np.ndarray | None) -> Fitted:
    guides, guided, facts = Guides.fit(observations, nulls)
    nside, n_stokes, device = guides.nside, len(guided.ilc), body.head.weight.device
    context = torch.from_numpy(facts.context).to(device)
    told = context.clamp(body.lowest, body.highest)
    if not (context - told).abs().max() < _MOST_EXTRAPOLATION:
        logger.warning("These maps are unlike any that the network was trained on, so this is the needlet ILC's result")
        return Fitted(Cleaned(guided.ilc, observations.kept, outside=observations.kept), Combined(guides.ilc))

    kept = ~regrade(~observations.kept, nside)
    used = np.flatnonzero(kept[faces(nside)].any(axis=(1, 2)))
    change, sigma = np.zeros((2, *guided.fine.shape[1:]), np.float32)
    weights = np.empty((len(used), n_stokes, PIECES, *(nside // 2 + HALO,) * 2), np.float16)
    with torch.inference_mode():
        for part, own, pixels, *images in face_images(guided, used):
            inside = torch.from_numpy(kept[pixels]).repeat_interleave(n_stokes, dim=0)[:, None]
            numbers = (x.expand(len(inside), -1) for x in (context, told))
            result = body(*(x.to(device) for x in (*images, inside)), *numbers)
            torch.from_numpy(weights[part]).flatten(0, 1).copy_(result.weights)
            change[:, own], sigma[:, own] = own_pixels(result.correction, own), own_pixels(result.sigma, own)
    # Where the sky is bright, the correction rests on what training Galaxies have in common, and another may differ.
    halfway = (body.settings.fade_at or np.inf) * float(np.median(sigma[:, sample_pixels(kept)]))
    trust = (sigma > 0) / (1 + (sigma / halfway) ** 2)
    if nside < observations.nside:
        sigma = regrade(np.hypot(sigma, np.float32(facts.beyond_uk)), observations.nside)
    sigma *= observations.kept
    filled = _hopeless(guided.ilc[0], sigma[0], observations.kept) if n_stokes == 1 else None
    apply = Corrected(guides, used, weights, trust, np.flatnonzero(() if filled is None else filled))
    cmb = apply.corrected(guided.ilc, change, observations.kept)
    return Fitted(Cleaned(cmb, observations.kept, sigma, np.zeros_like(observations.kept), filled), apply)


def _hopeless(ilc: np.ndarray, sigma: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The pixels, such as bright sources, whose surroundings say more about the CMB than they do themselves."""
    sample = sample_pixels(kept)
    cmb_rms = 1.48 * np.median(np.abs(ilc[sample] - np.median(ilc[sample])))
    worst, most = sigma[sigma > _HOPELESS * cmb_rms], int(_MOST_FILLED * kept.sum())
    return sigma > (np.sort(worst)[-most - 1] if worst.size > most else _HOPELESS * cmb_rms)
