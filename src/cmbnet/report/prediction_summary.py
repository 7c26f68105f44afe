"""A prediction's key figures, for its page and for the terminal, and its files."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cmbnet.cleaners.stored import NotStorableError
from cmbnet.io.atomic import write_json
from cmbnet.io.results import writing
from cmbnet.prediction.components import COMPONENTS
from cmbnet.prediction.simulations import Scatter
from cmbnet.prediction.weights import FILE
from cmbnet.report.text import Cell, columns, show

if TYPE_CHECKING:
    from cmbnet.prediction.job import Findings, Job

_REGIONS = {"all": "common sky", "high_latitude": "|b| > 20°", "mask": "analysis mask"}


def write_prediction(
    findings: Findings, out: Path, *, inputs: Iterable[str] = (), report: bool = True
) -> dict[str, Path]:
    """Write the map, its weights, the metrics and perhaps the page, all or none, and return their paths."""
    prediction = findings.prediction
    written = {"map": out / f"{prediction.component}.fits", "metrics": out / "metrics.json"}
    with writing(out, "predict", inputs) as folder:
        prediction.write(folder / written["map"].name, cards=findings.cards)
        if prediction.weights and "WEIGHTS" not in findings.cards:
            with suppress(NotStorableError):
                prediction.weights.write(folder / FILE)
                written["weights"] = out / FILE
        write_json(folder / "metrics.json", findings.metrics)
        if report:
            from cmbnet.report.prediction import prediction_page  # matplotlib takes a while to import

            written["report"] = out / prediction_page(findings).write(folder).name
    return written


def write_skies(job: Job, out: Path, *, report: bool = True) -> tuple[dict[str, Any], dict[str, Path]]:
    """Write each simulation's map as it is made, then their mean and scatter. Returns the metrics and the paths."""
    from tqdm import tqdm

    name, scatter, skies = f"{job.component}.fits", Scatter(), {}
    written = {"maps": out / "skies" / "*" / name, "mean and scatter": out / name, "metrics": out / "metrics.json"}
    with writing(out, "predict", job.paths()) as folder:
        for sky, prediction in tqdm(job.run_skies(), desc="combining", total=len(job.skies), unit="sky"):
            (folder / "skies" / sky).mkdir(parents=True)
            prediction.write(folder / "skies" / sky / name, cards=job.cards(job.skies[sky]))
            scatter.add(prediction)
            skies[sky] = {"inputs": job.skies[sky], "rms_uk": prediction.summary()["rms_uk"]}
        mean = scatter.result()
        mean.write(folder / name, cards=job.cards([]) | {"NSKIES": len(skies)})
        write_json(folder / "metrics.json", metrics := job.metrics(mean) | {"skies": skies})
        if report:
            from cmbnet.report.prediction import skies_page

            written["report"] = out / skies_page(mean, metrics).write(folder).name
    return metrics, written


def summary(metrics: Mapping[str, Any]) -> str:
    """A few lines for the terminal."""
    lines = [", ".join(f"{name} {value}" for name, value in key_figures(metrics).items())]
    if (calibration := metrics["calibration"]) and calibration["corrected"]:
        lines += ["The bands disagreed, and have been corrected:", columns(*calibration_table(calibration))]
    if metrics["dipole_removed"]:
        lines.append("The maps held the solar dipole, which has been removed.")
    if metrics.get("reference"):
        lines.append(columns(*difference_table(metrics)))
    if warning := caveat(metrics):
        lines.append(warning)
    if polarization := metrics.get("polarization"):
        skies = {"skies": metrics["skies"]} if "skies" in metrics else {}
        lines.append(f"In Q and U: {summary(polarization | skies)}")
    return "\n".join(lines)


def caveat(metrics: Mapping[str, Any]) -> str | None:
    """What a user of this component's map must know."""
    if metrics["component"] == "synchrotron" and "T" in metrics["fields"]:
        return (
            "In intensity, only a band below about 10 GHz tells synchrotron from free-free and spinning dust. "
            "Without one this map holds much of both, most of all in the Galactic plane."
        )
    return None


def key_figures(metrics: Mapping[str, Any]) -> dict[str, Cell]:
    """What the page's headline and the terminal show."""
    unit, many = COMPONENTS[metrics["component"]].unit, "skies" in metrics
    figures: dict[str, Cell] = {"skies": len(metrics["skies"])} if many else {}
    figures["sky kept"] = f"{metrics['sky_fraction']:.1%}"
    if metrics["component"] != "foregrounds":  # whose bands differ by orders of magnitude
        figures["rms of the mean" if many else "rms"] = f"{show(metrics['rms_uk'])} {unit}".strip()
    if metrics["median_sigma_uk"] is not None:
        figures["median scatter" if many else "median error"] = f"{show(metrics['median_sigma_uk'])} {unit}".strip()
    if metrics["outside_training"] is not None:
        figures["outside training"] = f"{metrics['outside_training']:.2%}"
    if metrics["filled"]:
        figures["filled in"] = f"{metrics['filled']:.2%}"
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
