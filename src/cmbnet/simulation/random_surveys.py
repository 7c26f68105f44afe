"""Random instruments and sky cuts, for training and testing a network that has to serve them all."""

import math

import numpy as np

from cmbnet.instrument.bands import Band, Instrument
from cmbnet.instrument.files import load_instrument
from cmbnet.rng import generator
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sphere.ordering import pixel_vectors
from cmbnet.sphere.packed import PackedMap
from cmbnet.units import cmb_per_rj, pixel_arcmin

BAND_COUNTS = (2, 20)
GHZ_RANGE = (20.0, 900.0)
CMB_GHZ_RANGE = (60.0, 220.0)
"""One band at least lies in it."""
LEAST_NSIDE = 32
_WIDEST_PIXELS = 3.6  # a wider beam is cleaned at a lower Nside
_FINE_NSIDE = 256
# Each pair is for coarser maps, and for finer ones. Those are slow to make, so the few go where the most is gained.
_POLARIZED_SHARE = (0.24, 0.12)
_BUILT_IN_SHARE = (0.5, 0.75)
_WIDENED_SHARE = (0.6, 0.35)
_LAYOUTS = {
    ("planck",): (0.4, 0.72),
    ("wmap9",): (0.16, 0.04),
    ("wmap9", "planck"): (0.18, 0.06),
    ("cmbs4",): (0.07, 0.07),
    ("litebird",): (0.09, 0.01),
    ("so_sat",): (0.05, 0.04),
    ("so_lat",): (0.05, 0.06),
}


def random_survey(survey: Survey, split: Split, index: int, nside: int) -> Survey:
    """A `survey`'s kind of sky with another instrument, field and cut. Its noise may be off the stated depth."""
    rng = generator(survey.seed, f"{split}/survey", index, nside)
    polarized = rng.random() < _POLARIZED_SHARE[nside >= _FINE_NSIDE]
    draw = _varied_built_in if rng.random() < _BUILT_IN_SHARE[nside >= _FINE_NSIDE] else random_instrument
    stated = draw(rng, nside, polarized=polarized)
    error = math.exp(rng.normal(0, 0.25)) if rng.random() < 0.4 else 1.0
    return survey.replace(
        instrument=stated,
        bands=None,
        nside=nside,
        fields="QU" if polarized else "T",
        noise={"kind": "instrument", "level": error},
        seed=int(rng.integers(2**31)),
        mask=_random_cut(rng, nside),
    )


def random_instrument(rng: np.random.Generator, nside: int, *, polarized: bool = False) -> Instrument:
    """Any number of bands that the shipped network serves, of which one at least sees the CMB well."""
    count = min(
        int(_log_uniform(rng, BAND_COUNTS[0] + 0.5, BAND_COUNTS[1] + 1) ** rng.uniform(0.85, 1)), BAND_COUNTS[1]
    )
    lowest = _log_uniform(rng, GHZ_RANGE[0], 150)
    highest = _log_uniform(rng, max(90, 1.5 * lowest, 1.15 ** (count - 1) * lowest / 2), GHZ_RANGE[1] * 1.2)
    places = (np.arange(count) + rng.uniform(-0.3, 0.3, count)) / (count - 1)
    ghz = np.clip(lowest * (highest / lowest) ** places, *GHZ_RANGE)
    central = np.abs(np.log(ghz / 120)).argmin()
    ghz[central] = np.clip(ghz[central], *CMB_GHZ_RANGE)
    ghz = np.sort(ghz)
    depths = cmb_per_rj(ghz) ** rng.uniform(0.5, 0.9) * (1 + (60 / ghz) ** rng.uniform(0.3, 2))
    depths *= np.exp(rng.normal(0, 0.35, count))
    depths *= _log_uniform(rng, 2, 300) / depths.min()
    widths = np.hypot((ghz / 100) ** -rng.uniform(0, 1.1), rng.uniform(0, 0.6))
    widths *= pixel_arcmin(nside) * _log_uniform(rng, 0.15, _WIDEST_PIXELS) / widths[depths.argmin()]
    half_width = rng.uniform(0.05, 0.17) * (rng.random() < 0.6)
    bands = [
        Band(
            name=f"band{number}",
            ghz=centre,
            fwhm_arcmin=fwhm,
            depth_uk_arcmin=depth,
            pol_depth_uk_arcmin=depth * math.sqrt(2),
            bandpass=tuple((centre * x, 1.0) for x in 1 + half_width * np.linspace(-1, 1, 9)) if half_width else None,
        )
        for number, (centre, fwhm, depth) in enumerate(zip(ghz, widths, depths, strict=True))
    ]
    return _with_target(rng, bands, nside, smoothed=rng.random() < 0.2, polarized=polarized)


