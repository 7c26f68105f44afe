"""The Z table of Feeney, Peiris & Pontzen (2011) on WMAP data, and predicted errors against Monte Carlo.

CMBNET_SKY_DATA=DIR python benchmarks/reconstruct_accuracy.py [table] [masks] [monte_carlo] [binning]
"""

import os
import sys
from pathlib import Path

import numpy as np
from tqdm import trange

from cmbnet.cutsky import Estimator, Method, QmlSpectrum, Response, rank, read_theory
from cmbnet.cutsky.estimator import nominal_variance
from cmbnet.cutsky.harmonics import from_alm
from cmbnet.cutsky.ranking import Ranking
from cmbnet.report.text import columns
from cmbnet.rng import generator
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.sphere.beams import gaussian_beam, pixel_window
from cmbnet.sphere.fits import read_map
from cmbnet.sphere.masks import read_mask
from cmbnet.sphere.ordering import pixel_vectors, regrade
from cmbnet.sphere.transforms import filter_alm, synthesis, white_alm

DATA = Path(os.environ.get("CMBNET_SKY_DATA") or sys.exit("Set CMBNET_SKY_DATA to the folder of real sky data"))
THEORY = read_theory(DATA / "spectra/wmap_lcdm_sz_lens_wmap5_cl_v3.fits")
MASKS = {
    "approximate KQ85": DATA / "masks/kq85_galaxy_only_APPROX_n128.fits",
    "Planck common": DATA / "masks/com_mask_cutoff_0.9_nside_128.fits",
    "built-in": "galactic",
}
PAPER, DEFAULT = Method(setting="paper"), Method()
PUBLISHED = {
    Method(estimator="full_sky"): 33,
    Method(estimator="gaussian_ml"): 265,
    PAPER.replace(estimator="tophat_ml", kernel_deg=10): 11252,
    PAPER.replace(estimator="tophat_ml"): 8466,
    PAPER: 1521,
}


def table():
    mask = read_mask(MASKS["approximate KQ85"])
    ilc = read_map(DATA / "wmap9/wmap9_ilc_rebuilt_n128.fits").values[0]
    v_band = read_map(DATA / "wmap9/wmap_band_smth_imap_r7_9yr_V_v5.fits").values[0]
    residual, response = np.where(mask, 0, 0.01 * (ilc - v_band)), Response(fwhm_arcmin=60, pixel_window=True)
    methods = [*PUBLISHED, DEFAULT.replace(estimator="tophat_ml"), DEFAULT]
    ranking = rank(methods, residual, mask, THEORY, response=response, values=ilc)
    scores = {score.method: score for score in ranking.scores}
    rows = []
    for method in methods:
        score, nominal, scatter = scores[method], None, None
        if method.estimator != "full_sky":
            variances = nominal_variance(mask, THEORY, method, response=response, known_dipole=True)
            nominal = variances[method.estimator == "tophat_wiener"] + score.bias2
            scatter = np.sum((score.modes - scores[methods[0]].modes) ** 2)
        rows.append([method.label, PUBLISHED.get(method), score.z(), round(score.bias2, 3), nominal, scatter])
    print("WMAP9, Nside 128, 1° beam, approximate KQ85, residual 1% of ILC − V inside the cut; µK²")
    header = [
        "estimator",
        "published Z",
        "Z",
        "bias²",
        "Z by the paper's formula",
        "|ILC's modes − its full-sky ones|²",
    ]
    print(columns(header, rows))
    for name, subset in (("the paper's", Ranking([scores[m] for m in PUBLISHED], [])), ("all", ranking)):
        print(f"best of {name}:", ", ".join(f"{s.method.label} from {level:.3g}%" for level, s in subset.crossovers()))


def masks():
    rows = []
    for name, source in MASKS.items():
        for nside, fwhm_arcmin, noise in ((128, 60, 0), (512, 7.27, 33)):
            mask = read_mask(source, nside)
            response = Response(fwhm_arcmin=fwhm_arcmin, pixel_window=nside == 128, noise_uk_arcmin=noise)
            paper, default = (Estimator(mask, THEORY, m, response=response).z().sum() for m in (PAPER, DEFAULT))
            rows.append([name, mask.mean(), nside, fwhm_arcmin, paper, default, default / paper])
    print(columns(["mask", "sky kept", "Nside", "beam, ′", "Z, 5° top-hat Wiener", "Z, default", "ratio"], rows))


