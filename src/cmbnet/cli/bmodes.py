"""`cmbnet bmodes`: E and B maps, their bandpowers, and the tensor-to-scalar ratio."""

from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

from cmbnet.errors import CmbnetError
from cmbnet.io.results import check_out
from cmbnet.prediction.options import PredictOptions
from cmbnet.tensors.settings import Analysis

_AS_PREDICT = {"halves", "instrument", "method", "bands", "nside", "unit", "input_frame", "pixel_window", "calibrate"}


class Options(Analysis):
    """The keys of conf/bmodes.yaml that `predict` doesn't have, or reads otherwise."""

    recombine: bool | None  # type: ignore[assignment]
    mask: str
    hits: str | None
    frame: Literal["galactic", "native"] | None

    @field_validator("mask_shares", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, float | int) else value or ()


def run(config: dict[str, Any], out: Path) -> None:
    options = Options.parse({key: config[key] for key in Options.model_fields})
    if not config["halves"]:
        raise CmbnetError("bmodes needs two halves with independent noise, as in 'halves=[half1_*.fits,half2_*.fits]'")
    if not config["instrument"] and not config["ckpt"]:
        raise CmbnetError("bmodes needs instrument=: a built-in name, such as litebird or so_sat, or a YAML file")
    shared = PredictOptions.parse({key: value for key, value in config.items() if key not in Options.model_fields})
    check_out(out, "bmodes", [*shared.maps, *shared.other_paths(), *filter(None, (options.mask, options.hits))])

    from cmbnet.inference import load_model
    from cmbnet.tensors.job import bmodes

    model = load_model(shared.ckpt, network=shared.network) if shared.ckpt else None
    result = bmodes(shared.maps or None, model=model, **shared.model_dump(include=_AS_PREDICT), **dict(options))
    result.write(out, report=shared.report)
    print(result)
    print(f"Wrote cmb.fits, eb.fits, the bandpowers, metrics.json{' and report.html' * shared.report} in {out}")