def _varied_built_in(rng: np.random.Generator, nside: int, *, polarized: bool) -> Instrument:
    """Some bands of real instruments, at other depths, and often with all their beams widened alike."""
    names = list(_LAYOUTS)[rng.choice(len(_LAYOUTS), p=[shares[nside >= _FINE_NSIDE] for shares in _LAYOUTS.values()])]
    names = tuple("planck_ideal" if name == "planck" and rng.random() < 0.3 else name for name in names)
    bands: list[Band] = []
    for instrument in map(load_instrument, names):
        own = list(instrument.select().bands if len(names) == 1 and rng.random() < 0.45 else instrument.bands)
        if polarized and any(band.pol_depth_uk_arcmin for band in own):
            own = [band for band in own if band.pol_depth_uk_arcmin]
        if (bands or rng.random() < 0.25) and len(own) > 3:
            own = [own[i] for i in np.sort(rng.choice(len(own), rng.integers(3, len(own)), replace=False))]
        bands += own
    if not any(CMB_GHZ_RANGE[0] <= band.ghz <= CMB_GHZ_RANGE[1] for band in bands):
        return random_instrument(rng, nside, polarized=polarized)
    deepest, pixel = min(bands, key=lambda band: band.depth_uk_arcmin), pixel_arcmin(nside)
    widen = 1.0
    if rng.random() < _WIDENED_SHARE[nside >= _FINE_NSIDE] or deepest.fwhm_arcmin > _WIDEST_PIXELS * pixel:
        widen = pixel * _log_uniform(rng, 0.6, 0.6 * _WIDEST_PIXELS) / deepest.fwhm_arcmin
    # Widening the beams alone would hide the noise, which the smaller scales that they stand for have.
    level = _log_uniform(rng, 0.6, 1.6) * max(widen, 1) ** rng.random()
    varied = []
    for band in sorted(bands, key=lambda band: band.ghz):
        factor = level * math.exp(rng.normal(0, 0.15))
        band = band.replace(
            depth_uk_arcmin=factor * band.depth_uk_arcmin,
            pol_depth_uk_arcmin=factor * (band.pol_depth_uk_arcmin or math.sqrt(2) * band.depth_uk_arcmin),
        )
        if widen != 1:
            band = Band(**{key: getattr(band, key) for key in _KEPT}, fwhm_arcmin=widen * band.fwhm_arcmin)
        varied.append(band)
    return _with_target(
        rng, varied, nside, smoothed=rng.random() < (0.7 if "wmap9" in names else 0.1), polarized=polarized
    )


_KEPT = ("name", "ghz", "depth_uk_arcmin", "pol_depth_uk_arcmin", "ell_knee", "alpha", "bandpass")


def _with_target(
    rng: np.random.Generator, bands: list[Band], nside: int, *, smoothed: bool, polarized: bool
) -> Instrument:
    """At the deepest band's beam or a wider one, to which the maps may have been smoothed already."""
    deepest = min(bands, key=lambda band: band.depth_uk_arcmin).fwhm_arcmin
    widest, limit = max(band.fwhm_arcmin for band in bands), _WIDEST_PIXELS * pixel_arcmin(nside)
    if smoothed and 1.05 * widest < limit:
        fwhm = _log_uniform(rng, max(1.05 * widest, 0.5 * limit), limit)
        return Instrument(name="random", bands=tuple(bands), target_fwhm_arcmin=fwhm, smoothed_fwhm_arcmin=fwhm)
    wider = rng.random() < (0.5 if polarized else 0.2)
    fwhm = _log_uniform(rng, 0.8 * deepest, max(min(widest, limit), deepest)) if wider else deepest
    return Instrument(name="random", bands=tuple(bands), target_fwhm_arcmin=fwhm)


def _random_cut(rng: np.random.Generator, nside: int) -> PackedMap | None:
    """Mostly none; or a cut of the plane, or a patch, with or without holes."""
    kind = rng.choice(["none", "plane", "patch"], p=[0.78, 0.12, 0.1])
    if kind == "none":
        return None
    vectors = pixel_vectors(nside).astype(np.float32)
    axis, *others = (x / np.linalg.norm(x) for x in rng.standard_normal((4, 3), np.float32))
    ripple = sum(np.sin(vectors @ direction * rng.uniform(3, 12)) for direction in others)
    if kind == "plane":
        kept = np.abs(vectors[:, 2]) > _log_uniform(rng, 0.02, 0.4) * (1 + 0.2 * ripple)
    else:
        kept = vectors @ axis > 1 - 2 * _log_uniform(rng, max(0.02, 6 / nside), 0.6) * (1 + 0.1 * ripple)
    for centre in rng.integers(len(kept), size=rng.integers(60) * (rng.random() < 0.6)):
        near = slice(max(centre - 40 * nside, 0), centre + 40 * nside)
        kept[near] &= np.linalg.norm(vectors[near] - vectors[centre], axis=1) > _log_uniform(rng, 0.5, 5) / nside
    return PackedMap.pack(kept)


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(max(high, low))))