def monte_carlo(count=1000, nside=256, fwhm_arcmin=20, noise_uk_arcmin=100):
    """The skies have a monopole, a dipole and noise, and NaN wherever the estimator must not look."""
    mask, top = read_mask(MASKS["Planck common"], nside), 3 * nside - 1
    response = Response(fwhm_arcmin=fwhm_arcmin, pixel_window=True, noise_uk_arcmin=noise_uk_arcmin)
    methods = (Method(estimator="gaussian_ml"), PAPER, DEFAULT)
    estimators = [Estimator(mask, THEORY, method, response=response) for method in methods]
    estimators += [estimator.without_prior() for estimator in estimators[1:]]
    qml = QmlSpectrum(mask, THEORY, response=response)
    window = gaussian_beam(fwhm_arcmin, top) * pixel_window(nside, top)
    sigma = np.radians(noise_uk_arcmin / 60) * np.sqrt(mask.size / (4 * np.pi))
    offset = (500 + pixel_vectors(nside) @ [3000, -1000, 500]).astype(np.float32)
    errors, spectra = [], []
    for index in trange(count, desc="skies"):
        rng = generator(0, "monte_carlo", index)
        alm = filter_alm(white_alm(top, rng), np.sqrt(THEORY[: top + 1]))
        sky = synthesis(filter_alm(alm, window), nside)[0] + offset + sigma * rng.standard_normal(mask.size, np.float32)
        cut = np.where(mask, sky, np.nan)
        errors.append([each.modes(cut if each.method.leak_free else sky) for each in estimators] - from_alm(alm, 10))
        spectra.append(qml.cl(cut))
    rows = []
    for estimator, measured in zip(estimators, np.mean(np.square(errors), axis=0), strict=True):
        by_ell = np.sqrt(np.bincount(estimator.ell, measured)[2:] / np.bincount(estimator.ell, estimator.variance)[2:])
        z = estimator.z().sum()
        rows.append([estimator.method.label, z, measured.sum(), f"{measured.sum() / z:.3f}", abs(by_ell - 1).max()])
    print(f"{count} skies, Nside {nside}, {fwhm_arcmin}′ beam, {noise_uk_arcmin} µK·′, Planck common mask")
    print(columns(["estimator", "predicted Z", "measured Z", "ratio", "largest relative error of σ over ℓ"], rows))
    pulls = (np.mean(spectra, axis=0) - THEORY[qml.ell]) / qml.sigma * np.sqrt(count)
    print("QML, mean − theory in standard errors of the mean:", pulls.round(1))
    print("QML, measured over predicted σ:", (np.std(spectra, axis=0) / qml.sigma).round(3))


def binning(count=40, top=1100):
    """What the errors leave out: each sky is reconstructed from the bins' clear pixels, and again from whole bins."""
    theory, mask, response = fiducial_spectra(top)[0], read_mask("galactic", 512), Response(fwhm_arcmin=7.27)
    default, whole = (Estimator(mask, theory, m, response=response) for m in (DEFAULT, Method(estimator="full_sky")))
    rng, errors = np.random.default_rng(0), []
    for _ in trange(count, desc="skies"):
        alm = filter_alm(white_alm(top, rng), np.sqrt(theory))
        sky = synthesis(filter_alm(alm, gaussian_beam(7.27, top)), 512)[0]
        errors.append([default.modes(sky), default.bias(regrade(sky, 128)), whole.modes(sky)] - from_alm(alm, 10))
    partial, complete, full_sky = np.mean(np.square(errors), axis=0).sum(axis=1)
    print(
        f"{count} skies, Nside 512, built-in mask: partly cut bins add {partial / complete - 1:.1%} to the default's Z"
    )
    print(f"full sky: Z is {full_sky:.4f} µK², and {whole.z().sum():.4f} is predicted")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table, masks, monte_carlo, binning)}
    for name in sys.argv[1:] or parts:
        parts[name]()
