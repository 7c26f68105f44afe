"""`cmbnet predict` between its options and its results: the cleaning, its spectra and a comparison with another map."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.cleaners.ilc import Ilc
from cmbnet.errors import CmbnetError
from cmbnet.inference import load_model
from cmbnet.observations.frames import unrotated
from cmbnet.observations.sources import listed
from cmbnet.prediction.cleaning import prediction_of
from cmbnet.prediction.comparison import Comparison, compare
from cmbnet.prediction.inputs import Inputs
from cmbnet.prediction.options import PredictOptions
from cmbnet.prediction.power import Spectra, narrowed, spectra
from cmbnet.prediction.result import Prediction
from cmbnet.resources import describe_cpu, require_disk
from cmbnet.sphere.fits import MapFile, SkyMap, open_map, open_table, stated_unit
from cmbnet.sphere.resample import resample_mask

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
"""Of this command's metrics.json."""


@dataclass(frozen=True, eq=False)
class Findings:
    """`metrics` is plain data, and `cards` name the files behind the map in its header."""

    prediction: Prediction
    spectra: Spectra | None
    comparison: Comparison | None
    metrics: dict[str, Any]
    cards: dict[str, str]


class Job:
    """Making one checks every header, mask and size, so that nothing which could be known fails after long work."""

    def __init__(self, options: PredictOptions, out: Path) -> None:
        self._options = options
        self._band_files = [str(path) for paths in (options.maps, *options.halves) for path in listed(paths)]
        for path in self._band_files:
            open_table(path, frame=options.input_frame)  # a mistyped path shouldn't wait for a model to load
        model = load_model(options.ckpt, network=options.network) if options.ckpt else None
        keys = {"method", "bands", "nside", "fields", "mask", "halves", "unit", "input_frame", "frame"}
        self._inputs = inputs = Inputs(
            options.maps or None, options.instrument, model=model, **options.model_dump(include=keys)
        )
        self._reference = self._open_reference(options.reference) if options.reference else None
        mask = options.analysis_mask
        self._analysis_mask = inputs.mask(mask) if mask else None
        require_disk((8 * len(inputs.stokes) + 1) * 12 * inputs.nside**2 + 2e7, out, "the result")

    def paths(self) -> list[str]:
        """Every file that the job reads."""
        return [*self._band_files, *self._options.other_paths()]

    def run(self) -> Findings:
        options = self._options
        reference = self._read_reference(self._reference) if self._reference else None
        prediction, baselines = self._clean(reference)
        logger.info("Measuring the result")
        powers = spectra(prediction, mask=self._analysis_mask)
        comparison = compare(prediction, reference, mask=self._analysis_mask) if reference else None
        metrics = {
            "command": "predict",
            "format_version": FORMAT_VERSION,
            **prediction.summary(),
            "hardware": describe_cpu(),
            "inputs": self._described_inputs(),
            "options": options.plain(),
            "baselines": baselines,
            "reference": comparison.plain() if comparison else None,
            "spectra": powers.plain() if powers else None,
        }
        maps = self._band_files[: len(prediction.instrument.bands)] if options.maps else self._band_files
        named = {"CKPT": options.ckpt, "MASK": options.mask} | {f"INPUT{n}": path for n, path in enumerate(maps, 1)}
        return Findings(prediction, powers, comparison, metrics, {key: path for key, path in named.items() if path})

    def _clean(self, reference: SkyMap | None) -> tuple[Prediction, dict[str, Any]]:
        """The prediction and the baselines' scores. The band maps, which are most of the memory, end here."""
        options, inputs = self._options, self._inputs
        whole, halves = inputs.read(pixel_window=options.pixel_window, calibrate=options.calibrate)
        self._check_overlap(whole.kept, reference)
        bands = f"{inputs.instrument.name} bands {', '.join(whole.names)}"
        logger.info("Cleaning %s with %s", bands, inputs.cleaner.name)
        prediction = prediction_of(inputs.cleaner, whole, halves, calibrate=options.calibrate)
        baselines: dict[str, Any] = {}
        if options.ckpt and reference:
            for name in options.baselines:
                logger.info("Cleaning with %s for comparison", name)
                rival = prediction_of(Ilc(name), whole, calibrate=options.calibrate)
                baselines[name] = compare(rival, reference, mask=self._analysis_mask, spectra=False).plain()
        return prediction, baselines

    def _check_overlap(self, kept: np.ndarray, reference: SkyMap | None) -> None:
        common = narrowed(kept, self._analysis_mask)
        if reference:
            narrowed(reference.valid, resample_mask(common, reference.nside))

    def _open_reference(self, path: str) -> MapFile:
        options, table = self._options, open_table(path)
        unit = options.reference_unit
        if not unit and isinstance(options.unit, str) and not stated_unit(table, next(iter(table.columns))):
            unit = options.unit
        file = open_map(
            table,
            stokes=self._inputs.stokes,
            unit=unit,
            frame=None if table.frame_stated else options.input_frame,
            nside=min(self._inputs.nside, table.nside),
            unit_option="reference_unit",
        )
        if self._inputs.frame == "G":
            return file
        if file.table.frame != self._inputs.frame:
            raise CmbnetError(f"{path} is in another frame than the maps, and frame=native rotates none: leave it out")
        return unrotated(file)

    def _read_reference(self, file: MapFile) -> SkyMap:
        reference = file.read(pixel_window=self._options.pixel_window, noise_uk=20)
        if self._options.reference_fwhm_arcmin is None:
            return reference
        return replace(reference, fwhm_arcmin=self._options.reference_fwhm_arcmin)

    def _described_inputs(self) -> list[dict[str, Any]]:
        roles: list[tuple[str, Any]] = [
            (f"band {name}" + ("" if role == "maps" else f", {role}"), file)
            for role, opened in self._inputs.opened.items()
            for name, file in zip(opened.instrument.names, opened.sources, strict=True)
        ]
        roles += [("reference", self._reference)] if self._reference else []
        return [
            {"role": role, "path": str(f.table.path), "nside": f.table.nside, "unit": f.unit}
            | {
                "frame": f.table.frame if self._inputs.frame == "G" else self._inputs.frame,
                "stated_fwhm_arcmin": f.fwhm_arcmin,
            }
            for role, f in roles
        ]
