"""All that one cleaning needs, opened before any of it is read, so that no mistake costs long work."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.calibration import measure
from cmbnet.cleaners.ilc import Ilc
from cmbnet.cleaners.protocol import Cleaner
from cmbnet.errors import CmbnetError
from cmbnet.ilc.combination import require_room
from cmbnet.inference import Model
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.files import load_instrument
from cmbnet.observations import Observations, OpenedMaps
from cmbnet.observations.copies import refuse_shared_data
from cmbnet.observations.dipole import without_dipole
from cmbnet.observations.entry import Mask
from cmbnet.observations.sources import Maps, Units, listed

logger = logging.getLogger(__name__)

type InstrumentSource = Instrument | Mapping[str, Any] | str | Path

_DEFAULT_NSIDE_LIMIT = 1024  # for files, whose finer maps are often more than a laptop can clean


class Inputs:
    """The `cleaner`, and the `opened` maps and halves by their role. The arguments are `predict`'s."""

    def __init__(
        self,
        maps: Maps | None,
        instrument: InstrumentSource | None = None,
        *,
        model: Model | None = None,
        method: str | Cleaner | None = None,
        bands: Sequence[str | int] | None = None,
        nside: int | None = None,
        fields: str | None = None,
        mask: Mask = None,
        halves: Sequence[Maps] = (),
        unit: Units = None,
        input_frame: str | None = None,
        frame: str = "galactic",
    ) -> None:
        if isinstance(halves, str | Path) or len(halves) not in (0, 2):
            raise CmbnetError("halves must be two sets of maps, each like the maps")
        sets = {} if maps is None else {"maps": listed(maps)}
        sets |= {f"half {number}": listed(half, f"half {number}") for number, half in enumerate(halves, 1)}
        if not sets:
            raise CmbnetError("give maps, one for each band, or two halves")
        names = None if bands is None else tuple(map(str, bands))
        self.cleaner: Cleaner
        if model is not None and method is None:
            _check_against(model, instrument, {"bands": names, "nside": nside, "fields": fields})
            self.cleaner, survey = model, model.survey
            used, nside, fields = survey.observed, survey.nside, survey.fields
        elif model is None and instrument is not None:
            self.cleaner = method if isinstance(method, Cleaner) else Ilc("nilc" if method is None else method)
            used = _select(load_instrument(instrument), names, len(next(iter(sets.values()))))
        else:
            raise CmbnetError("give either a trained model, or instrument= with or without a method=")

        def opened(nside: int | None) -> dict[str, OpenedMaps]:
            options: dict[str, Any] = {"nside": nside, "fields": fields, "unit": unit, "input_frame": input_frame}
            return {role: OpenedMaps(each, used, frame=frame, option=role, **options) for role, each in sets.items()}

        self.opened = opened(nside)
        if nside is None:
            nside = min(each.nside for each in self.opened.values())
            if nside > _DEFAULT_NSIDE_LIMIT and isinstance(next(iter(sets.values()))[0], str | Path):
                logger.info(
                    "Working at Nside %d to save memory: nside=%d keeps the maps' own", _DEFAULT_NSIDE_LIMIT, nside
                )
                nside = _DEFAULT_NSIDE_LIMIT
            self.opened = opened(nside)
        first, *others = self.opened.values()
        self.instrument, self.nside, self.stokes = first.instrument, first.nside, first.stokes
        self.frame, self.mask = first.frame, first.mask
        if any((o.instrument, o.stokes, o.frame) != (self.instrument, self.stokes, self.frame) for o in others):
            raise CmbnetError("the maps and the halves differ in their fields, their frames or their stated beams")
        if model is not None and self.frame != "G":
            raise CmbnetError("the model was trained in Galactic coordinates: leave frame= out, or use an ILC")
        if model is not None and self.instrument != used:
            raise CmbnetError(
                "the maps' headers state much wider beams than the model was trained for: "
                "give maps at the bands' own beams, or train a model for these"
            )
        self.masks = [] if model is None else [model.survey.kept()]
        self.masks += [] if mask is None else [self.mask(mask)]
        require_room(len(self.instrument.bands), len(self.stokes), self.nside, inputs=len(self.opened))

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
        for role, half in zip(read, halves, strict=True) if calibrate else ():
            try:
                measure(without_dipole(replace(half)))  # only for what it refuses: the halves get the maps' calibration
            except CmbnetError as error:
                raise CmbnetError(f"{role}: {error}") from None
        return whole, halves


def _select(instrument: Instrument, names: tuple[str, ...] | None, count: int) -> Instrument:
    """The bands that are named; or else the default ones, or all if there is a map for each."""
    if names is None and count == len(instrument.bands):
        names = instrument.names
    selected = instrument.select(names)
    if names and [name.lstrip("0") for name in names] != [name.lstrip("0") for name in selected.names]:
        raise CmbnetError(f"give bands, and their maps, in the order {','.join(selected.names)}")
    return instrument.replace(default_bands=selected.names)  # the others' names show a file that is out of place


def _check_against(model: Model, instrument: InstrumentSource | None, given: dict[str, Any]) -> None:
    """Options that only an ILC needs may repeat what the model was trained for, but not contradict it."""
    survey = model.survey
    for key, value in {"bands": survey.observed.names, "nside": survey.nside, "fields": survey.fields}.items():
        if given[key] not in (None, value):
            raise CmbnetError(f"the model was trained for {key}={value}: leave {key}= out, or train another model")
    if instrument is not None and not _has_bands_of(other := load_instrument(instrument), survey.observed, survey.lmax):
        raise CmbnetError(
            f"the model was trained for another instrument than {other.name}: "
            "leave instrument= out, or train a model for it"
        )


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
