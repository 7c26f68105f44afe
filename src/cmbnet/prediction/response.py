"""What a result's weights do: to each band, to the component itself, to the noise and to other spectra."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmbnet.cleaners.components import POLARIZED, SOURCES, expected_noise
from cmbnet.cleaners.spectra import band_responses
from cmbnet.observations.copies import sample_pixels
from cmbnet.observations.frames import rotation
from cmbnet.observations.maps import white_noise
from cmbnet.prediction.components import COMPONENTS
from cmbnet.prediction.result import Prediction
from cmbnet.spectra.dl import FAINTEST_BEAM
from cmbnet.sphere.beams import pixel_window
from cmbnet.sphere.ordering import pixel_vectors

_SCALES = 28
_LATITUDE_EDGES_DEG = (0, 5, 20, 50, 90)


@dataclass(frozen=True, eq=False)
class Response:
    """Means over the kept sky. The first axis of each array is T alone, or E and B."""

    ell: np.ndarray
    latitudes_deg: tuple[tuple[int, int], ...]
    """The ranges of Galactic |b| in which some sky is kept."""
    weights: np.ndarray
    """(stokes, latitude, band, ℓ): of each band once it is calibrated and at the result's beam."""
    beam: np.ndarray
    """(stokes, ℓ): the result's whole response to the component, with its beam and any pixel window."""
    noise_dl: np.ndarray
    """(stokes, ℓ): of the bands' stated noise, corrected for the beam as spectra are."""
    responses: dict[str, np.ndarray]
    """(stokes, ℓ) for one unit of each nominal spectrum."""

    def plain(self, bands: tuple[str, ...]) -> dict[str, Any]:
        """For metrics.json."""
        names = ("T",) if len(self.beam) == 1 else ("E", "B")

        def by_field(values: np.ndarray) -> dict[str, Any]:
            return dict(zip(names, values.tolist(), strict=True))

        return {
            "ell": self.ell.tolist(),
            "latitudes_deg": self.latitudes_deg,
            "weights": {band: by_field(self.weights[:, :, index]) for index, band in enumerate(bands)},
            "transfer": by_field(self.beam),
            "noise_dl": by_field(self.noise_dl),
            "responses": {name: by_field(values) for name, values in self.responses.items()},
        }


def response(prediction: Prediction) -> Response | None:
    """For a result in T or in Q and U, from its weights at a few thousand places. None if it has no such weights."""
    if prediction.weights is None or prediction.split:
        return None
    treatment = (part := prediction.weights.parts[0]).treatment
    if not hasattr(treatment.combine, "weights_at"):
        return None
    instrument, nside, spin = prediction.instrument, prediction.nside, 0 if prediction.fields == "T" else 2
    target = instrument.target_beam(lmax := 3 * nside - 1, spin=spin)
    top = min(5 * nside // 2, int(np.flatnonzero(target >= FAINTEST_BEAM)[-1]))
    ell = np.unique(np.geomspace(2, max(top, 2), _SCALES).round().astype(int))
    directions = pixel_vectors(nside, sample_pixels(prediction.kept))
    gains = np.ones((1, lmax + 1)) if treatment.correction is None else treatment.correction
    on_maps = treatment.combine.weights_at(ell, directions) / (1 if treatment.harmonic else gains[:, ell, None])
    weights = on_maps * (instrument.beams(lmax, spin=spin) * gains)[:, ell, None] / target[ell, None]

    latitude = np.degrees(np.arcsin(np.abs(directions @ rotation(prediction.frame, "G")[2]).clip(0, 1)))
    zones = np.digitize(latitude, _LATITUDE_EDGES_DEG[1:-1])
    own = str(COMPONENTS[prediction.component].spectrum)
    names = list(dict.fromkeys([own, *prediction.deproject, *(POLARIZED if spin else (*SOURCES, "cib"))]))
    responses = np.einsum("nb,sbl->nsl", band_responses(instrument, names), weights.mean(axis=-1))
    window = (target * pixel_window(nside, lmax, spin=spin) ** prediction.pixel_window)[ell]
    white = white_noise(part.instrument, lmax, spin, part.band_nsides)
    noise = np.einsum("sbl,bl->sl", np.mean(on_maps**2, axis=-1), expected_noise(instrument, white)[:, ell])
    return Response(
        ell,
        tuple((_LATITUDE_EDGES_DEG[zone], _LATITUDE_EDGES_DEG[zone + 1]) for zone in np.unique(zones)),
        np.stack([weights[..., zones == zone].mean(axis=-1) for zone in np.unique(zones)], axis=1),
        responses[0] * window,
        noise * ell * (ell + 1) / (2 * np.pi) / window**2,
        dict(zip(names, responses, strict=True)),
    )
