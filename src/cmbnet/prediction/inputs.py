"""All that one cleaning needs, opened before any of it is read, so that no mistake costs long work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.calibration import measure
from cmbnet.cleaners.protocol import Cleaner
from cmbnet.cleaners.spectra import null_responses
from cmbnet.errors import CmbnetError
from cmbnet.ilc.combination import require_room
from cmbnet.inference import Model
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.files import load_instrument
from cmbnet.observations import Observations, OpenedMaps
from cmbnet.observations.copies import refuse_shared_data
from cmbnet.observations.dipole import without_dipole
from cmbnet.observations.entry import Mask
from cmbnet.observations.maps import band_limit
from cmbnet.observations.sources import Maps, Units, listed
from cmbnet.prediction.choosing import choose_cleaner, is_bound
from cmbnet.prediction.components import COMPONENTS, check_component, default_fwhm_arcmin
from cmbnet.prediction.weights import FieldWeights

type InstrumentSource = Instrument | Mapping[str, Any] | str | Path

_MOST_SHARPENING = 30.0


class Inputs:
    """The `opened` maps and halves by their role, and the `cleaner` or the `weights` for them.

    The arguments are `predict`'s, for T or for polarization.
    """

    def __init__(
        self,
        maps: Maps | None,
        instrument: InstrumentSource | None = None,
        *,
        model: Model | None = None,
        method: str | Cleaner | None = None,
        component: str = "cmb",
        deproject: str | Sequence[str] = (),
        weights: FieldWeights | None = None,
        bands: Sequence[str | int] | None = None,
        nside: int | None = None,
        fields: str | None = None,
        fwhm_arcmin: float | None = None,
        mask: Mask = None,
        halves: Sequence[Maps] = (),
        unit: Units = None,
        input_frame: str | None = None,
        frame: str = "galactic",
    ) -> None:
        sets = named_sets(maps, halves)
        names = None if bands is None else tuple(map(str, bands))
        self.weights, self.cleaner = weights, choose_cleaner(model, method, component, deproject)
        self.component = weights.treatment.component if weights else component
        self.masks: list[np.ndarray] = []
        options: dict[str, Any] = {"unit": unit, "input_frame": input_frame, "frame": frame}
        if weights:
            fixed = {"bands": weights.instrument.names, "nside": max(weights.band_nsides)}
            _check_repeats("the weights were fitted", fixed, {"bands": names, "nside": nside})
            _check_instrument(
                "the weights were fitted", weights.instrument, instrument, 3 * max(weights.band_nsides) - 1
            )
            options |= {"frame": "galactic" if weights.frame == "G" else "native", "whole_sky": False}
            self._open(sets, weights.instrument, band_nsides=weights.band_nsides, fields=weights.fields, **options)
            self._require_as_fitted(weights.instrument, weights.frame, "the weights were fitted")
            self.masks.append(weights.kept)
        elif model and is_bound(model, instrument):
            survey = model.survey
            fixed = {"bands": survey.observed.names, "nside": survey.nside, "fields": survey.fields}
            fixed["fwhm_arcmin"] = survey.observed.target_fwhm_arcmin
            given = {"bands": names, "nside": nside, "fields": fields, "fwhm_arcmin": fwhm_arcmin}
            _check_repeats("the model was trained", fixed, given)
            _check_instrument("the model was trained", survey.observed, instrument, survey.lmax)
            self._open(sets, survey.observed, nside=survey.nside, fields=survey.fields, **options)
            self._require_as_fitted(survey.observed, "G", "the model was trained")
            self.masks.append(survey.kept())
        elif instrument is not None:
            used = _select(load_instrument(instrument), names, len(next(iter(sets.values()))))
            self._open_at_finest(sets, used, nside=nside, fields=fields, **options)
            self._aim(fwhm_arcmin)
        else:
            raise CmbnetError("give instrument=, or else a model that was trained for one, or weights=")
        self.masks += [] if mask is None else [self.mask(mask)]
        harmonic = weights.treatment.harmonic if weights else getattr(self.cleaner, "harmonic", False)
        lmax = band_limit(self.instrument.target_beam(3 * self.nside - 1)) if harmonic else None
        require_room(len(self.instrument.bands), len(self.stokes), self.nside, lmax=lmax, inputs=len(self.opened))

    @property
    def instrument(self) -> Instrument:
        """With the bands that are used, and the beams that their maps will have."""
        return self.first.instrument

    def read(self, *, pixel_window: bool = True, calibrate: bool = True) -> tuple[Observations, list[Observations]]:
        """The maps, which are the halves' mean if only those were given, and the halves."""
        read = {role: each.read(pixel_window=pixel_window) for role, each in self.opened.items()}
        if len({each.pixel_window for each in read.values()}) > 1:
            raise CmbnetError("the maps and the halves differ in their pixel windows: make PIXWIN agree")
        if len(read) > 1:
            refuse_shared_data(read)
        whole, halves = read.pop("maps", None), list(read.values())
        if whole is None:
            whole = replace(halves[0], maps=(halves[0].maps + halves[1].maps) / 2).within(halves[1].kept)
        for mask in self.masks:
            whole = whole.within(mask)
        halves = [half.within(whole.kept) for half in halves]
        for role, half in zip(read, halves, strict=True) if calibrate and not self.weights else ():
            try:
                measure(without_dipole(half.band_limited()))  # only for what it refuses: they get the maps' calibration
            except CmbnetError as error:
                raise CmbnetError(f"{role}: {error}") from None
        return whole, halves

    def _open(self, sets: Mapping[str, Maps], instrument: Instrument, **options: Any) -> None:
        self.opened = {role: OpenedMaps(each, instrument, option=role, **options) for role, each in sets.items()}
        self.first = first = next(iter(self.opened.values()))
        self.nside, self.stokes, self.frame, self.mask = first.nside, first.stokes, first.frame, first.mask
        if any((o.stated, o.stokes, o.frame) != (first.stated, self.stokes, self.frame) for o in self.opened.values()):
            raise CmbnetError("the maps and the halves differ in their fields, their frames or their stated beams")

    def _open_at_finest(self, sets: Mapping[str, Maps], instrument: Instrument, **options: Any) -> None:
        self._open(sets, instrument, coarser=True, **options)
        if len(own := {each.band_nsides for each in self.opened.values()}) > 1:
            self._open(sets, instrument, **options | {"band_nsides": tuple(map(min, *own, strict=True))})

    def _aim(self, fwhm_arcmin: float | None) -> None:
        """Set the result's beam, and refuse what the bands can't give."""
        stated, component = self.first.stated, self.component
        check_component(component, stated, self.stokes)
        if spectrum := COMPONENTS[component].spectrum:
            null_responses(stated, getattr(self.cleaner, "deproject", ()), kept=spectrum)
        if fwhm_arcmin is not None and not spectrum:
            raise CmbnetError("component=foregrounds keeps each band's own beam: leave fwhm_arcmin= out")
        width = default_fwhm_arcmin(component, stated, self.first.band_nsides) if fwhm_arcmin is None else fwhm_arcmin
        if width == stated.target_fwhm_arcmin:
            return
        for each in self.opened.values():
            each.stated = stated.replace(target_fwhm_arcmin=width)
        lmax = band_limit(target := self.instrument.target_beam(3 * self.nside - 1))
        if fwhm_arcmin is not None and (target[: lmax + 1] > _MOST_SHARPENING * stated.beams(lmax).max(axis=0)).any():
            raise CmbnetError(f"no band resolves fwhm_arcmin={fwhm_arcmin:g}: give a wider beam, or a lower nside=")

    def _require_as_fitted(self, instrument: Instrument, frame: str, what: str) -> None:
        if self.first.stated != instrument:
            raise CmbnetError(
                f"the maps' headers state much wider beams than {what} for: give maps at the bands' own beams"
            )
        if self.frame != frame:
            raise CmbnetError(
                f"{what} in frame {frame}, and these maps would be in {self.frame}: check frame= and input_frame="
            )


