"""`reconstruct`: from a map to its largest scales, with all that helps to judge them."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import chdtri
from tqdm import tqdm

from cmbnet.cutsky.cut_map import CutMap, Source, read_cut_map
from cmbnet.cutsky.estimator import Estimator, nominal_variance
from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.qml import QmlSpectrum, qml_method
from cmbnet.cutsky.ranking import rank, rivals_of
from cmbnet.cutsky.reconstruction import Reconstruction, Spectrum
from cmbnet.cutsky.residuals import Residuals, open_residuals
from cmbnet.cutsky.settings import Method, Response, Task
from cmbnet.cutsky.small_scales import TOLERANCE, fit_response
from cmbnet.cutsky.statistics import memory_needed, require_room
from cmbnet.cutsky.theory import load_theory
from cmbnet.errors import CmbnetError
from cmbnet.rng import generator

logger = logging.getLogger(__name__)
DIAMETERS_DEG = (3.0, 4.0, 5.0, 6.0, 8.0, 10.0)
_FALSE_ALARMS = 1e-6


def reconstruct(
    map: Source,
    mask: Source = "galactic",
    *,
    theory: Source = "camb",
    residual: Source | Residuals = "bar",
    **options: Any,
) -> Reconstruction:
    """The a_ℓm up to `lmax` of a temperature map, from the sky that `mask` keeps, with their errors.

    The map, the mask and the residual are FITS files or RING arrays, and the theory is a file or C_ℓ from ℓ = 0.
    Arrays are in µK unless `unit` says otherwise. `options` are those of `cmbnet reconstruct`: see `Task`.
    """
    task = Task.parse(options)
    method, theory_cl = task.method, load_theory(theory)
    sky = read_cut_map(map, mask, unit=task.unit, frame=task.input_frame)
    residuals = open_residuals(residual, sky.mask, unit=task.residual_unit)
    _require_room(sky, method, compare=task.compare)
    fwhm_arcmin = sky.fwhm_arcmin if task.fwhm_arcmin is None else task.fwhm_arcmin
    response = fit_response(
        sky.values,
        sky.mask,
        theory_cl,
        method,
        name=sky.name,
        fwhm_arcmin=fwhm_arcmin,
        pixel_window=sky.pixel_window if task.pixel_window is None else task.pixel_window,
        noise_uk_arcmin=task.noise_uk_arcmin,
    )

    logger.info("Reconstructing %s from %.1f%% of the sky", sky.name, 100 * sky.mask.mean())
    shared: dict[str, Any] = {"response": response, "observed": sky.observed}
    estimator = Estimator(sky.mask, theory_cl, method, **shared)
    chi2 = _checked_chi2(estimator, sky)
    templates, spectrum, scan = residuals.make(), None, {}
    with tqdm(total=2 + len(DIAMETERS_DEG), desc="comparing", unit="step", disable=not task.compare) as progress:
        methods = rivals_of(method) if task.compare else [method]
        ranking = rank(methods, templates, sky.mask, theory_cl, values=sky.values, prepared=estimator, **shared)
        progress.update()
        if task.compare:
            spectrum = _spectrum(sky, theory_cl, method, response)
            progress.update()
            for diameter in DIAMETERS_DEG:
                paper = method.replace(estimator="tophat_wiener", setting="paper", kernel_deg=diameter, edge_nside=None)
                try:
                    scan[diameter] = nominal_variance(estimator.clear, theory_cl, paper, response=response)
                except CmbnetError as error:
                    logger.warning("Left out of the scan of diameters: %s", error)
                progress.update()
    given = {"map": map, "mask": mask, "theory": theory}
    return Reconstruction(
        inputs={key: str(value) if isinstance(value, str | Path) else "array" for key, value in given.items()},
        sky=sky,
        response=response,
        beam_measured=fwhm_arcmin is None,
        estimator=estimator,
        modes=estimator.modes(sky.values),
        chi2=chi2,
        realizations=estimator.realizations(sky.values, task.realizations, rng=generator(task.seed, "realizations")),
        residuals=residuals,
        ranking=ranking,
        spectrum=spectrum,
        scan=scan,
    )


def _require_room(sky: CutMap, method: Method, *, compare: bool) -> None:
    """The chosen estimator is kept while each other one is prepared, and so is one more that has an ML partner."""
    methods = [*rivals_of(method), qml_method(method)] if compare else [method]
    needs = [memory_needed(Grid(sky.mask, each, Response(), sky.observed), each) for each in methods]
    peak = max([needs[0].peak] + [2 * needs[0].kept + need.peak for need in needs[1:]])
    require_room(peak, method, fix="lower lmax, nside or grid_nside" + ", or give compare=false" * compare)


def _checked_chi2(estimator: Estimator, sky: CutMap) -> float:
    chi2, count = float(estimator.chi2(sky.values)), estimator.ell.size
    if chi2 > TOLERANCE * chdtri(count, _FALSE_ALARMS) / count:
        fix = "check unit= and theory=, and that the mask leaves out the foregrounds"
        if not estimator.method.leak_free:
            fix = f"{estimator.method.label} reads inside the cut too, so use estimator=tophat_wiener"
        raise CmbnetError(f"{sky.name} has a χ² of {chi2:.3g} per mode, so its errors would be wrong: {fix}")
    return chi2


def _spectrum(sky: CutMap, theory_cl: np.ndarray, method: Method, response: Response) -> Spectrum | None:
    try:
        qml = QmlSpectrum(sky.mask, theory_cl, method, response=response, observed=sky.observed)
        return Spectrum(qml.ell, qml.cl(sky.values), qml.sigma, theory_cl[qml.ell])
    except CmbnetError as error:
        logger.warning("No QML spectrum: %s", error)
        return None
