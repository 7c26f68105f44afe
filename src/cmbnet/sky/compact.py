"""The built-in Galaxy's compact objects."""

from dataclasses import dataclass
from types import SimpleNamespace

import ducc0
import numpy as np

from cmbnet.rng import generator
from cmbnet.sky.components import Component, Continuum
from cmbnet.units import mjy_sr_per_k_rj, pixel_arcmin

# A Galactic object of 1 K that the band limit cut off would ring over the whole sky, so none is narrower than this.
MIN_SIGMA_PIXELS = 0.9
_REACH_SIGMAS = 4.0


@dataclass(frozen=True, eq=False)
class Objects:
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

    def dust(self, ref_ghz: float, *, scale: np.ndarray | float = 1.0, name: str = "dust") -> Component:
        beta = self.prior.beta + self.normal(self.prior.beta_scatter)
        kelvin = self.prior.kelvin * np.exp(self.normal(self.prior.kelvin_scatter))
        return self.component(name, Continuum(ref_ghz, beta - 2, kelvin), scale=scale)

    def power_law(self, name: str) -> Component:
        ref_ghz, index = self.prior.ref_ghz, self.prior.index + self.normal(self.prior.index_scatter)
        return self.component(name, Continuum(ref_ghz, index))


def compact_components(
    priors: dict[str, SimpleNamespace], key: int, nside: int, *, spin: int, dust_contrast: np.ndarray
) -> list[Component]:
    """HII regions with their warm dust, cold cores, nearby clouds and supernova remnants."""
    hii, cores, clouds, remnants = (
        _galactic(priors[name], priors["galaxy"].inner_deg, generator(key, name), nside, spin)
        for name in ("hii_regions", "cold_cores", "clouds", "supernova_remnants")
    )
    ionized = hii.component("free-free", Continuum(hii.prior.ref_ghz, priors["free_free"].index))
    return [
        hii.dust(priors["dust"].ref_ghz, scale=hii.prior.dust_per_flux * np.exp(hii.normal(hii.prior.dust_scatter))),
        cores.dust(cores.prior.ref_ghz),
        clouds.dust(clouds.prior.ref_ghz, scale=np.exp(dust_contrast[clouds.pixels])),
        remnants.power_law("synchrotron"),
        *([] if spin else [ionized]),
    ]


def fluxes_jy(prior: SimpleNamespace) -> np.ndarray:
    """From the brightest down."""
    return prior.brightest_jy * np.arange(1, prior.count + 1) ** (-1 / prior.count_slope)


def _galactic(prior: SimpleNamespace, inner_deg: float, rng: np.random.Generator, nside: int, spin: int) -> Objects:
    """Gaussian blobs whose flux doesn't depend on the resolution."""
    nearby = rng.random(prior.count) < prior.nearby
    longitude = np.where(nearby, rng.uniform(0, 360, prior.count), rng.normal(0, inner_deg, prior.count)) % 360
    latitude = 90 * np.tanh(rng.laplace(0, np.where(nearby, prior.nearby_deg, prior.height_deg)) / 90)
    fwhm_arcmin = np.exp(rng.uniform(np.log(prior.min_arcmin), np.log(prior.max_arcmin), prior.count))
    sigma = np.radians(np.hypot(fwhm_arcmin / np.sqrt(8 * np.log(2)), MIN_SIGMA_PIXELS * pixel_arcmin(nside)) / 60)

    pixels, owner, per_sr = blobs(np.radians(np.stack([90 - latitude, longitude], axis=1)), sigma, nside)
    return Objects(prior, rng, spin, pixels, owner, per_sr * fluxes_jy(prior)[owner])


def blobs(centres: np.ndarray, sigma: np.ndarray, nside: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gaussians of unit integral at (θ, φ) in radians, as entries: each one's pixel, its blob, and its value per sr."""
    base = ducc0.healpix.Healpix_Base(nside, "RING")
    discs = [base.query_disc(centre, _REACH_SIGMAS * width) for centre, width in zip(centres, sigma, strict=True)]
    starts, stops = np.concatenate(discs).T
    lengths = stops - starts
    pixels = np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
    owner = np.repeat(np.repeat(np.arange(len(discs)), [len(disc) for disc in discs]), lengths)

    distance = ducc0.healpix.v_angle(base.pix2vec(pixels), ducc0.healpix.ang2vec(centres)[owner])
    profile = np.exp(-0.5 * (distance / sigma[owner]) ** 2) - np.exp(-0.5 * _REACH_SIGMAS**2)
    solid_angle = np.bincount(owner, profile) * np.pi / (3 * nside**2)
    return pixels, owner, profile / solid_angle[owner]
