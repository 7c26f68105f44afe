"""The page that overlays the figures of many runs."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from cmbnet.report import curves
from cmbnet.report.canvas import COLOURS, MUTED, chart, legend, literal, logarithmic
from cmbnet.report.page import Page
from cmbnet.report.run_table import RunTable
from cmbnet.report.summary import Metrics


def comparison_page(runs: Mapping[str, Metrics]) -> Page:
    """Of runs by name, as `read_runs` gives them."""
    table = RunTable(runs)
    shared = table.shared()
    spans = (" / ".join(dict.fromkeys(map(str, table.settings[key]))) for key in ("sky", "nside", "hardware"))
    facts = {key.replace("_", " ").capitalize(): value for key, value in shared.items()}
    title = f"{len(runs)} run{'s' * (len(runs) > 1)} compared"
    page = Page(title, facts=facts, stamp="{} sky, Nside {}, {}".format(*spans))
    if unlike := [key for key in ("sky", "instrument", "fields", "nside", "sky_fraction") if key not in shared]:
        page.text(
            f"These runs differ in {', '.join(unlike).replace('_', ' ')}, so they were not set the same task: "
            "read each beside its own best baseline.",
            warning=True,
        )
    page.section("Scores")
    page.table(*table.brief(), "summary.csv has these columns and more.")
    labelled = dict(zip(table.names(), runs.values(), strict=True))
    scores = {label: metrics["methods"][metrics["model"]] for label, metrics in labelled.items()}
    page.figure("mse", _mse_figure(labelled), "Means over the test skies, with their standard errors.")
    page.figure("latitude", curves.latitude_figure(scores), "The residual's rms in 18 bands of latitude.")
    page.section("Spectra", "Over all the sky that each run keeps, with the beam removed.")
    page.figure("bias", curves.bias_figure(scores), "The mean over the test skies, with the noise that is left.")
    page.figure("transfer", curves.transfer_figure(scores), "How much of the CMB comes through.")
    page.figure("scatter", curves.scatter_figure(scores), "The scatter of recovered less true Dℓ over the test skies.")
    return page


def _mse_figure(runs: Mapping[str, Metrics]) -> Figure:
    figure, (row,) = chart(1, 2, height=1.3 + 0.3 * len(runs), sharey=True)
    places = np.arange(len(runs))
    marks = {}
    for axes, (prefix, title) in zip(row, {"": "All kept sky", "high_latitude_": "|b| > 20°"}.items(), strict=True):
        for label, key, look in (
            ("best baseline", "best_baseline", {"fmt": "D", "color": MUTED, "fillstyle": "none"}),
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
