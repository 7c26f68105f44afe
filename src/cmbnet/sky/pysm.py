"""PySM3's presets as components."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pysm3
from astropy import constants, units
from pysm3.models import interpolating

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bandpass import Passband
from cmbnet.resources import require_memory
from cmbnet.rng import generator
from cmbnet.sky import pysm_files
from cmbnet.sky.components import Component, Continuum, Parameter, curved, frequencies
from cmbnet.sky.upsampling import interpolate, with_small_scales
from cmbnet.sphere.transforms import nside_of

_NAMES = {"d": "dust", "s": "synchrotron", "f": "free-free", "a": "spinning dust", "co": "co", "rg": "radio sources"}

# Presets that PySM tabulates have no exponent or temperature to randomize. Their spectra are divided by these typical
# laws, and multiplied by the randomized ones.
_TYPICAL_LAWS = {"d": Continuum(353, -0.4, 20.0), "cib": Continuum(353, -0.25, 11.0), "rg": Continuum(30, -2.7)}
_WORKING_MAPS = 40  # of float32, for each Stokes parameter, while a preset is loaded and transformed


def load_presets(
    presets: tuple[str, ...], nside: int, *, spin: int = 0, bands: Sequence[Passband] = ()
) -> list[Component]:
    """The presets' components in T or in Q and U. Presets that come as a map for each frequency need the `bands`.

    Coarser templates are upsampled and given small scales. Finer ones stay finer than the map.
    """
    components = []
    for preset in sorted(presets):
        for config in pysm_files.configs(preset):
            with pysm_files.reading(preset):
                at = pysm_files.loaded_nside(config, nside, frequencies(bands))
                require_memory(4 * _WORKING_MAPS * (2 if spin else 1) * 12 * at**2, f"loading {preset} at Nside {at}")
                model = pysm_files.load_model(config, nside, at=at)
                components += _Preset(preset, max(at, nside), spin).components(model, bands)
    return [component for component in components if component.amplitude.any()]


@dataclass(frozen=True)
class _Preset:
    """Turns the models of one preset into components at `nside`."""

    preset: str
    nside: int
    spin: int

    @property
    def name(self) -> str:
        return _NAMES.get(pysm_files.family(self.preset), self.preset)

    def components(self, model: Any, bands: Sequence[Passband]) -> list[Component]:
        match model:
            case pysm3.SpDust():
                return [self._spinning_dust(model)]
            case pysm3.PowerLaw() | pysm3.ModifiedBlackBody():
                return [self._with_law(model)] if model.has_polarization or not self.spin else []
            case pysm3.ModifiedBlackBodyLayers():
                return [self._dust_layer(model, layer) for layer in range(model.num_layers)]
            case pysm3.COLines():
                return [self._line(model, float(ghz.value)) for ghz in model.line_frequency.values()]
            case interpolating.InterpolatingComponent():
                return [self._tabulated(model, bands)]
        return [self._computed(lambda ghz: model.get_emission(ghz * units.GHz).value)]

    def _with_law(self, model: Any) -> Component:
        maps = [model.Q_ref.value, model.U_ref.value] if self.spin else [model.I_ref.value]
        ref_ghz = float((model.freq_ref_P if self.spin else model.freq_ref_I).to_value("GHz"))
        if isinstance(model, pysm3.ModifiedBlackBody):
            spectrum = Continuum(ref_ghz, self._parameter(model.mbb_index) - 2, self._parameter(model.mbb_temperature))
        else:
            spectrum = Continuum(ref_ghz, self._parameter(model.pl_index))
        if isinstance(model, pysm3.CurvedPowerLaw):
            bend = curved(ref_ghz, self._parameter(model.spectral_curvature), float(model.freq_curve.value))
            spectrum = replace(spectrum, shape=bend)
        if isinstance(model, pysm3.DecorrelatedModifiedBlackBody):
            rng = generator(0, "decorrelation", self.spin)
            spectrum = replace(spectrum, shape=decorrelation(ref_ghz, float(model.correlation_length), rng))
        return self._component(self._amplitude(np.stack(maps)), spectrum)

    def _dust_layer(self, model: Any, layer: int) -> Component:
        beta, kelvin = (self._parameter(maps[layer]) for maps in (model.mbb_index, model.mbb_temperature))
        spectrum = Continuum(float(model.freq_ref.value), beta - 2, kelvin)
        return self._component(self._amplitude(self._stokes(model.layers[layer].value)), spectrum)

    def _spinning_dust(self, model: Any) -> Component:
        """The emissivity's table, with its peak moved by a factor (Thorne et al. 2017)."""
        stokes = np.ones((1, 1))
        if self.spin:
            angle = np.asarray(getattr(model, "pol_angle", 0.0))
            stokes = getattr(model, "pol_frac", 0.0) * np.vstack([np.cos(angle), np.sin(angle)])
        ref_ghz, table, shift = float(model.freq_ref_I.value), model.emissivity, self._parameter(model.freq_peak)

        def brightness(ghz: float) -> np.ndarray:
            return np.interp(ghz / shift, *table) / ghz**2

        reference = brightness(ref_ghz)
        shape = cache(lambda ghz: (brightness(ghz) / reference).astype(np.float32))
        return self._component(self._amplitude(model.I_ref.value * stokes), Continuum(ref_ghz, shape=shape))

    def _line(self, model: Any, ghz: float) -> Component:
        """PySM gives a line only to a bandpass that spans it, so its strength is taken from a narrow one."""
        width_ghz = 1e-3
        uk_rj = model.get_emission((ghz + np.array([-0.5, 0.5]) * width_ghz) * units.GHz).value
        k_km_s = 1e-6 * uk_rj * width_ghz / ghz * constants.c.to_value("km/s")
        return self._component(self._amplitude(self._stokes(k_km_s)), lambda band: band.line(ghz))

    def _tabulated(self, model: Any, bands: Sequence[Passband]) -> Component:
        """Maps at given frequencies, interpolated linearly as PySM does.

        PySM gives zero for a whole band whose wing passes the table's end. Here the typical law continues the table.
        """
        low, high = model.freqs[[0, -1]]
        for band in bands:
            if not low <= band.band.ghz <= high:
                raise CmbnetError(
                    f"sky.presets: {self.preset} covers {low:g} to {high:g} GHz, and band {band.band.name} is at "
                    f"{band.band.ghz:g}: leave the preset or the band out"
                )
        read = cache(model.read_map_by_frequency)

        def uk_rj(ghz: float) -> Any:
            return sum(weight * read(near) for near, weight in pysm_files.neighbours(model.freqs, ghz).items())

        return self._computed(uk_rj, low, high)

    def _computed(self, uk_rj: Callable[[float], Any], low: float = 0, high: float = math.inf) -> Component:
        """A model that is known only by its I, or I, Q and U, at each frequency from `low` to `high`."""
        law = _TYPICAL_LAWS.get(pysm_files.family(self.preset), Continuum(100))

        @cache
        def shape(ghz: float) -> np.ndarray:
            ghz = float(np.clip(ghz, low, high))
            with pysm_files.reading(self.preset):
                return self._amplitude(self._stokes(uk_rj(ghz)) / law.at(ghz))

        return self._component(np.ones((1, 1), np.float32), replace(law, shape=shape))

    def _component(self, amplitude: np.ndarray, spectrum: Callable[[Passband], Any]) -> Component:
        return Component(self.name, amplitude, spectrum, nside=self.nside)

    def _stokes(self, maps: np.ndarray) -> np.ndarray:
        maps = np.atleast_2d(maps)
        if not self.spin:
            return maps[:1]
        return maps[1:] if len(maps) == 3 else np.zeros((2, maps.shape[1]))

    def _parameter(self, quantity: Any) -> Parameter:
        values = np.asarray(quantity, np.float32).ravel()
        if np.ptp(values) == 0:
            return float(values[0])
        return values if nside_of(values) == self.nside else interpolate(values[None], self.nside)[0]

    def _amplitude(self, values: np.ndarray) -> np.ndarray:
        values = np.asarray(values, np.float32)
        return values if nside_of(values) == self.nside else with_small_scales(values, self.nside, self.name)


def decorrelation(ref_ghz: float, length: float, rng: np.random.Generator) -> Callable[[float], float]:
    """A draw of the factor of Vansyngel et al. 2017, which is 1 at `ref_ghz` and has a Gaussian correlation in ln ν.

    PySM draws it anew for each band. The series, whose terms factorize that correlation, is one draw for all of them.
    """
    terms = np.r_[1, rng.standard_normal(24)] / np.sqrt(np.cumprod(np.r_[1.0, 1:25]))

    def factor(ghz: float) -> float:
        x = math.log(ghz / ref_ghz) / length
        return math.exp(-(x**2) / 2) * float(np.polynomial.polynomial.polyval(x, terms))

    return factor
