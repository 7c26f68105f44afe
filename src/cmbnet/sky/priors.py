"""Every number that shapes the built-in sky. A store's name depends on them, so editing one starts new stores.

`sky=random` draws each prior once per sky; `sky=fixed` takes its middle, which is set near the real Galaxy's value.
Brightness is in µK_RJ, and flux in Jy, at the component's `ref_ghz`.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace

from cmbnet.rng import generator


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def quantile(self, share: float) -> float:
        return self.low + share * (self.high - self.low)


class LogUniform(Uniform):
    def quantile(self, share: float) -> float:
        return math.exp(Uniform(math.log(self.low), math.log(self.high)).quantile(share))


@dataclass(frozen=True)
class Chance:
    """Whether a sky has something at all. The fixed Galaxy never does."""

    probability: float
    given: str | None = None
    """The group that must be present for it to have that chance."""

    def quantile(self, share: float) -> float:
        return share < self.probability


PRIORS: dict[str, dict[str, float | Uniform | Chance]] = {
    "galaxy": {
        "inner_deg": Uniform(40, 65),  # the thin disc is a Gaussian of this 1/e half-width in longitude,
        "outer_disc": LogUniform(0.01, 0.06),  # on top of this fraction of its peak
        "inner_slab": Uniform(0.1, 0.6),  # how much brighter the slab is towards the centre
        "warp_deg": Uniform(0, 1.2),
        "centre_length_deg": Uniform(0.5, 1.2),  # σ of the central molecular zone
        "centre_height_deg": Uniform(0.15, 0.35),
        "pivot_ell": 100,  # where a component's clouds give way to its small scales
        "roughness": LogUniform(0.45, 2.2),  # multiplies the rms of every component's small scales
        "small_slope": Uniform(-3.1, -2.1),  # of C_ℓ of ln(brightness) there
        "max_contrast": 4.5,  # ln(brightness) saturates this far from the profile
        "parameter_slope": Uniform(-3.2, -2.2),  # of C_ℓ of spectral parameters
        "parameter_lmax": 256,  # for all of them but dust's β, which varies on every scale
    },
    # Diffuse emission is (pole + slab × (cosec |b| - 1) + disc + centre) × a log-normal field. `clouds` is that
    # field's variance per ln ℓ at the pivot, and `plane_contrast` scales its rms in the plane, where clouds overlap.
    "dust": {
        "ref_ghz": 353,
        "pole": LogUniform(5, 20),
        "slab": LogUniform(27, 75),
        "slab_height_deg": Uniform(1.1, 2.1),
        "disc": LogUniform(5e3, 3e4),
        "disc_height_deg": LogUniform(0.25, 0.8),
        "centre": LogUniform(3e4, 3e5),
        "clouds": LogUniform(0.02, 0.055),
        "cloud_slope": -2.45,
        "plane_contrast": Uniform(0.55, 1),
        "beta": Uniform(1.38, 1.76),
        "beta_scatter": LogUniform(0.015, 0.15),
        "beta_plane": Uniform(-0.05, 0.15),  # added in the plane
        "beta_per_density": Uniform(-0.03, 0.05),  # per e-fold of the log-normal field
        "kelvin": Uniform(17, 22),
        "kelvin_scatter": LogUniform(0.025, 0.12),  # fractional, as are the next three
        "kelvin_pole": Uniform(0, 0.25),
        "kelvin_per_density": Uniform(-0.1, 0.01),
        "kelvin_per_ionization": Uniform(0, 0.05),  # per e-fold of free-free's field
        # Polarization fractions: a field along the plane, and a turbulent one that averages down in the plane.
        "ordered": Uniform(0.01, 0.04),
        "turbulent": LogUniform(0.08, 0.19),
        "plane_turbulence": Uniform(0.05, 0.22),
        "max_polarization": 0.3,
        "polarization_slope": Uniform(-2.6, -2.25),
        "bb_over_ee": Uniform(0.2, 0.5),
        "te_correlation": Uniform(0.2, 0.6),
    },
    "second_dust": {
        "present": Chance(0.35),
        "share": Uniform(0.1, 0.5),  # of dust's brightness
        "share_scatter": Uniform(0.2, 0.7),
        "beta": Uniform(1.2, 2.3),
        "kelvin": LogUniform(9, 26),
        "angle_scatter_deg": Uniform(0, 15),
    },
    "synchrotron": {
        "ref_ghz": 30,
        "pole": LogUniform(12, 50),
        "slab": LogUniform(6, 28),
        "slab_height_deg": Uniform(2.5, 5.5),
        "disc": LogUniform(150, 2500),
        "disc_height_deg": LogUniform(0.5, 1.6),
        "centre": LogUniform(1e3, 3e4),
        "clouds": LogUniform(0.002, 0.01),
        "cloud_slope": -2.75,
        "plane_contrast": Uniform(0.7, 1),
        "dust_correlation": Uniform(0, 0.6),
        "index": Uniform(-3.25, -2.75),
        "index_scatter": LogUniform(0.03, 0.2),
        "index_plane": Uniform(-0.05, 0.25),
        "curvature": Uniform(-0.08, 0.04),
        "ordered": Uniform(0.06, 0.2),
        "turbulent": LogUniform(0.18, 0.45),
        "plane_turbulence": Uniform(0.15, 0.45),
        "max_polarization": 0.7,
        "polarization_slope": Uniform(-3.1, -2.5),
        "bb_over_ee": Uniform(0.15, 0.45),
        "te_correlation": Uniform(0, 0.4),
    },
    "free_free": {
        "ref_ghz": 30,
        "pole": LogUniform(0.5, 6),
        "slab": LogUniform(7, 55),
        "slab_height_deg": Uniform(0.8, 1.8),
        "disc": LogUniform(8e3, 6e4),
        "disc_height_deg": LogUniform(0.22, 0.7),
        "centre": LogUniform(4e4, 5e5),
        "clouds": LogUniform(0.04, 0.16),
        "cloud_slope": -2.45,
        "plane_contrast": Uniform(0.4, 0.85),
        "dust_correlation": Uniform(0.1, 0.8),
        "index": Uniform(-2.17, -2.1),
    },
    "spinning_dust": {
        "ref_ghz": 22.8,
        "per_dust": LogUniform(0.4, 1.9),
        "scatter": Uniform(0.1, 0.5),
        "plane_deficit": Uniform(0, 0.6),  # e-folds
        "per_ionization": Uniform(-0.15, 0.2),
        "peak_ghz": LogUniform(17, 31),
        "peak_scatter": Uniform(0.02, 0.2),
        "width": Uniform(0.35, 0.62),  # σ in ln ν
        "polarization": Uniform(0, 0.2),  # as a share of dust's fraction
    },
    "co": {
        "present": Chance(0.8, given="extras"),
        "per_dust": LogUniform(0.003, 0.02),  # K km/s
        "threshold": LogUniform(150, 1000),  # the dust brightness at which half of the gas is molecular
        "scatter": Uniform(0.2, 0.7),
        "line_ratio": Uniform(0.35, 0.8),
        "ratio_scatter": Uniform(0, 0.25),
        "polarization": Uniform(0, 0.3),
    },
    # The n-th brightest compact object has flux brightest_jy × n^(-1 / count_slope). Sizes are log-uniform FWHMs.
    # A share `nearby` has latitudes on the scale `nearby_deg`; the rest follow the inner disc on `height_deg`.
    "hii_regions": {
        "ref_ghz": 30,
        "count": 400,
        "brightest_jy": LogUniform(250, 2000),
        "count_slope": Uniform(1.0, 1.5),
        "min_arcmin": 3,
        "max_arcmin": 90,
        "height_deg": 0.6,
        "nearby": 0.15,
        "nearby_deg": 12,
        "dust_per_flux": LogUniform(2, 16),  # dust's flux at its own reference frequency
        "dust_scatter": 0.7,
        "beta": Uniform(1.5, 1.9),
        "beta_scatter": 0.12,
        "kelvin": Uniform(20, 32),
        "kelvin_scatter": 0.15,
        "polarization": 0.01,
    },
    "cold_cores": {
        "ref_ghz": 353,
        "count": 800,
        "brightest_jy": LogUniform(500, 6000),
        "count_slope": Uniform(1.0, 1.5),
        "min_arcmin": 4,
        "max_arcmin": 40,
        "height_deg": 1.0,
        "nearby": 0.35,
        "nearby_deg": 10,
        "beta": Uniform(1.55, 2.05),
        "beta_scatter": 0.15,
        "kelvin": Uniform(12, 17),
        "kelvin_scatter": 0.13,
        "polarization": 0.02,
    },
    "clouds": {
        "ref_ghz": 353,
        "count": 40,
        "brightest_jy": LogUniform(2e3, 2e4),
        "count_slope": 1.1,
        "min_arcmin": 50,
        "max_arcmin": 240,
        "height_deg": 3,
        "nearby": 0.85,
        "nearby_deg": 20,
        "beta": Uniform(1.4, 1.8),
        "beta_scatter": 0.1,
        "kelvin": Uniform(15, 21),
        "kelvin_scatter": 0.12,
        "polarization": 0.04,
    },
    "supernova_remnants": {
        "ref_ghz": 30,
        "count": 60,
        "brightest_jy": LogUniform(80, 600),
        "count_slope": 0.9,
        "min_arcmin": 3,
        "max_arcmin": 120,
        "height_deg": 1.0,
        "nearby": 0.3,
        "nearby_deg": 8,
        "index": -2.55,
        "index_scatter": 0.2,
        "polarization": 0.05,
    },
    # Many simulations have none of CO and the groups below, so some skies lack them all.
    "extras": {"present": Chance(0.88)},
    # Beyond `break_rank` the counts have `faint_slope`. About 300 real radio sources exceed 1 Jy at 30 GHz.
    "radio_sources": {
        "present": Chance(0.97, given="extras"),
        "ref_ghz": 30,
        "count": 15000,
        "brightest_jy": LogUniform(18, 75),
        "count_slope": Uniform(1.35, 1.65),
        "break_rank": 1000,
        "faint_slope": Uniform(1.0, 1.4),
        "index": Uniform(-2.4, -1.95),  # of blazars, whose flux is nearly flat
        "steep_index": Uniform(-2.95, -2.65),
        "steep_share": Uniform(0.05, 0.4),
        "index_scatter": Uniform(0.15, 0.35),
        "curvature": Uniform(-0.12, 0),
        "curvature_scatter": Uniform(0.01, 0.05),
        "turnover": 0.2,  # a rising flux curves down by this much more per unit of its index
        "polarization": LogUniform(0.02, 0.05),
    },
    # Nearby galaxies. Planck counts about 200 above 1 Jy at 353 GHz.
    "dusty_sources": {
        "present": Chance(0.94, given="extras"),
        "ref_ghz": 353,
        "count": 5000,
        "brightest_jy": LogUniform(10, 70),
        "count_slope": Uniform(1.35, 1.65),
        "break_rank": 2000,
        "faint_slope": Uniform(1.5, 2),
        "beta": Uniform(1.3, 1.9),
        "beta_scatter": 0.2,
        "kelvin": Uniform(17, 28),
        "kelvin_scatter": 0.2,
        "polarization": 0.01,
    },
    # The infrared background. At 353 GHz Planck measures about 2,300 Jy²/sr of clustering at ℓ = 500, 260 of shot
    # noise, and a correlation of 0.9 with 857 GHz (Planck 2013 XXX).
    "cib": {
        "present": Chance(0.94, given="extras"),
        "ref_ghz": 353,
        "clustered_jy2_sr": LogUniform(800, 6000),
        "pivot_ell": 500,
        "slope": Uniform(-1.45, -0.9),  # of C_ℓ,
        "flat_ell": LogUniform(10, 80),  # which levels off below here
        "shot_jy2_sr": LogUniform(100, 700),
        "shells": 3,
        "beta": Uniform(1.25, 1.9),
        "beta_scatter": Uniform(0, 0.25),  # between shells
        "kelvin": LogUniform(9, 15),  # the dust's over 1 + z, in the middle shell
        "kelvin_spread": Uniform(0.05, 0.5),  # e-folds from there to the nearest and the farthest
    },
    # Compton y. Coma has about 0.15 arcmin², and the whole sky ℓ (ℓ + 1) C_ℓ / 2π of about 4e-13 at ℓ = 500
    # (Planck 2015 XXII).
    "tsz": {
        "present": Chance(0.94, given="extras"),
        "diffuse": LogUniform(3e-14, 5e-13),  # variance per ln ℓ at the pivot
        "pivot_ell": 500,
        "slope": Uniform(-1.5, -0.9),  # of C_ℓ,
        "peak_ell": 3000,  # which falls faster beyond here
        "cib_correlation": Uniform(0, 0.6),
        "count": 3000,
        "brightest_arcmin2": LogUniform(0.06, 0.3),
        "count_slope": Uniform(1.4, 1.75),
        "core_arcmin": LogUniform(10, 26),  # the FWHM at 0.1 arcmin²; it goes as the root of that integral
        "size_scatter": 0.35,
        "core_share": Uniform(0.2, 0.45),
        "halo_per_core": 3,
    },
}


def draw(key: int | None) -> dict[str, SimpleNamespace]:
    """A value for each prior, or its middle if `key` is None. Editing one prior leaves the others' draws alone."""

    def value(name: str, prior: float | Uniform | Chance) -> float:
        if not isinstance(prior, Uniform | Chance):
            return prior
        if key is None:
            return isinstance(prior, Uniform) and prior.quantile(0.5)
        needed = prior.given if isinstance(prior, Chance) else None
        if needed and not value(f"{needed}.present", PRIORS[needed]["present"]):
            return False
        return prior.quantile(generator(key, name).random())

    return {
        group: SimpleNamespace(**{name: value(f"{group}.{name}", prior) for name, prior in priors.items()})
        for group, priors in PRIORS.items()
    }


def describe() -> dict[str, str]:
    """The priors as plain data."""
    return {f"{group}.{name}": repr(prior) for group, priors in PRIORS.items() for name, prior in priors.items()}