def named_sets(maps: Maps | None, halves: Sequence[Maps]) -> dict[str, list[Any]]:
    """The maps and the halves that were given, by their role, each with one item for each band."""
    if isinstance(halves, str | Path) or len(halves) not in (0, 2):
        raise CmbnetError("halves must be two sets of maps, each like the maps")
    sets = {} if maps is None else {"maps": listed(maps)}
    sets |= {f"half {number}": listed(half, f"half {number}") for number, half in enumerate(halves, 1)}
    if not sets:
        raise CmbnetError("give maps, one for each band, or two halves")
    return sets


def _select(instrument: Instrument, names: tuple[str, ...] | None, count: int) -> Instrument:
    """The bands that are named; or else the default ones, or all if there is a map for each."""
    if names is None and count == len(instrument.bands):
        names = instrument.names
    selected = instrument.select(names)
    if names and [name.lstrip("0") for name in names] != [name.lstrip("0") for name in selected.names]:
        raise CmbnetError(f"give bands, and their maps, in the order {','.join(selected.names)}")
    return instrument.replace(default_bands=selected.names)  # the others' names show a file that is out of place


def _check_repeats(what: str, fixed: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Options that only a fresh fit needs may repeat what a model or weights are for, but not contradict it."""
    for key, value in fixed.items():
        if given[key] not in (None, value):
            raise CmbnetError(f"{what} for {key}={value}: leave {key}= out")


def _check_instrument(what: str, fixed: Instrument, given: InstrumentSource | None, lmax: int) -> None:
    if given is not None and not _has_bands_of(other := load_instrument(given), fixed, lmax):
        raise CmbnetError(f"{what} for another instrument than {other.name}, or for other beams: leave instrument= out")


def _has_bands_of(instrument: Instrument, trained: Instrument, lmax: int) -> bool:
    """Compared by what matters to cleaning, since a table may have been read or rounded otherwise at training."""
    if instrument.name == trained.name == "planck" and not any(band.bandpass for band in trained.bands):
        instrument = load_instrument("planck_ideal")  # what that name stood for when the model was trained
    if not set(trained.names) <= set(instrument.names):
        return False
    own, other = (
        np.array(
            [
                [band.ghz, band.cmb_per_rj(), band.depth_uk_arcmin, *beam]
                for band, beam in zip(each.bands, each.beams(lmax), strict=True)
            ]
        )
        for each in (trained, instrument.select(trained.names))
    )
    return np.allclose(own, other, rtol=0.005, atol=0.005)
