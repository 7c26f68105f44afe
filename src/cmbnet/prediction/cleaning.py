"""Cleaning observed maps, with any cleaner."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cmbnet.calibration import Calibration
from cmbnet.cleaners.protocol import Cleaner
from cmbnet.cleaners.running import run_cleaner
from cmbnet.errors import CmbnetError
from cmbnet.ilc.nulling import Nulled, nulled_halves
from cmbnet.observations import Observations
from cmbnet.observations.entry import Mask
from cmbnet.observations.sources import Maps, Units
from cmbnet.prediction.choosing import ModelSource, loaded
from cmbnet.prediction.fields import WeightsSource, open_inputs
from cmbnet.prediction.inputs import Inputs, InstrumentSource
from cmbnet.prediction.result import Prediction, joined
from cmbnet.prediction.weights import FieldWeights, Weights


def predict(
    maps: Maps | None = None,
    instrument: InstrumentSource | None = None,
    *,
    model: ModelSource | None = None,
    method: str | Cleaner | None = None,
    component: str = "cmb",
    deproject: str | Sequence[str] = (),
    weights: WeightsSource | None = None,
    bands: Sequence[str | int] | None = None,
    nside: int | None = None,
    fields: str | None = None,
    fwhm_arcmin: float | None = None,
    mask: Mask = None,
    halves: Sequence[Maps] = (),
    unit: Units = None,
    input_frame: str | None = None,
    frame: str = "galactic",
    pixel_window: bool = True,
    calibrate: bool = True,
    measure_transfer: bool = False,
    seed: int = 0,
) -> Prediction:
    """The CMB or another `component` in an `instrument`'s band maps. docs/predict.md lists the options.

    `maps` are FITS files, a glob, or RING arrays: (band, pixel) for T, or (band, stokes, pixel). `halves` is two more
    like it. `instrument` is a built-in name, a YAML file, a dict or an `Instrument`. Arrays are in µK_CMB and Galactic
    coordinates unless `unit` and `input_frame` say otherwise. Pixels outside `mask`, and those with no data in some
    band, are left out. `pixel_window` says whether the maps carry one, as observed maps do: the result then does too.
    The bands are first calibrated against each other, and a cleaned T map has zero mean.

    `weights`, an earlier result or the folder that it was written to, combines the maps as those were, with no fit.
    """
    opened = open_inputs(
        maps, instrument, model=loaded(model), method=method, component=component, deproject=deproject, weights=weights,
        bands=bands, nside=nside, fields=fields, fwhm_arcmin=fwhm_arcmin, mask=mask, halves=halves, unit=unit,
        input_frame=input_frame, frame=frame,
    )  # fmt: skip
    clean_part = partial(cleaned, calibrate=calibrate, transfer_seed=seed if measure_transfer else None)
    return joined([clean_part(each, *each.read(pixel_window=pixel_window, calibrate=calibrate)) for each in opened])


clean = predict
"""Its name at the top of the package, for notebooks."""


def cleaned(
    inputs: Inputs,
    whole: Observations,
    halves: Sequence[Observations] = (),
    *,
    calibrate: bool = True,
    transfer_seed: int | None = None,
) -> Prediction:
    """`predict` for inputs that have been read. With a `transfer_seed`, the transfer function is measured."""
    if saved := inputs.weights:
        if transfer_seed is not None:
            raise CmbnetError("measure_transfer fits again, and weights= fits nothing: leave out the one or the other")
        treatment = saved.treatment
        return Prediction(
            treatment(whole), whole.fields, treatment.name, whole.instrument, whole.pixel_window,
            halves=tuple(map(treatment, halves)), model=saved.model,
            calibration=Calibration(None, treatment.correction, treatment.uncertainty), frame=whole.frame,
            component=treatment.component, deproject=saved.deproject, weights=Weights((saved,)),
        )  # fmt: skip
    prediction = prediction_of(inputs.cleaner, whole, halves, calibrate=calibrate)
    if prediction.weights:
        opened = inputs.first
        part = replace(prediction.weights.parts[0], instrument=opened.stated, band_nsides=opened.band_nsides)
        prediction = replace(prediction, weights=Weights((part,)))
    if transfer_seed is None:
        return prediction
    from cmbnet.prediction.transfer import measured_transfer

    transfer = measured_transfer(inputs.cleaner, whole, prediction, calibrate=calibrate, seed=transfer_seed)
    return replace(prediction, transfer=transfer)


def prediction_of(
    cleaner: Cleaner, whole: Observations, halves: Sequence[Observations] = (), *, calibrate: bool = True
) -> Prediction:
    """`predict` for any observations."""
    outcome = run_cleaner(cleaner, whole, calibrate=calibrate)
    treatment, deproject = outcome.apply, getattr(cleaner, "deproject", ())
    nulled, model = Nulled([], None), getattr(cleaner, "provenance", None)
    if halves and whole.fields == "QU" and len(whole.maps) > 1 and treatment.component == "cmb" and not deproject:
        first, second = halves
        common = first.kept & second.kept
        nulled = nulled_halves(first.maps, second.maps, whole.instrument, common, calibration=outcome.calibration)
    nsides = (whole.nside,) * len(whole.maps)
    part = FieldWeights(whole.fields, whole.instrument, nsides, whole.frame, whole.kept, treatment, deproject, model)
    return Prediction(
        outcome.cleaned,
        whole.fields,
        cleaner.name,
        whole.instrument,
        whole.pixel_window,
        halves=tuple(map(treatment, halves)),
        model=model,
        nulled_halves=tuple(nulled.halves),
        sky_weights=nulled.weights,
        calibration=outcome.calibration,
        dipole_removed=outcome.dipole_removed,
        frame=whole.frame,
        component=treatment.component,
        deproject=deproject,
        weights=Weights((part,)) if outcome.has_weights else None,
    )
