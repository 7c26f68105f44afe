"""`cmbnet predict` between its options and its results: the cleaning, its spectra and a comparison with another map."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.cleaners.ilc import Ilc
from cmbnet.errors import CmbnetError
from cmbnet.observations.frames import unrotated
from cmbnet.observations.sources import listed
from cmbnet.prediction.choosing import loaded
from cmbnet.prediction.cleaning import cleaned, prediction_of
from cmbnet.prediction.comparison import Comparison, compare
from cmbnet.prediction.fields import open_inputs
from cmbnet.prediction.inputs import Inputs
from cmbnet.prediction.joint import spectra
from cmbnet.prediction.options import PredictOptions
from cmbnet.prediction.power import Spectra, narrowed
from cmbnet.prediction.response import Response, response
from cmbnet.prediction.result import Prediction, joined
from cmbnet.prediction.simulations import find_skies
from cmbnet.prediction.weights import find_weights, read_weights
from cmbnet.resources import describe_cpu, require_disk
from cmbnet.sphere.fits import MapFile, SkyMap, open_map, open_table, stated_unit
from cmbnet.sphere.resample import resample_mask

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
"""Of this command's metrics.json."""
_PASSED_ON = {"method", "component", "deproject", "bands", "nside", "fields", "fwhm_arcmin", "mask", "halves", "unit"}


@dataclass(frozen=True, eq=False)
class Findings:
    """`metrics` is plain data, and `cards` name the files behind the map in its header."""

    prediction: Prediction
    spectra: Spectra | None
    comparisons: list[Comparison | None]
    """For each of the prediction's `parts`, as are the `responses`."""
    responses: list[Response | None]
    metrics: dict[str, Any]
    cards: dict[str, str]


