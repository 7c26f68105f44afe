"""One map's reconstruction, with all that helps to judge it."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from cmbnet.cutsky.cut_map import CutMap
from cmbnet.cutsky.estimator import Estimator, nominal_variance
from cmbnet.cutsky.qml import QmlSpectrum
from cmbnet.cutsky.ranking import Ranking, Score, rank, rivals_of
from cmbnet.cutsky.settings import Method
from cmbnet.errors import CmbnetError

logger = logging.getLogger(__name__)
DIAMETERS_DEG = (3.0, 4.0, 5.0, 6.0, 8.0, 10.0)


@dataclass(frozen=True)
class Spectrum:
    """The QML estimate of C_ℓ in µK², its standard error and the theory."""

    ell: np.ndarray
    cl: np.ndarray
    sigma: np.ndarray
    theory: np.ndarray


@dataclass(frozen=True)
class Study:
    """`scan` holds the nominal (ML, Wiener) variance of the paper's setting for each top-hat diameter."""

    sky: CutMap
    estimator: Estimator
    modes: np.ndarray
    ranking: Ranking
    spectrum: Spectrum | None
    scan: dict[float, tuple[float, float]]

    @property
    def score(self) -> Score:
        """The chosen estimator's place in the ranking."""
        return next(score for score in self.ranking.scores if score.method == self.estimator.method)

    def plain(self) -> dict[str, Any]:
        """The results, for JSON."""
        estimator, score, spectrum = self.estimator, self.score, self.spectrum
        bias2 = np.mean(score.bias**2, axis=0)
        modes = {
            "ell": estimator.ell,
            "m": estimator.m,
            "value_uk": self.modes,
            "sigma_uk": np.sqrt(score.variance),
            "bias_uk": score.bias.mean(axis=0),
            "z_uk2": score.variance + bias2,
        }
        return {
            "estimator": estimator.method.estimator,
            "label": estimator.method.label,
            "leak_free": estimator.method.leak_free,
            "z_uk2": score.z(),
            "bias2_uk2": score.bias2,
            "variance_uk2": score.z(0),
            "sky_fraction": float(self.sky.mask.mean()),
            **self.ranking.plain(),
            "method": estimator.method.plain(),
            "response": self.sky.response.plain(),
            "modes": {name: column.tolist() for name, column in modes.items()},
            "qml": spectrum
            and {
                "ell": spectrum.ell.tolist(),
                "cl_uk2": spectrum.cl.tolist(),
                "sigma_uk2": spectrum.sigma.tolist(),
                "theory_uk2": spectrum.theory.tolist(),
            },
            "diameter_scan": [
                {"diameter_deg": diameter, "ml_variance_uk2": ml, "wiener_variance_uk2": wiener}
                for diameter, (ml, wiener) in self.scan.items()
            ],
        }


def study(sky: CutMap, theory_cl: np.ndarray, method: Method, residuals: np.ndarray, *, compare: bool = True) -> Study:
    """Reconstruct a map. `compare` adds the other estimators, the QML spectrum and the scan of diameters."""
    shared: dict[str, Any] = {"response": sky.response, "observed": sky.observed}
    methods = rivals_of(method) if compare else [method]
    spectrum, scan = None, {}
    with tqdm(total=3 + len(DIAMETERS_DEG) if compare else 2, desc="reconstructing", unit="step") as progress:
        estimator = Estimator(sky.mask, theory_cl, method, **shared)
        progress.update()
        ranking = rank(methods, residuals, sky.mask, theory_cl, values=sky.values, prepared=estimator, **shared)
        progress.update()
        if compare:
            try:
                qml = QmlSpectrum(sky.mask, theory_cl, method, **shared)
                spectrum = Spectrum(qml.ell, qml.cl(sky.values), qml.sigma, theory_cl[qml.ell])
            except CmbnetError as error:
                logger.warning("No QML spectrum: %s", error)
            progress.update()
            for diameter in DIAMETERS_DEG:
                paper = method.replace(estimator="tophat_wiener", setting="paper", kernel_deg=diameter, edge_nside=None)
                try:
                    scan[diameter] = nominal_variance(estimator.clear, theory_cl, paper, response=sky.response)
                except CmbnetError as error:
                    logger.warning("Left out of the scan of diameters: %s", error)
                progress.update()
    return Study(sky, estimator, estimator.modes(sky.values), ranking, spectrum, scan)
