"""The report's sections on what a cleaning's weights do."""

import numpy as np
from matplotlib.figure import Figure

from cmbnet.prediction import Prediction
from cmbnet.prediction.components import COMPONENTS
from cmbnet.prediction.response import Response
from cmbnet.report.canvas import MUTED, chart, legend, line_style, logarithmic
from cmbnet.report.page import Page
from cmbnet.report.text import Cell

_UNITS_OF = {
    "cmb": "µK_CMB",
    "tsz": "y of 10⁻⁶",
    "co": "K km/s",
    "spinning_dust": "µK_RJ at 23 GHz",
    "radio": "µK_RJ at 100 GHz",
    **dict.fromkeys(("synchrotron", "synchrotron_beta", "free_free"), "µK_RJ at 30 GHz"),
    **dict.fromkeys(("dust", "dust_beta", "dust_temperature", "cib", "cib_beta"), "µK_RJ at 353 GHz"),
}


def weights_section(page: Page, part: Prediction, response: Response | None, suffix: str) -> None:
    """`suffix` tells the polarized part of a result in T, Q and U from the other."""
    if not response and not part.transfer:
        return
    page.section(f"Weights and response{suffix}")
    key = f"_{part.fields}" if suffix else ""
    if response:
        total = "They sum to one." if part.component == "cmb" else "Times the component's spectrum, they sum to one."
        caption = f"Each band's mean weight, once it is calibrated and brought to the result's beam. {total}"
        page.figure(f"weights{key}", _weights_figure(part, response), caption)
    caption = "The fitted weights' transfer function, and what they leave of the bands' stated noise. " * bool(response)
    if part.transfer:
        caption += "The points are the response to a signal that was added before fitting again, over the beam."
    else:
        caption += "Fitting removes a little more by chance, which measure_transfer=true measures."
    page.figure(f"transfer{key}", _transfer_figure(part, response), caption)
    if response:
        page.table(*_response_table(part, response))


def _fields(part: Prediction) -> str:
    return "T" if part.fields == "T" else "EB"


def _weights_figure(part: Prediction, response: Response) -> Figure:
    rows, columns, bands = response.weights.shape[:3]
    figure, grid = chart(rows, columns, height=0.4 + 2.6 * rows, sharey="row", sharex=True)
    for field, row, by_latitude in zip(_fields(part), grid, response.weights, strict=True):
        for axes, weights, (low, high) in zip(row, by_latitude, response.latitudes_deg, strict=True):
            lines = [axes.plot(response.ell, weights[band], **line_style(band))[0] for band in range(bands)]
            axes.set_title(f"{field}, {low}° < |b| < {high}°", fontsize=9, y=1)
            axes.set_xscale("log")
            axes.set_xticks([tick for tick in (3, 10, 30, 100, 300, 1000) if tick < response.ell[-1]], minor=False)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        unit = COMPONENTS[part.component].unit or "y"
        row[0].set_ylabel("weight" if part.component == "cmb" else f"weight, {unit} per µK")
    for axes in grid[-1]:
        axes.set_xlabel("ℓ")
    legend(figure, dict(zip(part.instrument.names, lines, strict=True)))
    return figure


def _transfer_figure(part: Prediction, response: Response | None) -> Figure:
    figure, (row,) = chart(1, 2 if response else 1, height=3.2)
    own = str(COMPONENTS[part.component].spectrum)
    for index, field in enumerate(_fields(part)):
        style = line_style(index)
        if response:
            row[0].plot(response.ell, response.beam[index], label=f"{field}, with the beam", **style)
            row[0].plot(
                response.ell, response.responses[own][index], label=f"{field}, without it", **style | {"linestyle": ":"}
            )
            row[1].plot(response.ell, response.noise_dl[index], label=2 * field, **style)
        if found := part.transfer:
            marks = {"linestyle": "", "marker": "o", "markersize": 3, "label": f"{field}, measured"}
            row[0].errorbar(found.ell, found.response[index], found.error[index], **style | marks)
    row[0].axhline(1, color=MUTED, linewidth=0.8)
    row[0].set(xlabel="ℓ", ylabel="transfer function")
    if response:
        row[1].set(xlabel="ℓ", ylabel=f"noise: {dl_label(part)}")
        logarithmic(row[1], "xy")
    for axes in row:
        axes.legend(frameon=False, fontsize=9, loc="lower left" if axes is row[0] else "upper left")
    return figure


def dl_label(prediction: Prediction) -> str:
    unit = COMPONENTS[prediction.component].unit
    return "ℓ(ℓ + 1) $C_\\ell$ / 2π" + {"": "", "µK": ", µK²"}.get(unit, f", ({unit})²")


def _response_table(part: Prediction, response: Response) -> tuple[list[str], list[list[Cell]], str]:
    shown = np.unique([np.abs(response.ell - ell).argmin() for ell in (10, 100, 1000)])
    rows: list[list[Cell]] = []
    for name, values in response.responses.items():
        mean = values.mean(axis=0)[shown] * (1e-6 if name == "tsz" else 1)
        rows.append([name + " (deprojected)" * (name in part.deproject), _UNITS_OF.get(name, ""), *mean])
    unit = COMPONENTS[part.component].unit or "y"
    caption = f"What the result holds, in {unit} and on average, of one unit of each nominal spectrum."
    return ["spectrum", "unit", *(f"ℓ = {ell}" for ell in response.ell[shown])], rows, caption
