"""A prediction's key figures, for its page and for the terminal, and its files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cmbnet.io.atomic import write_json
from cmbnet.io.results import writing
from cmbnet.report.text import Cell, columns, show

if TYPE_CHECKING:
    from cmbnet.prediction.job import Findings

_REGIONS = {"all": "common sky", "high_latitude": "|b| > 20°", "mask": "analysis mask"}


def write_prediction(
    findings: Findings, out: Path, *, inputs: Iterable[str] = (), report: bool = True
) -> dict[str, Path]:
    """Write the map, the metrics and perhaps the page, all or none, and return their paths."""
    written = {"map": out / "cmb.fits", "metrics": out / "metrics.json"}
    with writing(out, "predict", inputs) as folder:
        findings.prediction.write(folder / "cmb.fits", cards=findings.cards)
        write_json(folder / "metrics.json", findings.metrics)
        if report:
            from cmbnet.report.prediction import prediction_page  # matplotlib takes a while to import

            written["report"] = out / prediction_page(findings).write(folder).name
    return written


def summary(metrics: Mapping[str, Any]) -> str:
    """A few lines for the terminal."""
    lines = [", ".join(f"{name} {value}" for name, value in key_figures(metrics).items())]
    if (calibration := metrics["calibration"]) and calibration["corrected"]:
        lines += ["The bands disagreed, and have been corrected:", columns(*calibration_table(calibration))]
    if metrics["dipole_removed"]:
        lines.append("The maps held the solar dipole, which has been removed.")
    if metrics["reference"]:
        lines.append(columns(*difference_table(metrics)))
    return "\n".join(lines)


def key_figures(metrics: Mapping[str, Any]) -> dict[str, Cell]:
    """What the page's headline and the terminal show."""
    figures: dict[str, Cell] = {"sky kept": f"{metrics['sky_fraction']:.1%}", "rms": f"{show(metrics['rms_uk'])} µK"}
    if metrics["median_sigma_uk"] is not None:
        figures["median error"] = f"{show(metrics['median_sigma_uk'])} µK"
    if metrics["outside_training"] is not None:
        figures["outside training"] = f"{metrics['outside_training']:.2%}"
    return figures


def calibration_table(calibration: Mapping[str, Any]) -> tuple[list[str], list[list[Cell]]]:
    """The header and rows of each band's measured gain and beam width, and what it was divided by."""
    rows: list[list[Cell]] = [
        [
            name,
            f"{band['gain']:.4f} ± {band['gain_error']:.4f}",
            f"{band['fwhm_ratio']:.3f} ± {band['fwhm_ratio_error']:.3f}",
            f"{band['applied_gain']:.4f}",
        ]
        for name, band in calibration["bands"].items()
    ]
    return ["band", "gain", "FWHM over the stated one", "divided by"], rows


def difference_table(metrics: Mapping[str, Any]) -> tuple[list[str], list[list[Cell]]]:
    """The header and rows of each method's rms difference from the reference."""
    scores = {metrics["method"]: metrics["reference"], **metrics["baselines"]}
    header = ["rms difference, µK", *(_REGIONS[region] for region in metrics["reference"]["rms_uk"])]
    return header, [[method, *score["rms_uk"].values()] for method, score in scores.items()]
