"""The built-in Galaxy, made of random numbers and `priors` alone."""

import math
from functools import lru_cache
from types import SimpleNamespace

import ducc0
import numpy as np

from cmbnet.rng import generator
from cmbnet.sky import fields, priors
from cmbnet.sky.compact import MIN_SIGMA_PIXELS, compact_components
from cmbnet.sky.components import Component, Continuum, co_lines, curved, spinning_dust
from cmbnet.sky.fields import mix
from cmbnet.sphere.transforms import filter_alm, synthesis
from cmbnet.units import pixel_arcmin

_FIXED_KEY = 0
_PLANE_DEG = 4.0  # the half-width of what the priors call the plane
_NORMAL_LMAX = 1535  # fields have their stated rms up to here, so that it doesn't depend on Nside


def random_galaxy(nside: int, key: int, *, spin: int = 0) -> list[Component]:
    """A new Galaxy in T or in Q and U. One key gives one Galaxy, whatever the spin and Nside."""
    return _Galaxy(priors.draw(key), key, nside, spin).components()


def fixed_galaxy(nside: int, *, spin: int = 0) -> list[Component]:
    """One Galaxy from the middle of the priors, with dust, synchrotron, free-free and spinning dust."""
    return _Galaxy(priors.draw(None), _FIXED_KEY, nside, spin).components()


