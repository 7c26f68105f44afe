"""Polarized skies with a known r, for bmodes.py and nulled_cross.py. Each gives `cmbnet.bmodes` its arguments."""

import importlib.util
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import healpy as hp
import numpy as np

from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.noise import unit_noise
from cmbnet.rng import generator
from cmbnet.simulation.simulator import Simulator
from cmbnet.simulation.survey import Survey
from cmbnet.simulation.systematics import band_errors
from cmbnet.sky.tensors import tensor_spectra
from cmbnet.sky.theory import Theory
from cmbnet.sphere.transforms import analysis, filter_alm, pixel_sin_latitude, synthesis, white_alm
from cmbnet.units import pixel_arcmin

NSIDE = 64


@dataclass(frozen=True)
class Sky:
    """(band, Q or U, pixel) maps of each part, with the noise for two halves."""

    instrument: object
    cmb: np.ndarray
    foregrounds: np.ndarray
    noise: np.ndarray
    options: dict = field(default_factory=dict)

    def arguments(self):
        halves = list((self.cmb + self.foregrounds + self.noise).astype(np.float32))
        return {"instrument": self.instrument, "halves": halves, "pixel_window": False, **self.options}


@cache
def _script(path):
    sys.path.insert(0, str(Path(path).parent))
    spec = importlib.util.spec_from_file_location("sky_script", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module, module.foregrounds(), module.mask()


def scripted(path, r, seed):
    """From a script with `foregrounds()`, `mask()` and `simulate(r, seed)`, which gives the CMB and two noises."""
    module, foregrounds, mask = _script(path)
    cmb, noise, _ = module.simulate(r, seed)
    return Sky(load_instrument("litebird"), cmb, foregrounds, noise, {"mask": mask})


def random_galaxy(r, seed):
    """LiteBIRD on a Galaxy of `sky=random`, with its errors in gain, frequency and beam, at |b| > 23.6°: 60%."""
    instrument = load_instrument("litebird")
    foregrounds = _simulator("litebird", "random", NSIDE).foregrounds("test", seed)
    optical = instrument.beams(3 * NSIDE - 1, spin=2)
    errors = [
        band_errors(0, "test", seed, band).window(beam) for band, beam in zip(instrument.bands, optical, strict=True)
    ]
    mask = np.abs(pixel_sin_latitude(NSIDE)) > 0.4
    return Sky(
        instrument, _cmb(optical * errors, r, seed), foregrounds, _noise(instrument, NSIDE, seed), {"mask": mask}
    )


def so_patch(data, r, seed):
    """The Simons Observatory's patch in equatorial coordinates on PySM's d1 and s1, with 1/f noise and uneven depth.

    The stated depths hold at the most hits, which spreads them over 10% of the sky.
    """
    instrument = load_instrument("so_sat")
    hits = hp.read_map(Path(data) / "so" / "norm_nHits_SA_35FOV.fits")
    noise = _noise(instrument, NSIDE, seed) * np.sqrt(hits.max() / np.where(hits > 0, hits, np.nan))
    cmb = _cmb(instrument.beams(3 * NSIDE - 1, spin=2), r, seed)
    return Sky(instrument, cmb, _so_foregrounds(), noise, {"hits": hits, "input_frame": "C"})


def cmbs4_face(seed, nside=128):
    """CMB-S4 on base face 0, with r = 0 and a Galaxy of `sky=random`."""
    instrument, face = load_instrument("cmbs4"), hp.ring2nest(nside, np.arange(12 * nside**2)) < nside**2
    foregrounds = _simulator("cmbs4", "random", nside).foregrounds("test", seed)
    cmb = _cmb(instrument.beams(3 * nside - 1, spin=2), 0, seed)
    return Sky(instrument, cmb, foregrounds, _noise(instrument, nside, seed), {"mask": face})


@cache
def _simulator(instrument, kind, nside):
    sky = {"kind": kind} | ({"presets": ["d1", "s1"]} if kind == "pysm" else {})
    skies = {"train": 1, "val": 1, "test": 1000}
    return Simulator(Survey(instrument=load_instrument(instrument), nside=nside, fields="QU", sky=sky, skies=skies))


@cache
def _so_foregrounds():
    alm = analysis(
        _simulator("so_sat", "pysm", NSIDE).foregrounds("test", 0).astype(float), 3 * NSIDE - 1, iterations=3
    )
    rotator = hp.Rotator(coord="GC")
    return synthesis(np.array([[rotator.rotate_alm(part) for part in band] for band in alm]), NSIDE)


def _cmb(beams, r, seed):
    lmax = beams.shape[1] - 1
    theory = Theory.planck_2018(lmax)
    spectra = np.stack([theory.ee, theory.lensing]) + r * tensor_spectra(lmax)
    alm = filter_alm(white_alm(lmax, generator(seed, "bmodes/cmb"), shape=(2,)), np.sqrt(spectra))
    return synthesis(filter_alm(alm, beams[:, None]), (lmax + 1) // 3)


def _noise(instrument, nside, seed):
    rng, sigmas = (
        generator(seed, "bmodes/noise"),
        np.sqrt(2) * instrument.depths_uk_arcmin(spin=2) / pixel_arcmin(nside),
    )
    bands = list(zip(instrument.bands, sigmas, strict=True))
    return np.array(
        [[s * unit_noise(nside, 2, rng, ell_knee=b.ell_knee, alpha=b.alpha) for b, s in bands] for _ in "12"]
    )
