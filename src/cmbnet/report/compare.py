"""One table and overlaid figures for many runs, from their metrics alone."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import replacing
from cmbnet.report import curves
from cmbnet.report.canvas import COLOURS, MUTED, chart, legend, literal, logarithmic
from cmbnet.report.page import Page
from cmbnet.report.summary import Metrics, Table, checks_held
from cmbnet.report.text import Cell

_SETUP = ("model", "sky", "galaxy_seen_in_training", "instrument", "fields", "nside", "skies", "seed", "hardware")
_SCORES = {
    "mse_uk2": "MSE, µK²",
    "high_latitude_mse_uk2": "at |b| > 20°, µK²",
    "spectrum_mse_uk4": "spectrum MSE, µK⁴",
    "best_baseline": "best ILC",
    "best_baseline_mse_uk2": "its MSE, µK²",
}


def write_comparison(runs: Mapping[str, Metrics], out: Path) -> Path:
    """Write summary.csv, report.html and figures/ under `out`, and return the page's path."""
    rows = _rows(runs)
    _write_csv(out / "summary.csv", rows)
    shared = {key: rows[0][key] for key in _setup_keys(rows, varying=False)}
    spans = (" / ".join(dict.fromkeys(str(row[key]) for row in rows)) for key in ("sky", "nside", "hardware"))
    facts = {key.replace("_", " ").capitalize(): value for key, value in shared.items()}
    title = f"{len(runs)} run{'s' * (len(runs) > 1)} compared"
    page = Page(title, facts=facts, stamp="{} sky, Nside {}, {}".format(*spans))
    if unlike := [key for key in ("sky", "instrument", "fields", "nside", "sky_fraction") if key not in shared]:
        page.text(
            f"These runs differ in {', '.join(unlike).replace('_', ' ')}, so they were not set the same task: "
            "read each beside its own best ILC.",
            warning=True,
        )
    page.section("Scores")
    page.table(*comparison_table(runs), "summary.csv has these columns and more.")
    labelled = dict(zip(_labels(rows), runs.values(), strict=True))
    scores = {label: metrics["methods"][metrics["model"]] for label, metrics in labelled.items()}
    page.figure("mse", _mse_figure(labelled), "Means over the test skies, with their standard errors.")
    page.figure("latitude", curves.latitude_figure(scores), "The residual's rms in 18 bands of latitude.")
    page.section("Spectra", "Over all the sky that each run keeps, with the beam removed.")
    page.figure("bias", curves.bias_figure(scores), "The mean over the test skies, with the noise that is left.")
    page.figure("transfer", curves.transfer_figure(scores), "How much of the CMB comes through.")
    page.figure("scatter", curves.scatter_figure(scores), "The scatter of recovered less true Dℓ over the test skies.")
    return page.write(out)


def comparison_table(runs: Mapping[str, Metrics]) -> Table:
    """The settings in which the runs differ, and their main scores."""
    rows = _rows(runs)
    varying = [
        key
        for key in _setup_keys(rows, varying=True)
        if key in ("experiment", "model", "scale", "sky", "nside", "seed")
    ]
    keys = ["run", *varying, *_SCORES, "checks_held"]
    return [_SCORES.get(key, key.replace("_", " ")) for key in keys], [[row[key] for key in keys] for row in rows]


def _rows(runs: Mapping[str, Metrics]) -> list[dict[str, Cell]]:
    rows = []
    for name, metrics in runs.items():
        try:
            rows.append(_row(name, metrics))
        except KeyError as error:
            raise CmbnetError(f"{name}: its metrics.json lacks {error}: evaluate that run again") from None
    return rows


def _row(name: str, metrics: Metrics) -> dict[str, Cell]:
    labels = {
        key: "+".join(dict.fromkeys(str(record.get(key, "")) for record in metrics["provenance"]))
        for key in ("experiment", "scale")
    }
    return {
        "run": name,
        **labels,
        **{key: metrics[key] for key in (*_SETUP, "noise", "noise_level", "sky_fraction")},
        "bands": " ".join(metrics["bands"]),
        **{key: metrics[key] for key in (*_SCORES, "median_mse_uk2", "raw_mse_uk2", "rms_uk")},
        "checks_held": checks_held(metrics),
        **{
            f"{method}_mse_uk2": each["mse_uk2"]
            for method, each in metrics["methods"].items()
            if method != metrics["model"]
        },
        **{f"check_{key}": check["value"] for key, check in metrics["checks"].items()},
    }


def _setup_keys(rows: list[dict[str, Cell]], *, varying: bool) -> list[str]:
    keys = list(rows[0])
    return [key for key in keys[1 : keys.index("mse_uk2")] if (len({row[key] for row in rows}) > 1) == varying]


def _labels(rows: list[dict[str, Cell]]) -> list[str]:
    """Short names for curves: the choices that differ, or where those don't tell runs apart, their folders."""
    keys = [key for key in _setup_keys(rows, varying=True) if key in ("experiment", "model", "scale", "sky")]
    labels = [", ".join(str(row[key]) for key in keys) for row in rows]
    return labels if keys and len(set(labels)) == len(rows) else [str(row["run"]) for row in rows]


def _write_csv(path: Path, rows: list[dict[str, Cell]]) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.DictWriter(
            file, list(dict.fromkeys(key for row in rows for key in row)), quoting=csv.QUOTE_NONNUMERIC
        )
        writer.writeheader()
        writer.writerows({key: _inert(cell) for key, cell in row.items()} for row in rows)


def _inert(cell: Cell) -> Cell:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _mse_figure(runs: Mapping[str, Metrics]) -> Figure:
    figure, (row,) = chart(1, 2, height=1.3 + 0.3 * len(runs), sharey=True)
    places = np.arange(len(runs))
    marks = {}
    for axes, (prefix, title) in zip(row, {"": "All kept sky", "high_latitude_": "|b| > 20°"}.items(), strict=True):
        for label, key, look in (
            ("best ILC", "best_baseline", {"fmt": "D", "color": MUTED, "fillstyle": "none"}),
            ("network", "model", {"fmt": "o", "color": COLOURS[0]}),
        ):
            scores = [metrics["methods"].get(metrics[key], {}) for metrics in runs.values()]
            mse, error = (
                np.array([each.get(prefix + name) for each in scores], float) for name in ("mse_uk2", "mse_error_uk2")
            )
            marks[label] = axes.errorbar(mse, places, xerr=error, **look)
        axes.set(title=title, xlabel="MSE, µK²")
        logarithmic(axes, "x")
    row[0].set_yticks(places, [literal(label) for label in runs])
    row[0].set_ylim(len(runs) - 0.5, -0.5)
    legend(figure, marks)
    return figure
