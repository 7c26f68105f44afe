"""The built-in Galaxy's compact objects, and extragalactic radio sources."""

from dataclasses import dataclass
from types import SimpleNamespace

import ducc0
import numpy as np

from cmbnet.rng import generator
from cmbnet.sky.components import Component, Continuum, curved
from cmbnet.units import mjy_sr_per_k_rj, pixel_arcmin

# A Galactic object of 1 K that the band limit cut off would ring over the whole sky, so none is narrower than this.
MIN_SIGMA_PIXELS = 0.9
_REACH_SIGMAS = 4.0


@dataclass(frozen=True, eq=False)
class _Objects:
    """A catalogue spread over pixels: `owner` and `jy_sr` say whose light, and how much, each entry holds."""

    prior: SimpleNamespace
    rng: np.random.Generator
    spin: int
    pixels: np.ndarray
    owner: np.ndarray
    jy_sr: np.ndarray

    def normal(self, sigma: float) -> np.ndarray:
        """One draw for each object."""
        return sigma * self.rng.standard_normal(self.prior.count, np.float32)[self.owner]

    def component(self, name: str, spectrum: Continuum, *, scale: np.ndarray | float = 1.0) -> Component:
        uk_rj = scale * self.jy_sr / mjy_sr_per_k_rj(spectrum.ref_ghz)
        fraction = np.stack([self.normal(self.prior.polarization / np.sqrt(2)) for _ in "QU"])
        amplitude = uk_rj * fraction if self.spin else uk_rj[None]
        return Component(name, amplitude.astype(np.float32), spectrum, self.pixels)

    def dust(self, ref_ghz: float, *, scale: np.ndarray | float = 1.0) -> Component:
        beta = self.prior.beta + self.normal(self.prior.beta_scatter)
        kelvin = self.prior.kelvin * np.exp(self.normal(self.prior.kelvin_scatter))
        return self.component("dust", Continuum(ref_ghz, beta - 2, kelvin), scale=scale)

    def power_law(self, name: str, *, curvature: float = 0.0) -> Component:
        ref_ghz, index = self.prior.ref_ghz, self.prior.index + self.normal(self.prior.index_scatter)
        return self.component(name, Continuum(ref_ghz, index, shape=curved(ref_ghz, curvature, ref_ghz)))


def compact_components(
    priors: dict[str, SimpleNamespace], key: int, nside: int, *, spin: int, dust_contrast: np.ndarray
) -> list[Component]:
    """HII regions with their warm dust, cold cores, nearby clouds, supernova remnants and radio sources."""
    hii, cores, clouds, remnants = (
        _galactic(priors[name], priors["galaxy"].inner_deg, generator(key, name), nside, spin)
        for name in ("hii_regions", "cold_cores", "clouds", "supernova_remnants")
    )
    ionized = hii.component("free-free", Continuum(hii.prior.ref_ghz, priors["free_free"].index))
    components = [
        hii.dust(priors["dust"].ref_ghz, scale=hii.prior.dust_per_flux * np.exp(hii.normal(hii.prior.dust_scatter))),
        cores.dust(cores.prior.ref_ghz),
        clouds.dust(clouds.prior.ref_ghz, scale=np.exp(dust_contrast[clouds.pixels])),
        remnants.power_law("synchrotron"),
        *([] if spin else [ionized]),
    ]
    if (radio := priors["radio_sources"]).present:
        sources = _extragalactic(radio, generator(key, "radio_sources"), nside, spin)
        components.append(sources.power_law("radio sources", curvature=radio.curvature))
    return components


def _fluxes_jy(prior: SimpleNamespace) -> np.ndarray:
    return prior.brightest_jy * np.arange(1, prior.count + 1) ** (-1 / prior.count_slope)


def _extragalactic(prior: SimpleNamespace, rng: np.random.Generator, nside: int, spin: int) -> _Objects:
    """True points, each at its pixel's centre."""
    pixels = ducc0.healpix.Healpix_Base(nside, "RING").vec2pix(rng.standard_normal((prior.count, 3)))
    return _Objects(prior, rng, spin, pixels, np.arange(prior.count), _fluxes_jy(prior) * 3 * nside**2 / np.pi)


def _galactic(prior: SimpleNamespace, inner_deg: float, rng: np.random.Generator, nside: int, spin: int) -> _Objects:
    """Gaussian blobs whose flux doesn't depend on the resolution."""
    nearby = rng.random(prior.count) < prior.nearby
    longitude = np.where(nearby, rng.uniform(0, 360, prior.count), rng.normal(0, inner_deg, prior.count)) % 360
    latitude = 90 * np.tanh(rng.laplace(0, np.where(nearby, prior.nearby_deg, prior.height_deg)) / 90)
    fwhm_arcmin = np.exp(rng.uniform(np.log(prior.min_arcmin), np.log(prior.max_arcmin), prior.count))
    sigma = np.radians(np.hypot(fwhm_arcmin / np.sqrt(8 * np.log(2)), MIN_SIGMA_PIXELS * pixel_arcmin(nside)) / 60)

    base = ducc0.healpix.Healpix_Base(nside, "RING")
    centres = np.radians(np.stack([90 - latitude, longitude], axis=1))
    discs = [base.query_disc(centre, _REACH_SIGMAS * width) for centre, width in zip(centres, sigma, strict=True)]
    starts, stops = np.concatenate(discs).T
    lengths = stops - starts
    pixels = np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
    owner = np.repeat(np.repeat(np.arange(prior.count), [len(disc) for disc in discs]), lengths)

    distance = ducc0.healpix.v_angle(base.pix2vec(pixels), ducc0.healpix.ang2vec(centres)[owner])
    profile = np.exp(-0.5 * (distance / sigma[owner]) ** 2) - np.exp(-0.5 * _REACH_SIGMAS**2)
    solid_angle = np.bincount(owner, profile) * np.pi / (3 * nside**2)
    return _Objects(prior, rng, spin, pixels, owner, profile * (_fluxes_jy(prior) / solid_angle)[owner])
