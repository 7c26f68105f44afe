"""A four-band sky made with healpy alone. Its beams, at Nside 64, are as well sampled as Planck's at 128."""

from functools import cache

import healpy as hp
import numpy as np
from stand_ins import flat_cl, random_alm

from cmbnet.instrument.files import load_instrument

NSIDE, LMAX = 64, 191
GHZ, FWHM, DEPTH = (100, 143, 217, 353), (19.3, 14.5, 10.0, 9.7), (155, 66, 94, 307)
DUST, SYNCHROTRON = (0.4, 1, 3.6, 28), (1, 0.45, 0.25, 0.25)
TARGET = FWHM[1]
INSTRUMENT = load_instrument(
    {
        "name": "planck-like",
        "target_fwhm_arcmin": TARGET,
        "bands": [
            {"ghz": ghz, "fwhm_arcmin": fwhm, "depth_uk_arcmin": depth, "pol_depth_uk_arcmin": depth / 50}
            for ghz, fwhm, depth in zip(GHZ, FWHM, DEPTH, strict=True)
        ],
    }
)
XYZ = np.array(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2)))
HIGH = np.abs(XYZ[2]) > np.sin(np.radians(20))
SOLAR = 3367 * hp.ang2vec(264.0, 48.25, lonlat=True) @ XYZ


def smoothed(alm, fwhm_arcmin):
    """(stokes, pixel) from T, or from E and B."""
    beam = hp.gauss_beam(np.radians(fwhm_arcmin / 60), LMAX, pol=True)[:, len(alm) - 1]
    filtered = [hp.almxfl(part, beam) for part in alm]
    return (
        hp.alm2map(filtered[0], NSIDE)[None] if len(alm) == 1 else np.array(hp.alm2map_spin(filtered, NSIDE, 2, LMAX))
    )


@cache
def _parts(seed, stokes):
    rng, ell = np.random.default_rng(seed), np.arange(LMAX + 1)
    peaked = flat_cl(LMAX) * (1 + 4 * np.exp(-(((ell - 110) / 50) ** 2)))
    spectra = [peaked] if stokes == 1 else [peaked / 2500, peaked / 2500 / 300]
    cmb = np.array([random_alm(cl, rng) for cl in spectra])
    galaxy = []
    for brightness, height in ((3, 0.03), (2, 0.1)):
        profile = brightness * (1 + 1 / (XYZ[2] ** 2 + height**2) ** 0.75)
        texture = [hp.alm2map(random_alm(flat_cl(LMAX, 0.04), rng), NSIDE) for _ in range(stokes)]
        if stokes == 1:
            galaxy.append(hp.map2alm(profile * np.exp(texture[0]), iter=0)[None])
        else:
            galaxy.append(np.array(hp.map2alm_spin([profile * each / 20 for each in texture], 2, LMAX)))
    noise = rng.standard_normal((len(GHZ), stokes, XYZ.shape[1])) / (1 if stokes == 1 else 50)
    return cmb, *galaxy, noise * np.array(DEPTH)[:, None, None] / hp.nside2resol(NSIDE, arcmin=True)


@cache
def _sky(seed, stokes, fwhm):
    cmb, dust, synchrotron, noise = _parts(seed, stokes)
    signal = [smoothed(cmb + d * dust + s * synchrotron, f) for d, s, f in zip(DUST, SYNCHROTRON, fwhm, strict=True)]
    return np.float32(signal + noise), smoothed(cmb, TARGET)


def sky(*, seed=0, stokes=1, gains=1, fwhm=FWHM):
    """The (band, stokes, pixel) maps and the true CMB."""
    maps, cmb = _sky(seed, stokes, tuple(fwhm))
    return maps * np.float32(gains).reshape(-1, 1, 1), cmb


def error(cleaned, truth, region=HIGH, *, common=False):
    """The rms without a monopole and dipole, and with `common` without a gain and a beam of the whole map."""
    templates = [np.broadcast_to(x, truth.shape) for x in (1.0, *(XYZ if len(truth) == 1 else ()))]
    if common:
        alm = hp.map2alm(truth[0])[None] if len(truth) == 1 else hp.map2alm_spin(truth, 2, LMAX)
        templates += [truth, smoothed(alm, 10) - smoothed(alm, 0)]
    design, residual = np.array([x[:, region].ravel() for x in templates]).T, (cleaned - truth)[:, region].ravel()
    return np.std(residual - design @ np.linalg.lstsq(design, residual)[0])


def write_bands(folder, maps, *, name="band_{ghz}.fits", unit="uK_CMB", **options):
    paths = [folder / name.format(ghz=ghz, letter="wxyz"[i]) for i, ghz in enumerate(GHZ)]
    for path, band in zip(paths, maps, strict=True):
        hp.write_map(path, band[0], column_units=unit, dtype=np.float32, **options)
    return paths
