"""Cleaning maps with a trained network."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cmbnet.cleaners.frontend import Frontend
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.cleaners.running import run_cleaner
from cmbnet.errors import CmbnetError
from cmbnet.nets.settings import HybridSettings
from cmbnet.observations import Observations, observe
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.layout import faces, padded_face
from cmbnet.sphere.levels import remove_zero_levels
from cmbnet.training.settings import Run

if TYPE_CHECKING:
    from cmbnet.nets.network import Network

_HALO = 32  # pixels of the neighbouring faces that the hybrid sees around each face


@dataclass(frozen=True)
class Model:
    """A trained network, with the survey that it was trained for."""

    name: str
    survey: Survey
    provenance: dict[str, Any]
    network: Network

    def clean(self, maps: np.ndarray, *, mask: np.ndarray | None = None) -> Cleaned:
        """Clean (band, stokes, pixel) maps, or (band, pixel) ones of T, that have the bands' own beams.

        Pixels where `mask` is false, and those that are NaN or UNSEEN in any band, are left out. The bands' zero
        levels don't matter, and the cleaned T map has zero mean.
        """
        survey = self.survey
        observations = observe(maps, survey.observed, mask=mask, nside=survey.nside, fields=survey.fields)
        return run_cleaner(self, observations.within(self._kept)).cleaned

    def fit(self, observations: Observations) -> Fitted:
        """The `Cleaner` protocol. The observations are of this model's bands and Nside, and within its region."""
        clean = self._by_face if self.network.settings.kind == "hybrid" else self._whole
        return Fitted(clean(observations))

    @cached_property
    def _kept(self) -> np.ndarray:
        return self.survey.kept()

    @cached_property
    def _frontend(self) -> Frontend:
        assert isinstance(self.network.settings, HybridSettings)
        return Frontend(self.survey.observed, self.survey.nside, self.network.settings.ilc, spin=self.survey.spin)

    def _whole(self, observations: Observations) -> Cleaned:
        from cmbnet.sphere.inpaint import inpaint

        maps, kept, layout = observations.maps, observations.kept, self.survey.layout()
        if (kept != self._kept).any():  # this network has seen no hole but its own mask's
            maps = inpaint(maps, kept)
        cmb, _, _ = self._estimate(layout.flatten(remove_zero_levels(maps, self._kept)), layout.flatten(self._kept))
        return Cleaned(layout.unflatten(cmb) * kept, kept)

    def _by_face(self, observations: Observations) -> Cleaned:
        nside, kept = self.survey.nside, observations.kept
        channels = self._frontend(observations)
        fields = len(self.survey.fields)
        cmb, sigma = np.zeros((2, fields, kept.size), np.float32)
        outside = np.zeros((1, kept.size), bool)
        halo = min(_HALO, nside)
        for face, own in enumerate(faces(nside)):
            if kept[own].any():
                pixels = padded_face(nside, face, halo)
                images = self._estimate(np.take(channels, pixels, axis=-1), kept[pixels])
                for sky, image in zip((cmb, sigma, outside), images, strict=True):
                    if image is not None:
                        sky[:, own] = image[:, halo:-halo, halo:-halo]
        for sky in (cmb, sigma, outside):
            sky *= kept
        return Cleaned(cmb, kept, sigma, outside[0])

    def _estimate(self, images: np.ndarray, kept: np.ndarray) -> list[Any]:
        import torch

        device = next(self.network.parameters()).device
        with torch.inference_mode():
            estimate = self.network(*(torch.from_numpy(x).to(device) for x in (images[None], kept[None, None])))
        return [None if image is None else image[0].cpu().numpy() for image in estimate]


def find_checkpoint(path: Path | str) -> Path:
    """A checkpoint file itself, or the best checkpoint of a run folder."""
    path = Path(path).expanduser()
    for candidate in (path, path / "checkpoints" / "best.ckpt", path / "best.ckpt"):
        if candidate.is_file():
            return candidate
    raise CmbnetError(f"{path} is neither a checkpoint nor a run folder with checkpoints/best.ckpt")


def load_model(path: Path | str, *, device: str | None = None) -> Model:
    """The model in a checkpoint or run folder, on a GPU if there is one and `device` doesn't say otherwise."""
    path = find_checkpoint(path)

    import torch

    from cmbnet.cleaners.checkpoint import read_checkpoint
    from cmbnet.nets.network import Network

    checkpoint = read_checkpoint(path)
    record = checkpoint["cmbnet"]
    run = Run.recorded(record["run"], where=str(path))
    # In bfloat16, a last-bit change to the maps, as from another unit or zero level, would move pixels by up to 1 µK.
    settings = run.model.network.replace(mixed_precision=False)
    network = Network(settings, bands=len(run.survey.observed.bands), fields=run.survey.fields)
    try:
        network.load_state_dict({key.removeprefix("network."): x for key, x in checkpoint["state_dict"].items()})
    except RuntimeError:
        raise CmbnetError(f"{path} holds weights that don't fit the network that it describes: use another") from None
    network.eval().to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    provenance = {key: record[key] for key in ("version", "step", "trained_on")}
    return Model(run.model.name, run.survey, {**run.labels, **provenance, "sha256": sha256}, network)
