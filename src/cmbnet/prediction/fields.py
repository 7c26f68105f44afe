"""T and polarization are cleaned apart, each from the bands that measure it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmbnet.errors import CmbnetError
from cmbnet.observations.sources import Maps, Units
from cmbnet.prediction.choosing import is_bound
from cmbnet.prediction.inputs import Inputs, InstrumentSource, named_sets
from cmbnet.prediction.result import Prediction
from cmbnet.prediction.weights import FieldWeights, Weights, read_weights

type WeightsSource = Weights | Prediction | str | Path

_SET_BY_WEIGHTS = {"model": None, "method": None, "component": "cmb", "deproject": (), "fwhm_arcmin": None}


def open_inputs(
    maps: Maps | None,
    instrument: InstrumentSource | None = None,
    *,
    fields: str | None = None,
    weights: WeightsSource | None = None,
    halves: Sequence[Maps] = (),
    unit: Units = None,
    **options: Any,
) -> list[Inputs]:
    """The `Inputs` of the fields, or for TQU those of T and those of Q and U. The arguments are `predict`'s."""
    if fields not in (None, "T", "Q", "U", "QU", "TQU"):
        raise CmbnetError(f"fields={fields}: choose from T, QU and TQU")
    saved = _saved_parts(weights, fields, options) if weights is not None else []
    both = len(saved) == 2 or (fields == "TQU" and not is_bound(options.get("model"), instrument))
    first = Inputs(
        maps, instrument, fields="T" if both else fields, weights=saved[0] if saved else None, halves=halves, unit=unit,
        **options,
    )  # fmt: skip
    if not both:
        return [first]
    bands = first.instrument.bands
    if not (polarized := [index for index, band in enumerate(bands) if band.pol_depth_uk_arcmin]):
        raise CmbnetError(f"no band of {first.instrument.name} has a pol_depth_uk_arcmin: use fields=T")
    sets = {role: [items[index] for index in polarized] for role, items in named_sets(maps, halves).items()}
    options |= {"bands": [bands[index].name for index in polarized], "nside": first.nside}
    if not saved and options.get("fwhm_arcmin") is None and first.component != "foregrounds":
        options["fwhm_arcmin"] = first.instrument.target_fwhm_arcmin
    unit = unit if unit is None or isinstance(unit, str) else [unit[index] for index in polarized]
    second = Inputs(
        sets.pop("maps", None), instrument, fields="QU", weights=saved[1] if saved else None,
        halves=list(sets.values()), unit=unit, **options,
    )  # fmt: skip
    return [first, second]


def as_weights(source: WeightsSource) -> Weights:
    if isinstance(source, str | Path):
        return read_weights(source)
    if not isinstance(weights := source.weights if isinstance(source, Prediction) else source, Weights):
        raise CmbnetError(
            f"weights={source!r:.80} has none: give the result of an ILC, the shipped network or a hybrid"
        )
    return weights


def _saved_parts(source: WeightsSource, fields: str | None, options: dict[str, Any]) -> list[FieldWeights]:
    weights = as_weights(source)
    own = {"component": weights.parts[0].treatment.component}
    for key, default in _SET_BY_WEIGHTS.items():
        if (given := options.get(key)) and given not in (default, own.get(key)):
            raise CmbnetError(f"weights= repeats an earlier fit, which settled {key}: leave {key}= out")
        options.pop(key, None)
    if fields in (None, weights.fields):
        return list(weights.parts)
    if not (parts := [part for part in weights.parts if part.fields == fields]):
        raise CmbnetError(f"the weights were fitted for fields={weights.fields}: leave fields= out")
    return parts
