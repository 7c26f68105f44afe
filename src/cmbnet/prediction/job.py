"""What `cmbnet predict` does between its options and its files."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.inference import Model, load_model
from cmbnet.instrument.files import load_instrument
from cmbnet.observations.reading import open_observations
from cmbnet.prediction import Comparison, Prediction, Spectra, compare, predict, spectra
from cmbnet.prediction.cleaning import require_ilc_memory
from cmbnet.prediction.options import Options
from cmbnet.prediction.power import narrowed
from cmbnet.resources import describe_cpu, require_disk
from cmbnet.sphere.fits import MapFile, SkyMap, open_map, stated_unit
from cmbnet.sphere.fits_table import open_table
from cmbnet.sphere.masks import read_mask, usable_pixels
from cmbnet.sphere.resample import resample_mask

logger = logging.getLogger(__name__)

_DEFAULT_NSIDE_LIMIT = 1024


class Job:
    """Making one checks every header, mask and size, so that nothing which could be known fails after long work."""

    def __init__(self, options: Options, out: Path) -> None:
        self._options = options
        lists = {"maps": options.maps} if options.maps else {}
        lists |= {f"half {number}": half for number, half in enumerate(options.halves, 1)}
        # Loading a model takes seconds, which a mistyped path shouldn't cost.
        coarsest = min((open_table(path).nside for paths in lists.values() for path in paths), default=0)
        self._model = load_model(Path(options.ckpt)) if options.ckpt else None
        if self._model:
            _check_against(self._model, options)
            survey = self._model.survey
            self._instrument, self._stokes, nside = survey.observed, survey.stokes, survey.nside
        else:
            self._instrument = load_instrument(str(options.instrument)).select(options.bands)
            self._stokes, nside = options.fields or "T", options.nside or min(coarsest, _DEFAULT_NSIDE_LIMIT)
            if not options.nside and nside < coarsest:
                logger.warning("Working at Nside %d to save memory: nside=%d keeps the maps' own", nside, coarsest)
            if options.bands and options.bands != self._instrument.names:
                raise CmbnetError(f"give bands, and their maps, in the order {','.join(self._instrument.names)}")
        self._files = {
            role: open_observations(
                paths, self._instrument, nside=nside, stokes=self._stokes, unit=options.unit, option=role
            )
            for role, paths in lists.items()
        }
        if options.halves and (shared := set(options.halves[0]) & set(options.halves[1])):
            raise CmbnetError(f"{min(shared)} is in both halves: their noise must be independent")
        self._reference = self._open_reference(options.reference, nside) if options.reference else None
        self._mask, self._analysis_mask = (
            read_mask(source, nside, stokes=self._stokes) if source else None
            for source in (options.mask, options.analysis_mask)
        )
        if options.method:
            require_ilc_memory(len(self._instrument.bands), len(self._stokes), nside)
        require_disk((8 * len(self._stokes) + 1) * 12 * nside**2 + 2e7, out, "the result")

    def run(self) -> tuple[Prediction, Spectra | None, Comparison | None, dict[str, Any]]:
        """The cleaned map, its spectra, its comparison with the reference, and the metrics."""
        options = self._options
        reference = self._read_reference(self._reference) if self._reference else None
        prediction, baselines = self._clean(reference)
        logger.info("Measuring the result")
        powers = spectra(prediction, mask=self._analysis_mask)
        comparison, scores = None, None
        if reference:
            comparison = compare(prediction, reference, mask=self._analysis_mask)
            scores = {"beam_assumed": reference.fwhm_arcmin is None, **comparison.plain()}
        metrics = {
            "command": "predict",
            **prediction.summary(),
            "hardware": describe_cpu(),
            "inputs": self._inputs(),
            "options": options.plain(),
            "baselines": baselines,
            "reference": scores,
            "spectra": powers.plain() if powers else None,
        }
        return prediction, powers, comparison, metrics

    def cards(self) -> dict[str, str]:
        """The header cards that name the files behind the map."""
        options = self._options
        maps = options.maps or [path for half in options.halves for path in half]
        named = {"CKPT": options.ckpt, "MASK": options.mask} | {f"INPUT{n}": path for n, path in enumerate(maps, 1)}
        return {key: path for key, path in named.items() if path}

    def _clean(self, reference: SkyMap | None) -> tuple[Prediction, dict[str, Any]]:
        """The prediction and the baselines' scores. The band maps, which are most of the memory, end here."""
        options, instrument = self._options, self._instrument
        read = {role: files.read(pixel_window=options.pixel_window) for role, files in self._files.items()}
        pixel_window = next(iter(read.values())).pixel_window
        halves = [observed.maps for role, observed in read.items() if role != "maps"]
        maps = read["maps"].maps if options.maps else np.add(*halves) / 2
        self._check_overlap(usable_pixels(maps), reference)
        name = self._model.name if self._model else options.method
        logger.info("Cleaning %s bands %s with %s", instrument.name, ", ".join(instrument.names), name)
        how: dict[str, Any] = {"model": self._model} if self._model else {"method": name, "instrument": instrument}
        prediction = predict(maps, **how, mask=self._mask, halves=halves, pixel_window=pixel_window)
        baselines: dict[str, Any] = {}
        if not (self._model and reference):
            return prediction, baselines
        for method in options.baselines:
            logger.info("Cleaning with %s for comparison", method)
            rival = predict(maps, method=method, instrument=instrument, mask=prediction.kept, pixel_window=pixel_window)
            baselines[method] = self._score(rival, prediction.fields, reference)
        return prediction, baselines

    def _check_overlap(self, common: np.ndarray, reference: SkyMap | None) -> None:
        for mask in (self._mask, self._analysis_mask, self._model.survey.kept() if self._model else None):
            common = narrowed(common, mask)
        if reference:
            narrowed(reference.valid, resample_mask(common, reference.nside))

    def _score(self, rival: Prediction, fields: str, reference: SkyMap) -> dict[str, Any]:
        cmb = rival.cmb[[rival.fields.index(field) for field in fields]]
        rival = replace(rival, fields=fields, cleaned=replace(rival.cleaned, cmb=cmb))
        return compare(rival, reference, mask=self._analysis_mask, spectra=False).plain()

    def _open_reference(self, path: str, nside: int) -> MapFile:
        options, table = self._options, open_table(path)
        unit = options.reference_unit
        if not unit and isinstance(options.unit, str) and not stated_unit(table, next(iter(table.columns))):
            unit = options.unit
        nside = min(nside, table.nside)
        return open_map(table, stokes=self._stokes, unit=unit, nside=nside, unit_option="reference_unit")

    def _read_reference(self, file: MapFile) -> SkyMap:
        reference = file.read(pixel_window=self._options.pixel_window, noise_uk=20)
        if self._options.reference_fwhm_arcmin is not None:
            return replace(reference, fwhm_arcmin=self._options.reference_fwhm_arcmin)
        if reference.fwhm_arcmin is None:
            logger.warning(
                "%s states no beam, so it is taken to have the cleaned map's %g′: if not, give reference_fwhm_arcmin=",
                file.table.path,
                self._instrument.target_fwhm_arcmin,
            )
        return reference

    def _inputs(self) -> list[dict[str, Any]]:
        roles = [
            (f"band {name}" + ("" if role == "maps" else f", {role}"), file)
            for role, files in self._files.items()
            for name, file in zip(self._instrument.names, files.files, strict=True)
        ]
        roles += [("reference", self._reference)] if self._reference else []
        return [
            {"role": role, "path": str(f.table.path), "nside": f.table.nside, "unit": f.unit, "frame": f.table.frame}
            for role, f in roles
        ]


def _check_against(model: Model, options: Options) -> None:
    """Options that only an ILC needs may repeat what the model was trained for, but not contradict it."""
    survey = model.survey
    trained = {"bands": survey.observed.names, "nside": survey.nside, "fields": survey.fields}
    for key, value in trained.items():
        if getattr(options, key) not in (None, value):
            raise CmbnetError(f"{options.ckpt} was trained for {key}={value}: leave {key}= out, or train another model")
    if options.instrument and not set(survey.observed.bands) <= set(load_instrument(options.instrument).bands):
        raise CmbnetError(
            f"{options.ckpt} was trained for another instrument than {options.instrument}: "
            "leave instrument= out, or train a model for it"
        )
