"""Reconstruct the low-ℓ a_ℓm of a temperature map from the sky outside a cut."""

from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from cmbnet.cutsky.settings import Task
from cmbnet.errors import CmbnetError
from cmbnet.io.results import check_out


class Options(Task):
    """The keys of conf/reconstruct.yaml."""

    map: str | None
    mask: str
    theory: str
    residual: str
    residual_skies: PositiveInt
    network: str | None = None
    data_dir: str
    report: bool = True


def run(config: dict[str, Any], out: Path) -> None:
    options = Options.parse(config)
    if not options.map:
        raise CmbnetError("give the map to reconstruct, as in: cmbnet reconstruct map=cmb.fits mask=mask.fits")
    check_out(out, "reconstruct", [options.map, options.mask, options.theory, options.residual])

    from cmbnet.cutsky import reconstruct
    from cmbnet.cutsky.residuals import Residuals, is_model
    from cmbnet.report.cutsky_text import summary

    residual: str | Residuals = options.residual
    if is_model(options.residual):
        from cmbnet.evaluation.residuals import model_residuals

        residual = model_residuals(
            options.residual, skies=options.residual_skies, data_dir=options.data_dir, network=options.network
        )
    elif options.network:
        raise CmbnetError("network= names the class of a model: give that model's run folder as residual=")
    task = {key: getattr(options, key) for key in Task.model_fields}
    result = reconstruct(options.map, options.mask, theory=options.theory, residual=residual, **task)
    result.write(out, report=options.report)
    print(summary(result))
    print(f"Wrote alm.fits, modes.npz, metrics.json{' and report.html' * options.report} in {out}")
