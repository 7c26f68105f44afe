"""What lies beyond the Galaxy: the infrared background, the thermal SZ effect, and radio and dusty galaxies."""

import math
from types import SimpleNamespace

import ducc0
import numpy as np

from cmbnet.instrument.responses import SPECTRA
from cmbnet.rng import generator
from cmbnet.sky import fields, priors
from cmbnet.sky.compact import Objects, blobs, fluxes_jy
from cmbnet.sky.components import Component, Continuum, curved
from cmbnet.sphere.transforms import filter_alm, synthesis
from cmbnet.units import mjy_sr_per_k_rj, pixel_arcmin

_POINT_SIGMA_PIXELS = 0.35  # a narrower Gaussian is left in the pixel of its centre


def random_extragalactic(nside: int, key: int, *, spin: int = 0) -> list[Component]:
    """One sky's components, for the key of its Galaxy. Only the point sources are polarized."""
    drawn, components = priors.draw(key), []
    if (radio := drawn["radio_sources"]).present:
        components.append(_radio_sources(_points(radio, generator(key, "radio_sources"), nside, spin)))
    if (dusty := drawn["dusty_sources"]).present:
        galaxies = _points(dusty, generator(key, "dusty_sources"), nside, spin)
        components.append(galaxies.dust(dusty.ref_ghz, name="dusty sources"))
    if drawn["cib"].present and not spin:
        components += _infrared_background(drawn["cib"], key, nside)
    if drawn["tsz"].present and not spin:
        y = _diffuse_y(drawn["tsz"], key, nside) + _clusters_y(drawn["tsz"], generator(key, "clusters"), nside)
        components.append(Component("thermal SZ", y, SPECTRA["tsz"]))
    return components


def _points(prior: SimpleNamespace, rng: np.random.Generator, nside: int, spin: int) -> Objects:
    """True points, each at its pixel's centre."""
    pixels = ducc0.healpix.Healpix_Base(nside, "RING").vec2pix(rng.standard_normal((prior.count, 3)))
    rank = np.arange(1, prior.count + 1)
    fainter = np.maximum(rank / prior.break_rank, 1) ** (1 / prior.count_slope - 1 / prior.faint_slope)
    return Objects(prior, rng, spin, pixels, rank - 1, fluxes_jy(prior) * fainter * 3 * nside**2 / np.pi)


def _radio_sources(sources: Objects) -> Component:
    prior = sources.prior
    steep = sources.rng.random(prior.count) < prior.steep_share
    index = np.where(steep, prior.steep_index, prior.index).astype(np.float32) + sources.normal(prior.index_scatter)
    curvature = prior.curvature + sources.normal(prior.curvature_scatter) - prior.turnover * np.maximum(index + 2, 0)
    bend = curved(prior.ref_ghz, np.minimum(curvature, 0), prior.ref_ghz)
    return sources.component("radio sources", Continuum(prior.ref_ghz, index, shape=bend))


def _shell(key: int, number: int, lmax: int) -> np.ndarray:
    """The white a_ℓm of the matter in one shell of redshift, counted from the nearest."""
    return fields.nested_white_alm(lmax, generator(key, "field/shell", number))


def _infrared_background(prior: SimpleNamespace, key: int, nside: int) -> list[Component]:
    """Independent shells, the farther ones colder, so that bands decorrelate as they see to different depths."""
    ell = np.arange(3 * nside)
    clustering = ((ell**2 + prior.flat_ell**2) / (prior.pivot_ell**2 + prior.flat_ell**2)) ** (prior.slope / 2)
    jy2_sr = (prior.clustered_jy2_sr * clustering + prior.shot_jy2_sr) * (ell >= 2)
    window = np.sqrt(jy2_sr / prior.shells) / mjy_sr_per_k_rj(prior.ref_ghz)
    betas = prior.beta + prior.beta_scatter * generator(key, "cib/beta").standard_normal(prior.shells)
    kelvins = prior.kelvin * np.exp(prior.kelvin_spread * np.linspace(1, -1, prior.shells))
    return [
        Component(
            "infrared background",
            synthesis(filter_alm(_shell(key, number, ell[-1]), window)[None], nside),
            Continuum(prior.ref_ghz, float(beta) - 2, float(kelvin)),
        )
        for number, (beta, kelvin) in enumerate(zip(betas, kelvins, strict=True))
    ]


def _diffuse_y(prior: SimpleNamespace, key: int, nside: int) -> np.ndarray:
    """(1, pixel): the groups and filaments that are too faint to be listed. They trace the nearest shell."""
    lmax = 3 * nside - 1
    own = fields.nested_white_alm(lmax, generator(key, "field/tsz"))
    white = fields.mix(prior.cib_correlation, _shell(key, 0, lmax), own)
    cl = prior.diffuse * fields.power_law(lmax, slope=prior.slope, pivot=prior.pivot_ell)
    cl /= 1 + (np.arange(lmax + 1) / prior.peak_ell) ** 2
    return synthesis(filter_alm(white, np.sqrt(cl))[None], nside)


def _clusters_y(prior: SimpleNamespace, rng: np.random.Generator, nside: int) -> np.ndarray:
    """(pixel,): each cluster is a Gaussian core in a wider Gaussian halo. Its integral doesn't depend on Nside."""
    centres = ducc0.healpix.vec2ang(rng.standard_normal((prior.count, 3)))
    y_arcmin2 = prior.brightest_arcmin2 * np.arange(1, prior.count + 1) ** (-1 / prior.count_slope)
    core_arcmin = prior.core_arcmin * np.sqrt(y_arcmin2 / 0.1) * rng.lognormal(0, prior.size_scatter, prior.count)
    sigma_arcmin = np.outer([1, prior.halo_per_core], core_arcmin).ravel() / math.sqrt(8 * math.log(2))
    y_sr = np.outer([prior.core_share, 1 - prior.core_share], y_arcmin2).ravel() * math.radians(1 / 60) ** 2
    centres = np.tile(centres, (2, 1))

    wide = sigma_arcmin > _POINT_SIGMA_PIXELS * pixel_arcmin(nside)
    y = np.zeros(12 * nside**2)
    points = ducc0.healpix.Healpix_Base(nside, "RING").ang2pix(centres)
    np.add.at(y, points[~wide], y_sr[~wide] * y.size / (4 * np.pi))
    if wide.any():
        pixels, owner, per_sr = blobs(centres[wide], np.radians(sigma_arcmin[wide] / 60), nside)
        np.add.at(y, pixels, y_sr[wide][owner] * per_sr)
    return y.astype(np.float32)