@lru_cache(maxsize=1)
def _coordinates(nside: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's Galactic longitude, from -π to π, and latitude."""
    theta, phi = ducc0.healpix.Healpix_Base(nside, "RING").pix2ang(np.arange(12 * nside**2)).T
    return ((phi + np.pi) % (2 * np.pi) - np.pi).astype(np.float32), (np.pi / 2 - theta).astype(np.float32)


class _Galaxy:
    """The geometry and the random fields that one Galaxy's components share."""

    def __init__(self, drawn: dict[str, SimpleNamespace], key: int, nside: int, spin: int) -> None:
        self.drawn, self.key, self.nside, self.spin = drawn, key, nside, spin
        self.shared = shared = drawn["galaxy"]
        self.lmax = 3 * nside - 1
        self.longitude, latitude = _coordinates(nside)
        towards_centre = np.cos(self.longitude)
        phase = generator(key, "warp").uniform(0, 2 * np.pi)
        warp = math.radians(shared.warp_deg) * np.sin(self.longitude + phase) * (1 - towards_centre) / 2
        self.cos2_latitude = np.cos(latitude) ** 2
        self.height = np.sin(latitude - warp * self.cos2_latitude)
        self.plane = 1 / (1 + (self.height / math.radians(_PLANE_DEG)) ** 2)
        self.slab_weight = 1 + shared.inner_slab * towards_centre * self.cos2_latitude**4
        self.disc_weight = shared.outer_disc + np.exp(-((self.longitude / math.radians(shared.inner_deg)) ** 2))

    def components(self) -> list[Component]:
        dust, synchrotron, free_free = (self.drawn[name] for name in ("dust", "synchrotron", "free_free"))
        dust_alm = self._white("dust")
        synchrotron_alm = mix(synchrotron.dust_correlation, dust_alm, self._white("synchrotron"))
        density = self._contrast(dust, dust_alm)
        ionization = self._contrast(free_free, mix(free_free.dust_correlation, dust_alm, self._white("free_free")))
        brightness = self._profile(dust) * np.exp(density)

        dust_stokes = self._polarization("dust", dust_alm, correlation=1.0)
        components = self._dust(brightness, dust_stokes, density, ionization)
        components += self._dust_tracers(brightness, dust_stokes, ionization)

        amplitude = self._profile(synchrotron) * np.exp(self._contrast(synchrotron, synchrotron_alm))
        amplitude = amplitude * self._polarization("synchrotron", synchrotron_alm, synchrotron.dust_correlation)
        index = synchrotron.index + synchrotron.index_scatter * self._field("index")
        index += synchrotron.index_plane * self.plane
        bend = curved(synchrotron.ref_ghz, synchrotron.curvature, synchrotron.ref_ghz)
        components.append(Component("synchrotron", amplitude, Continuum(synchrotron.ref_ghz, index, shape=bend)))
        if not self.spin:
            amplitude = self._profile(free_free) * np.exp(ionization)
            components.append(Component("free-free", amplitude[None], Continuum(free_free.ref_ghz, free_free.index)))
        return components + compact_components(self.drawn, self.key, self.nside, spin=self.spin, dust_contrast=density)

    def _dust(
        self, brightness: np.ndarray, stokes: np.ndarray, density: np.ndarray, ionization: np.ndarray
    ) -> list[Component]:
        dust, second = self.drawn["dust"], self.drawn["second_dust"]
        beta_change = dust.beta_scatter * self._field("beta", all_scales=True)
        beta_change += dust.beta_plane * self.plane + dust.beta_per_density * density
        warmth = dust.kelvin_scatter * self._field("kelvin") + dust.kelvin_pole * np.abs(self.height)
        warmth = np.exp(warmth + dust.kelvin_per_density * density + dust.kelvin_per_ionization * ionization)

        def population(prior: SimpleNamespace, amplitude: np.ndarray) -> Component:
            spectrum = Continuum(dust.ref_ghz, prior.beta - 2 + beta_change, prior.kelvin * warmth)
            return Component("dust", amplitude, spectrum)

        if not second.present:
            return [population(dust, brightness * stokes)]
        odds = second.share / (1 - second.share) * np.exp(second.share_scatter * self._field("second_dust"))
        turned = stokes
        if self.spin:
            angle = 2 * math.radians(second.angle_scatter_deg) * self._field("second_dust_angle")
            turned = np.cos(angle) * stokes + np.sin(angle) * np.stack([-stokes[1], stokes[0]])
        first = brightness / (1 + odds)
        return [population(dust, first * stokes), population(second, first * odds * turned)]

    def _dust_tracers(self, brightness: np.ndarray, stokes: np.ndarray, ionization: np.ndarray) -> list[Component]:
        """Spinning dust and CO, which follow thermal dust in brightness and in polarization angle."""

        def amplitude(prior: SimpleNamespace, log_ratio: np.ndarray) -> np.ndarray:
            return prior.per_dust * (prior.polarization if self.spin else 1) * brightness * np.exp(log_ratio) * stokes

        ame, co = self.drawn["spinning_dust"], self.drawn["co"]
        ratio = ame.scatter * self._field("ame") + ame.per_ionization * ionization - ame.plane_deficit * self.plane
        peak_ghz = ame.peak_ghz * np.exp(ame.peak_scatter * self._field("ame_peak"))
        tracers = [Component("spinning dust", amplitude(ame, ratio), spinning_dust(ame.ref_ghz, peak_ghz, ame.width))]
        if co.present:
            molecular = 1 / (1 + (co.threshold / brightness) ** 2)
            gas = molecular * amplitude(co, co.scatter * self._field("co", all_scales=True))
            excitation = np.minimum(co.line_ratio * np.exp(co.ratio_scatter * self._field("co_ratio")), 1)
            tracers.append(Component("CO", gas, co_lines(excitation)))
        return tracers

    def _profile(self, prior: SimpleNamespace) -> np.ndarray:
        """A slab seen from inside, the inner Galaxy's thin disc, and its centre."""
        slab_height, _ = self._resolved(prior.slab_height_deg)
        slab = 1 / np.sqrt(self.height**2 + slab_height**2) - 1 / math.hypot(1, slab_height)
        disc_height, dilution = self._resolved(prior.disc_height_deg)
        disc = prior.disc * dilution / np.cosh(np.clip(self.height / disc_height, -40, 40))
        length, along = self._resolved(self.shared.centre_length_deg)
        height, across = self._resolved(self.shared.centre_height_deg)
        centre = np.exp(-0.5 * np.minimum((self.longitude / length) ** 2 + (self.height / height) ** 2, 80))
        centre *= prior.centre * along * across
        return prior.pole + prior.slab * slab * self.slab_weight + disc * self.disc_weight + centre

    def _resolved(self, width_deg: float) -> tuple[float, float]:
        """A width in radians that the map resolves, and the dimming that keeps the flux of what was widened."""
        resolved_deg = math.hypot(width_deg, MIN_SIGMA_PIXELS * pixel_arcmin(self.nside) / 60)
        return math.radians(resolved_deg), width_deg / resolved_deg

    def _white(self, name: str) -> np.ndarray:
        return fields.nested_white_alm(self.lmax, generator(self.key, f"field/{name}"))

    def _contrast(self, prior: SimpleNamespace, white: np.ndarray) -> np.ndarray:
        """ln(brightness / profile): clouds, and past the pivot, small scales that differ much more between skies."""
        shared = self.shared
        large = fields.power_law(self.lmax, slope=prior.cloud_slope, pivot=shared.pivot_ell)
        small = fields.power_law(self.lmax, slope=shared.small_slope, pivot=shared.pivot_ell) * shared.roughness**2
        blend = 1 / (1 + (np.arange(self.lmax + 1) / shared.pivot_ell) ** 4)
        cl = prior.clouds * large**blend * small ** (1 - blend)
        field = synthesis(filter_alm(white, np.sqrt(cl))[None], self.nside)[0]
        field *= (1 + (prior.plane_contrast - 1) * self.plane) / shared.max_contrast
        return shared.max_contrast * np.tanh(field)

    def _unit_spectrum(self, slope: float, lmax: int) -> np.ndarray:
        cl = fields.power_law(max(lmax, _NORMAL_LMAX), slope=slope, pivot=1)
        return cl[: lmax + 1] / fields.variance(cl[: _NORMAL_LMAX + 1])

    def _field(self, name: str, *, all_scales: bool = False) -> np.ndarray:
        """A field of about unit variance, for a spectral parameter or a ratio."""
        lmax = self.lmax if all_scales else min(self.lmax, self.shared.parameter_lmax)
        cl = self._unit_spectrum(self.shared.parameter_slope, lmax)
        return fields.gaussian_field(cl, self.nside, generator(self.key, f"field/{name}"))[0]

    def _polarization(self, name: str, intensity: np.ndarray, correlation: float) -> np.ndarray:
        """(stokes, pixel) per unit of intensity. `correlation` is that of the magnetic field with the dust's."""
        if not self.spin:
            return np.ones((1, 1), np.float32)
        prior = self.drawn[name]
        e, b = (self._white(f"dust/{mode}") for mode in "EB")
        if correlation < 1:
            e, b = (
                mix(correlation, e, self._white(f"{name}/E")),
                mix(correlation, b, self._white(f"{name}/B")),
            )
        shares = np.array([[1], [prior.bb_over_ee]]) / (1 + prior.bb_over_ee)
        window = np.sqrt(shares * self._unit_spectrum(prior.polarization_slope, self.lmax))
        fraction = synthesis(filter_alm(np.stack([mix(prior.te_correlation, intensity, e), b]), window), self.nside)
        fraction *= prior.turbulent * (prior.plane_turbulence**4 + self.height**2) ** 0.25
        fraction[0] += prior.ordered * self.cos2_latitude  # a field along the plane gives positive Q
        return fraction / np.sqrt(1 + (fraction**2).sum(axis=0) / prior.max_polarization**2)
