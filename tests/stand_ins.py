"""Skies made with healpy alone, and files of them in the archives' layouts."""

import healpy as hp
import numpy as np
from astropy.io import fits

MJY_SR_PER_K = {100: 244.1, 143: 371.74, 217: 483.69, 353: 287.45, 545: 58.04, 857: 2.27}
COVARIANCES = ("II_COV", "IQ_COV", "IU_COV", "QQ_COV", "QU_COV", "UU_COV")


def random_alm(cl, rng):
    ell, m = hp.Alm.getlm(len(cl) - 1)
    real, imag = rng.standard_normal((2, ell.size))
    return np.sqrt(cl[ell]) * np.where(m == 0, real, (real + 1j * imag) / np.sqrt(2))


def flat_cl(lmax, dl_uk2=1000.0):
    ell = np.arange(lmax + 1)
    return np.where(ell >= 2, 2 * np.pi * dl_uk2 / np.maximum(ell * (ell + 1), 1), 0)


def cmb_alm(lmax, seed=0):
    """T, E and B, whose D_ℓ are 1000, 10 and 2.5 µK²."""
    rng = np.random.default_rng(seed)
    return np.stack([random_alm(flat_cl(lmax, dl), rng) for dl in (1000, 10, 2.5)])


def observe(alm, nside, fwhm_arcmin=0.0):
    """(3, pixel) I, Q and U, sampled at the pixels' centres."""
    return np.array(hp.alm2map(alm.copy(), nside, fwhm=np.radians(fwhm_arcmin / 60)))


def write_table(path, columns, *, width=1, primary=None, **cards):
    """`columns` maps a name to (values, FITS format letter, unit)."""
    made = [
        fits.Column(name, f"{width}{form}", unit=unit, array=values.reshape(-1, width) if width > 1 else values)
        for name, (values, form, unit) in columns.items()
    ]
    table = fits.BinTableHDU.from_columns(made)
    table.header.update({"PIXTYPE": "HEALPIX", **cards})
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(primary or {})), table]).writeto(path, overwrite=True)
    return path


def write_planck(path, iqu_uk, ghz, *, hits=None, variance_uk2=None):
    """A frequency map: ten columns in kelvin up to 353 GHz, and three in MJy/sr above."""
    nested = hp.reorder(np.asarray(iqu_uk, np.float32), r2n=True).astype(np.float32) * np.float32(1e-6)
    size = nested.shape[-1]
    hits = np.full(size, 1000, np.int32) if hits is None else hp.reorder(hits, r2n=True)
    variance = np.full(size, 1e-10, np.float32) if variance_uk2 is None else hp.reorder(variance_uk2, r2n=True) * 1e-12
    if ghz > 400:
        factor = MJY_SR_PER_K[ghz]
        columns = {"I_STOKES": (nested[0] * factor, "E", "MJy/sr"), "HITS": (hits, "J", None)}
        columns["II_COV"] = (variance * factor**2, "E", "(MJy/sr)^2")
    else:
        unit = "Kcmb" if ghz >= 100 else "K_CMB"
        columns = {f"{stokes}_STOKES": (values, "E", unit) for stokes, values in zip("IQU", nested, strict=True)}
        columns["HITS"] = (hits, "J", None)
        scales = (1, 0, 0, 4, 0, 9)
        columns |= {name: (variance * s, "E", f"{unit}^2") for name, s in zip(COVARIANCES, scales, strict=True)}
    header = {"EXTNAME": "FREQ-MAP", "ORDERING": "NESTED", "COORDSYS": "GALACTIC", "BAD_DATA": -1.6375e30}
    return write_table(path, columns, NSIDE=hp.npix2nside(size), FREQ=str(ghz), POLCCONV="COSMO", **header)


def write_wmap(path, t_uk, band, *, frame="Galactic"):
    nested = hp.reorder(t_uk, r2n=True) * 1e-3
    columns = {"TEMPERATURE": (nested, "E", "mK, thermodynamic"), "N_OBS": (np.ones_like(nested), "E", "counts")}
    primary = {"TELESCOP": "WMAP", "FREQ": f"{band}-band", "SKYCOORD": frame}
    return write_table(path, columns, primary=primary, ORDERING="NESTED", NSIDE=hp.get_nside(t_uk))
