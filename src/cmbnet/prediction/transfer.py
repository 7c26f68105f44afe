"""A cleaner's transfer function on one sky, measured by adding a known signal and fitting again.

Fixed weights pass the signal whole. Fitted ones remove a little of it by chance, which only another fit shows.
"""

from dataclasses import replace

import numpy as np

from cmbnet.cleaners.protocol import Cleaner
from cmbnet.cleaners.running import run_cleaner
from cmbnet.cleaners.spectra import band_responses
from cmbnet.errors import CmbnetError
from cmbnet.metrics.spectra import broad_bins
from cmbnet.observations import Observations
from cmbnet.prediction.components import COMPONENTS
from cmbnet.prediction.result import Prediction, Transfer
from cmbnet.rng import generator
from cmbnet.spectra.dl import FAINTEST_BEAM
from cmbnet.sphere.spectra_bins import cross_spectrum
from cmbnet.sphere.transforms import analysis, filter_alm, synthesis, white_alm

_AMPLITUDE = 0.3  # of the result's own: the change is then nearly linear, and far above rounding
_LEAST_WIDTH = 10


def measured_transfer(
    cleaner: Cleaner, whole: Observations, prediction: Prediction, *, calibrate: bool, seed: int
) -> Transfer:
    """The response in T, or in E and B, to a Gaussian field with the result's spectrum and the component's colours."""
    if not (spectrum := COMPONENTS[prediction.component].spectrum) or whole.fields in ("Q", "U"):
        raise CmbnetError("measure_transfer needs one component's map in T or in Q and U: leave it out")
    nside, target, kept = whole.nside, whole.target_beam, prediction.kept
    lmax = min(2 * nside, int(np.flatnonzero(target >= FAINTEST_BEAM)[-1]))
    ell = np.arange(2, lmax + 1)
    average = broad_bins(ell, width=max(_LEAST_WIDTH, lmax // 20))
    centres, own = average @ ell, analysis(prediction.cmb, lmax)
    dl = (cross_spectrum(own, own)[:, 2:] * ell**2) @ average.T / kept.mean()
    rms = np.pad([np.sqrt(np.interp(ell, centres, one)) / ell for one in dl], ((0, 0), (2, 0)))
    signal = filter_alm(white_alm(lmax, generator(seed, "transfer"), shape=(len(own),)), _AMPLITUDE * rms)

    gains = 1 if prediction.calibration.correction is None else prediction.calibration.correction
    seen = (whole.beams * gains * band_responses(whole.instrument, [spectrum]).T)[:, : lmax + 1] / target[: lmax + 1]
    maps = np.stack(
        [one + synthesis(filter_alm(signal, window), nside) for one, window in zip(whole.maps, seen, strict=True)]
    )
    change = run_cleaner(cleaner, replace(whole, maps=maps), calibrate=calibrate).cleaned.cmb - prediction.cmb
    added, found = (analysis(each * kept, lmax) for each in (synthesis(signal, nside), change))

    def binned(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (cross_spectrum(first, second)[:, 2:] * (2 * ell + 1) / rms[:, 2:] ** 2) @ average.T

    response = binned(found, added) / binned(added, added)
    unexplained = np.maximum(binned(found, found) / binned(added, added) - response**2, 0)
    return Transfer(centres, response, np.sqrt(unexplained / ((average > 0) @ (2 * ell + 1) * kept.mean())))