class Job:
    """Making one checks every header, mask and size, so that nothing which could be known fails after long work."""

    def __init__(self, options: PredictOptions, out: Path) -> None:
        self._options = options
        self._weights = read_weights(options.weights) if options.weights else None
        self.skies = find_skies(options.maps, self._weights.parts[0].instrument) if self._weights else {}
        """The files of each simulation, if `maps` holds many."""
        if self.skies and (options.halves or options.reference):
            raise CmbnetError("halves= and reference= go with one sky, and maps= holds many: leave them out")
        if not self.skies and (folder := next((path for path in options.maps if Path(path).is_dir()), None)):
            raise CmbnetError(f"{folder} is a folder: give its maps, as in maps='{folder}/*.fits', or add weights=")
        sets = self.skies.values() or (options.maps, *options.halves)
        self._band_files = [str(path) for paths in sets for path in listed(paths)]
        for path in self._band_files if options.ckpt else ():
            open_table(path, frame=options.input_frame)  # a mistyped path shouldn't wait for a model to load
        self._model = loaded(options.ckpt, network=options.network)
        self._inputs = self._open(next(iter(sets)))
        first = self._inputs[0]
        self.component = first.component
        if options.reference and self.component != "cmb":
            raise CmbnetError(f"reference= is a map of the CMB, so it can't go with {self.component}: leave it out")
        self._references = [self._open_reference(each) for each in self._inputs]
        self._analysis_masks = [each.mask(mask) if (mask := options.analysis_mask) else None for each in self._inputs]
        rows = len(first.instrument.bands) if self.component == "foregrounds" else 2
        columns = rows * sum(len(each.stokes) for each in self._inputs)
        require_disk((4 * columns + 1) * 12 * first.nside**2 * (1 + len(self.skies)) + 4e7, out, "the result")
        self._masks = [each.masks for each in self._inputs]
        self._opened = {name: self._open(files, mask=None) for name, files in self.skies.items()}

    def paths(self) -> list[str]:
        """Every file that the job reads."""
        weights = [str(find_weights(self._options.weights))] if self._options.weights else []
        return [*self._band_files, *self._options.other_paths(), *weights]

    def run(self) -> Findings:
        references = [self._read_reference(file) if file else None for file in self._references]
        each = list(zip(self._inputs, references, self._analysis_masks, strict=True))
        parts, baselines = zip(*(self._clean(*arguments) for arguments in each), strict=True)
        prediction = joined(parts)
        logger.info("Measuring the result")
        masks = [mask for mask in self._analysis_masks if mask is not None]
        powers = spectra(prediction, mask=np.logical_and.reduce(masks) if masks else None)
        comparisons = [
            compare(part, reference, mask=mask) if reference else None
            for part, (_, reference, mask) in zip(parts, each, strict=True)
        ]
        responses = [response(part) for part in parts]
        metrics = self.metrics(prediction)
        metrics["inputs"] = self._described_inputs()
        for own, part, rivals, comparison, found in zip(
            (metrics, metrics.get("polarization", {})), parts, baselines, comparisons, responses, strict=False
        ):
            own["baselines"], own["reference"] = rivals, comparison.plain() if comparison else None
            own["response"] = found.plain(part.instrument.names) if found else None
            own["measured_transfer"] = part.transfer and {k: v.tolist() for k, v in part.transfer._asdict().items()}
        metrics["spectra"] = powers.plain() if powers else None
        maps = self._band_files[: len(prediction.instrument.bands)] if self._options.maps else self._band_files
        return Findings(prediction, powers, comparisons, responses, metrics, self.cards(maps))

    def run_skies(self) -> Iterator[tuple[str, Prediction]]:
        """Each of the `skies` by its name, one at a time."""
        for name, opened in self._opened.items():
            parts = []
            for inputs, masks in zip(opened, self._masks, strict=True):
                inputs.masks = masks
                parts.append(cleaned(inputs, inputs.read(pixel_window=self._options.pixel_window)[0]))
            yield name, joined(parts)

    def metrics(self, prediction: Prediction) -> dict[str, Any]:
        about = {"command": "predict", "format_version": FORMAT_VERSION}
        return about | prediction.summary() | {"hardware": describe_cpu(), "options": self._options.plain()}

    def cards(self, maps: Sequence[str]) -> dict[str, str]:
        options = self._options
        named = {"CKPT": options.ckpt, "WEIGHTS": options.weights, "MASK": options.mask}
        named |= {f"INPUT{number}": path for number, path in enumerate(maps, 1)}
        return {key: path for key, path in named.items() if path}

    def _open(self, maps: Sequence[str], **changes: Any) -> list[Inputs]:
        given = self._options.model_dump(include={*_PASSED_ON, "input_frame", "frame"}) | changes
        return open_inputs(maps or None, self._options.instrument, model=self._model, weights=self._weights, **given)

    def _clean(self, inputs: Inputs, reference: SkyMap | None, mask: Any) -> tuple[Prediction, dict[str, Any]]:
        """The prediction and the baselines' scores. The band maps, which are most of the memory, end here."""
        options = self._options
        whole, halves = inputs.read(pixel_window=options.pixel_window, calibrate=options.calibrate)
        common = narrowed(whole.kept, mask)
        if reference:
            narrowed(reference.valid, resample_mask(common, reference.nside))
        how = f"the weights of {options.weights}" if inputs.weights else inputs.cleaner.name
        logger.info("Cleaning %s bands %s with %s", whole.instrument.name, ", ".join(whole.names), how)
        seed = options.seed if options.measure_transfer else None
        prediction = cleaned(inputs, whole, halves, calibrate=options.calibrate, transfer_seed=seed)
        baselines: dict[str, Any] = {}
        if not reference or not prediction.model or inputs.weights:
            return prediction, baselines
        for name in options.baselines:
            logger.info("Cleaning with %s for comparison", name)
            rival = prediction_of(Ilc(name, prediction.deproject), whole, calibrate=options.calibrate)
            baselines[name] = compare(rival, reference, mask=mask, spectra=False).plain()
        return prediction, baselines

    def _open_reference(self, inputs: Inputs) -> MapFile | None:
        if not (path := self._options.reference):
            return None
        options, table = self._options, open_table(path)
        unit = options.reference_unit
        if not unit and isinstance(options.unit, str) and not stated_unit(table, next(iter(table.columns))):
            unit = options.unit
        file = open_map(
            table,
            stokes=inputs.stokes,
            unit=unit,
            frame=None if table.frame_stated else options.input_frame,
            nside=min(inputs.nside, table.nside),
            unit_option="reference_unit",
        )
        if inputs.frame == "G":
            return file
        if file.table.frame != inputs.frame:
            raise CmbnetError(f"{path} is in another frame than the maps, and frame=native rotates none: leave it out")
        return unrotated(file)

    def _read_reference(self, file: MapFile) -> SkyMap:
        reference = file.read(pixel_window=self._options.pixel_window, noise_uk=20)
        if self._options.reference_fwhm_arcmin is None:
            return reference
        return replace(reference, fwhm_arcmin=self._options.reference_fwhm_arcmin)

    def _described_inputs(self) -> list[dict[str, Any]]:
        inputs = self._inputs[0]
        roles: list[tuple[str, Any]] = [
            (f"band {name}" + ("" if role == "maps" else f", {role}"), file)
            for role, opened in inputs.opened.items()
            for name, file in zip(opened.stated.names, opened.sources, strict=True)
        ]
        roles += [("reference", file) for file in self._references[:1] if file]
        return [
            {"role": role, "path": str(f.table.path), "nside": f.table.nside, "unit": f.unit}
            | {"frame": f.table.frame if inputs.frame == "G" else inputs.frame, "stated_fwhm_arcmin": f.fwhm_arcmin}
            for role, f in roles
        ]
