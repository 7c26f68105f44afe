"""Cleaning observed maps, with any cleaner."""

from collections.abc import Sequence
from pathlib import Path

from cmbnet.cleaners.protocol import Cleaner
from cmbnet.cleaners.running import run_cleaner
from cmbnet.ilc.nulling import nulled_halves
from cmbnet.inference import Model, load_model
from cmbnet.observations import Observations
from cmbnet.observations.entry import Mask
from cmbnet.observations.sources import Maps, Units
from cmbnet.prediction.inputs import Inputs, InstrumentSource
from cmbnet.prediction.result import Prediction


def predict(
    maps: Maps | None = None,
    instrument: InstrumentSource | None = None,
    *,
    model: Model | str | Path | None = None,
    method: str | Cleaner | None = None,
    bands: Sequence[str | int] | None = None,
    nside: int | None = None,
    fields: str | None = None,
    mask: Mask = None,
    halves: Sequence[Maps] = (),
    unit: Units = None,
    input_frame: str | None = None,
    frame: str = "galactic",
    pixel_window: bool = True,
    calibrate: bool = True,
) -> Prediction:
    """The CMB in an `instrument`'s band maps, by the needlet ILC, another `method` or a trained `model`.

    `maps` are FITS files, a glob, or RING arrays: (band, pixel) for T, or (band, stokes, pixel). `halves` is two more
    like it. `instrument` is a built-in name, a YAML file, a dict or an `Instrument`. Arrays are in µK_CMB and Galactic
    coordinates unless `unit` and `input_frame` say otherwise. Pixels outside `mask`, and those with no data in some
    band, are left out. `pixel_window` says whether the maps carry one, as observed maps do: the result then does too.
    The bands are first calibrated against each other, and a cleaned T map has zero mean.
    """
    inputs = Inputs(
        maps, instrument, model=load_model(model) if isinstance(model, str | Path) else model, method=method,
        bands=bands, nside=nside, fields=fields, mask=mask, halves=halves, unit=unit, input_frame=input_frame,
        frame=frame,
    )  # fmt: skip
    whole, splits = inputs.read(pixel_window=pixel_window, calibrate=calibrate)
    return prediction_of(inputs.cleaner, whole, splits, calibrate=calibrate)


clean = predict
"""Its name at the top of the package, for notebooks."""


def prediction_of(
    cleaner: Cleaner, whole: Observations, halves: Sequence[Observations] = (), *, calibrate: bool = True
) -> Prediction:
    """`predict` for maps that have been read."""
    outcome = run_cleaner(cleaner, whole, calibrate=calibrate)
    nulled = []
    if halves and whole.fields == "QU" and len(whole.maps) > 1:
        first, second = halves
        common = first.kept & second.kept
        nulled = nulled_halves(first.maps, second.maps, whole.instrument, common, calibration=outcome.calibration)
    return Prediction(
        outcome.cleaned,
        whole.fields,
        cleaner.name,
        whole.instrument,
        whole.pixel_window,
        halves=tuple(map(outcome.apply, halves)),
        model=getattr(cleaner, "provenance", None),
        nulled_halves=tuple(nulled),
        calibration=outcome.calibration,
        dipole_removed=outcome.dipole_removed,
        frame=whole.frame,
    )
