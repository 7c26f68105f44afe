"""The figure of a prediction's power spectra."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmbnet.metrics.spectra import broad_bins
from cmbnet.prediction import Spectra
from cmbnet.report.canvas import COLOURS, INK, MUTED, chart, legend, line_style, logarithmic

_CURVES = {
    "auto": "cleaned map, noise included",
    "cross": "half 1 × half 2",
    "noise": "noise, from the halves",
    "nulled_cross": "each half × the other, foregrounds nulled",
}
_POINTS: dict[str, Any] = {"fmt": "o", "markersize": 3, "linewidth": 0.9, "color": COLOURS[0], "zorder": 5}


def spectra_figure(spectra: Spectra, label: str) -> Figure:
    """A row for each of TT, EE, BB and TE: linear axes for the peaks, and logarithmic ones for what lies far below.

    The least biased curve that has errors is drawn as points, and sets the range of the linear axes.
    """
    figure, grid = chart(len(spectra.names), 2, height=3.6 * len(spectra.names))
    average = broad_bins(spectra.ell, width=max(round(spectra.ell[-1] / 40), 1), growth=0.2)
    ell, marks = average @ spectra.ell, {}
    best = next((key for key in ("nulled_cross", "cross", "auto") if key in spectra.errors), None)
    lines = {key: curve for key, curve in spectra.curves.items() if key != best}
    styles = [line_style(i + bool(best)) | {"marker": "." * (len(ell) < 4)} for i in range(len(lines))]
    if spectra.theory is not None:
        lines, styles = lines | {"Planck 2018 best fit": spectra.theory}, [*styles, {"color": INK, "linewidth": 1}]
    for index, (name, (linear, log)) in enumerate(zip(spectra.names, grid, strict=True)):
        for (key, curve), style in zip(lines.items(), styles, strict=True):
            power = average @ curve[index]
            marks[_CURVES.get(key, key)] = linear.plot(ell, power, **style)[0]
            log.plot(ell, np.abs(power) if name == "TE" else np.where(power > 0, power, np.nan), **style)
        if best:
            power, error = average @ spectra.curves[best][index], np.sqrt(average**2 @ spectra.errors[best][index] ** 2)
            marks[_CURVES[best]] = _points(linear, log, ell, power, error)
        logarithmic(log, "xy" if any((curve[index] > 0).any() for curve in spectra.curves.values()) else "x")
        linear.axhline(0, color=MUTED, linewidth=0.8)
        linear.set(xlabel="ℓ", ylabel=f"{name}: {label}")
        log.set(xlabel="ℓ", ylabel="|TE|" * (name == "TE"))
    legend(figure, marks)
    return figure


def _points(linear: Axes, log: Axes, ell: np.ndarray, power: np.ndarray, error: np.ndarray) -> Any:
    for chosen, face in ((power > 0, COLOURS[0]), (power < 0, "white")):
        log.errorbar(ell[chosen], np.abs(power[chosen]), error[chosen], markerfacecolor=face, **_POINTS)
    low, high = min((power - error).min(), 0), (power + error).max()
    if high > low:
        linear.set_ylim(low - 0.05 * (high - low), high + 0.25 * (high - low))
    return linear.errorbar(ell, power, error, **_POINTS)
