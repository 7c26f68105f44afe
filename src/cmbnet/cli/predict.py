"""`cmbnet predict`: clean observed maps."""

import json
from pathlib import Path
from typing import Any

from cmbnet.errors import CmbnetError
from cmbnet.prediction.options import Options


def run(config: dict[str, Any], out: Path) -> None:
    options = Options.parse(config)
    _protect(out, options.paths())

    from cmbnet.io.atomic import write_json
    from cmbnet.prediction.job import Job
    from cmbnet.report.text import columns

    job = Job(options, out)
    prediction, spectra, comparison, metrics = job.run()
    write_json(out / "metrics.json", metrics)
    prediction.write(out / "cmb.fits", cards=job.cards())

    from cmbnet.report.prediction import difference_table, key_figures, write_report

    report = write_report(out, prediction, metrics, spectra=spectra, comparison=comparison)
    print(", ".join(f"{name} {value}" for name, value in key_figures(metrics).items()))
    if comparison:
        print(columns(*difference_table(metrics)))
    print(f"map: {out / 'cmb.fits'}\nmetrics: {out / 'metrics.json'}\nreport: {report}")


def _protect(out: Path, inputs: list[str]) -> None:
    """Only an earlier prediction may be replaced, and not if it is an input."""
    if out.exists() and not out.is_dir():
        raise CmbnetError(f"out={out} is a file: give a folder")
    for path in inputs:
        for candidate in (path, path.rpartition(":")[0]):
            if candidate and Path(candidate).expanduser().resolve() == (out / "cmb.fits").resolve():
                raise CmbnetError(f"{path} is an input, and the result would replace it: choose another out=")
    existing = [name for name in ("cmb.fits", "metrics.json", "report.html") if (out / name).exists()]
    if existing and not _holds_prediction(out):
        raise CmbnetError(f"{out / existing[0]} is not from cmbnet predict, and would be replaced: choose another out=")


def _holds_prediction(out: Path) -> bool:
    try:
        return bool(json.loads((out / "metrics.json").read_bytes())["command"] == "predict")
    except OSError, ValueError, KeyError, TypeError:
        return False
