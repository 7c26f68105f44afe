"""The cleaners of the Galaxy's components, and of all foregrounds together."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from ducc0.healpix import Healpix_Base

from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.cleaners.spectra import band_responses, null_responses
from cmbnet.ilc.brightness import BrightnessZones
from cmbnet.ilc.combination import Combination
from cmbnet.ilc.denoising import Denoiser
from cmbnet.ilc.spectral import spectral_weights
from cmbnet.instrument.bands import Instrument
from cmbnet.observations import Observations
from cmbnet.sphere.levels import remove_zero_levels

SOURCES: dict[str, tuple[float, dict[str, float]]] = {
    "cmb": (0.003, {}),
    "dust": (0.01, {"dust_beta": 0.15, "dust_temperature": 0.15}),
    "synchrotron": (0.02, {"synchrotron_beta": 0.15}),
    "free_free": (0.02, {}),
    "spinning_dust": (0.2, {}),
    "co": (0.1, {}),
    "tsz": (0.01, {}),
}
"""What the bands are modelled by: each source's fractional error in any one band, and the rms of its moments."""
POLARIZED = ("cmb", "dust", "synchrotron")
_ZONES_NSIDE = 64  # fine enough to look the zones up in


@dataclass(frozen=True)
class SpectralFit:
    """The amplitude of `dust`, `synchrotron` or `co`, with unit response to its nominal spectrum."""

    component: str
    deproject: tuple[str, ...] = ()
    name: ClassVar[str] = "spectral fit"
    harmonic: ClassVar[bool] = True

    def fit(self, observations: Observations) -> Fitted:
        instrument = observations.instrument
        others = [name for name in (SOURCES if observations.fields == "T" else POLARIZED) if name != self.component]
        spectra = band_responses(instrument, names := [self.component, *others])
        shapes = []
        for name, spectrum in zip(names, spectra, strict=True):
            error, moments = SOURCES[name]
            rows = np.vstack(
                [spectrum, band_responses(instrument, [*moments]) * np.array([*moments.values()])[:, None]]
            )
            shapes.append(rows.T @ rows + np.diag(np.square(error * spectrum)))
        nulls = null_responses(instrument, self.deproject, kept=self.component)
        zones, noise_cl = BrightnessZones.of(observations), _noise_of(observations)
        no_channels = np.zeros((observations.maps.shape[1], observations.lmax + 1, 0))
        # The brightest sky under a window rules the powers there, so each zone's window takes in the fainter ones.
        combinations = (
            Combination(
                spectral_weights(observations, window, noise_cl, spectra, np.array(shapes), nulls)[None], no_channels
            )
            for window in (*zones.windows(observations.nside), None)
        )
        amplitude = Amplitude(zones, tuple(combinations))
        return Fitted(amplitude(observations), amplitude)


@dataclass(frozen=True, eq=False)
class Amplitude:
    """A component's map. In T it is zero on the quiet sky, and in Q and U it has the level that the bands show."""

    zones: BrightnessZones
    combinations: tuple[Combination, ...]
    """One for each zone: weights that suit the plane let in far more CMB and noise than the faint sky can bear."""

    def __call__(self, other: Observations) -> Cleaned:
        total = np.zeros(other.maps.shape[1:], np.float32)
        for share, combination in zip(self.zones.shares(other.nside), self.combinations, strict=True):
            maps = combination(other)
            if other.fields == "T":
                total += share * remove_zero_levels(maps, other.kept)
            else:
                total += share * (maps + (combination.matrix[0, :, 2] @ other.levels)[:, None])
        return Cleaned(remove_zero_levels(total, other.kept) if other.fields == "T" else total, other.kept)

    def weights_at(self, ell: np.ndarray, directions: np.ndarray) -> np.ndarray:
        shares = self.zones.shares(_ZONES_NSIDE)[:, Healpix_Base(_ZONES_NSIDE, "RING").vec2pix(directions)]
        return np.einsum("zp,zsblp->sblp", shares, [each.weights_at(ell, directions) for each in self.combinations])


@dataclass(frozen=True)
class Foregrounds:
    """All that is neither CMB nor noise. The result has a row for each field of each band."""

    name: ClassVar[str] = "gnilc"
    component: ClassVar[str] = "foregrounds"
    harmonic: ClassVar[bool] = True

    def fit(self, observations: Observations) -> Fitted:
        denoiser, maps = Denoiser.fit(observations, _noise_of(observations))
        return Fitted(Cleaned(maps.reshape(-1, maps.shape[-1]), observations.kept), Denoised(denoiser))


@dataclass(frozen=True, eq=False)
class Denoised:
    """A `Denoiser` as a `Fitted.apply`."""

    denoiser: Denoiser

    def __call__(self, other: Observations) -> Cleaned:
        return Cleaned(self.denoiser(other).reshape(-1, other.kept.size), other.kept)


def _noise_of(observations: Observations) -> np.ndarray:
    return expected_noise(observations.instrument, observations.noise_cl)


def expected_noise(instrument: Instrument, white: np.ndarray) -> np.ndarray:
    """(band, ℓ): the `white` noise with the stated 1/f part, and no less than single precision leaves."""
    ell = np.maximum(np.arange(white.shape[1]), 2)
    drifts = np.array([(band.ell_knee / ell) ** band.alpha for band in instrument.bands])
    return np.maximum(white, 1e-8 * white.max(axis=1, keepdims=True)) * (1 + drifts)
