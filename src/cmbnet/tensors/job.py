"""`cmbnet.bmodes`: from files or arrays to B modes and r."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cmbnet.cleaners.protocol import Cleaner
from cmbnet.errors import CmbnetError
from cmbnet.inference import Model, load_model
from cmbnet.observations.sources import Maps, Units
from cmbnet.prediction.inputs import Inputs, InstrumentSource, named_sets
from cmbnet.sphere.masks import BUILT_IN
from cmbnet.tensors.analysis import analyse
from cmbnet.tensors.depth import Source
from cmbnet.tensors.given import Given
from cmbnet.tensors.result import BModes
from cmbnet.tensors.settings import Analysis

_DEFAULT = Analysis()


def bmodes(
    maps: Maps | None = None,
    instrument: InstrumentSource | None = None,
    *,
    halves: Sequence[Maps] = (),
    mask: Source = BUILT_IN,
    hits: Source | None = None,
    model: Model | str | Path | None = None,
    method: str | Cleaner | None = None,
    bands: Sequence[str | int] | None = None,
    nside: int | None = None,
    unit: Units = None,
    input_frame: str | None = None,
    frame: str | None = None,
    pixel_window: bool = True,
    calibrate: bool = True,
    lmin: int = _DEFAULT.lmin,
    lensing_sigma: float = _DEFAULT.lensing_sigma,
    recombine: bool | None = None,
    mask_shares: Sequence[float] = _DEFAULT.mask_shares,
) -> BModes:
    """E and B maps, EE and BB, and the tensor-to-scalar ratio r, from Q and U in an `instrument`'s bands.

    The maps and the cleaner are given as to `cmbnet.clean`. The two `halves`, whose noise is independent, are needed.
    `mask` may be apodized. `hits` weight the sky by its depth, which is otherwise measured from the halves. The maps
    stay in their own `frame`, unless it is "galactic" or a trained `model` needs that.

    The large-scale B modes are recombined from the bands for r, unless a `method` or `model` is named: r is then that
    cleaner's own. `recombine` decides otherwise. docs/bmodes.md has the rest.
    """
    recombine = (model is None and method is None) if recombine is None else recombine
    options = {"lmin": lmin, "lensing_sigma": lensing_sigma, "recombine": recombine, "mask_shares": mask_shares}
    settings = Analysis.parse(options)
    if not len(halves):
        raise CmbnetError(
            "r needs halves=, two sets of maps with independent noise, as in halves=['a_*.fits','b_*.fits']"
        )
    model = load_model(model) if isinstance(model, str | Path) else model
    inputs = Inputs(
        maps, instrument, model=model, method=method, bands=bands, nside=nside, fields="QU", halves=halves, unit=unit,
        input_frame=input_frame, frame=frame or ("galactic" if isinstance(model, Model) else "native"),
    )  # fmt: skip
    given = Given.read(inputs, mask, hits, pixel_window=pixel_window, calibrate=calibrate)
    result = analyse(inputs.cleaner, given, settings, calibrate=calibrate)
    named = [item for each in named_sets(maps, halves).values() for item in each] + [instrument, mask, hits]
    return replace(result, inputs=tuple(str(item) for item in named if isinstance(item, str | Path)))
