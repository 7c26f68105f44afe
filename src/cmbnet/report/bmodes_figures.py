"""The figures of `cmbnet bmodes`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.interpolate import PchipInterpolator

from cmbnet.report.canvas import COLOURS, INK, MUTED, chart, legend, logarithmic
from cmbnet.tensors.bandpowers import Bandpowers, flat_dl

if TYPE_CHECKING:
    from cmbnet.tensors.result import BModes

_POINTS: dict[str, Any] = {"fmt": "o", "markersize": 4, "linewidth": 1.1, "color": COLOURS[0], "zorder": 5}
_BAND = "#dcf3e6"
_DL = "ℓ(ℓ + 1) $C_\\ell$ / 2π, µK²"


def bb_figure(result: BModes) -> Figure:
    """BB over its parts, on an axis that is linear around zero, above its distance from the best fit."""
    figure, ((top,), (bottom,)) = chart(2, height=6.4, sharex=True, height_ratios=(3, 1))
    bb, theory, used = result.bb, result.theory, result.residual.size
    ell, r = np.arange(2, bb.edges[-1]), max(result.r, 0)
    lensing, tensor = (cl[ell] / flat_dl(ell[-1])[ell] for cl in (result.lensing[0] * theory.lensing, theory.tensor))
    model = bb.expected(result.lensing[0] * theory.lensing + r * theory.tensor)
    model[:used] += result.residual
    limit = result.r_upper_95
    marks = {
        "measured": _points(top, bb),
        "best fit in these bins": top.stairs(model, bb.edges - 0.5, baseline=None, color=INK, linewidth=1.1),
        "lensing": top.plot(ell, lensing, color=COLOURS[2])[0],
        f"tensors, r = {limit:.2g} (the 95% limit)": top.plot(ell, limit * tensor, color=COLOURS[1], linestyle="--")[0],
        "fitted foreground residual": top.plot(bb.ell[:used], result.residual, color=COLOURS[3], linestyle=":")[0],
    }
    if result.r > 2 * result.r_sigma:
        marks[f"tensors, r = {r:.2g}"] = top.plot(ell, r * tensor, color=COLOURS[1])[0]
    if result.settings.recombine:
        own = result.cleaner_bb
        marks[f"{result.method} alone"] = top.plot(own.ell, own.dl, "x", color=MUTED, markersize=4)[0]
    _around_zero(top, bb)
    top.set(ylabel=f"BB: {_DL}")
    _pulls(bottom, bb, model)
    legend(figure, marks)
    return figure


def ee_figure(result: BModes) -> Figure:
    figure, ((top,), (bottom,)) = chart(2, height=5, sharex=True, height_ratios=(3, 1))
    ee = result.ee
    ell, model = np.arange(2, ee.edges[-1]), ee.expected(result.theory.ee)
    marks = {
        "measured": _points(top, ee),
        "Planck 2018": top.plot(ell, result.theory.ee[ell] / flat_dl(ell[-1])[ell], color=COLOURS[2])[0],
        "the same in these bins": top.stairs(model, ee.edges - 0.5, baseline=None, color=INK, linewidth=1.1),
    }
    _around_zero(top, ee)
    top.set(ylabel=f"EE: {_DL}")
    _pulls(bottom, ee, model)
    legend(figure, marks)
    return figure


def likelihood_figure(result: BModes) -> Figure:
    """The likelihood of r, and r on smaller and smaller masks."""
    figure, ((left, right),) = chart(1, 2)
    values, deviance = result.profile
    r = np.linspace(0, values[-1], 400)
    curve = np.where(r >= values[0], np.exp(-PchipInterpolator(values, deviance)(r.clip(values[0])) / 2), 0)
    left.plot(1e3 * r, curve, color=COLOURS[0])
    left.fill_between(1e3 * r, curve, where=r <= result.r_upper_95, color=COLOURS[0], alpha=0.15, linewidth=0)
    left.set(title="Likelihood, with 95% shaded", xlabel="r × 1000", ylabel="L / its peak", ylim=(0, 1.05))
    left.set_xlim(0, 1e3 * r[curve > 2e-3][-1])
    sky, estimate, sigma = np.transpose(result.masks) * [[100], [1e3], [1e3]]
    right.axhspan(estimate[0] - sigma[0], estimate[0] + sigma[0], color=_BAND, zorder=0)
    right.axhline(0, color=MUTED, linewidth=0.8)
    right.errorbar(sky, estimate, sigma, capsize=3, **_POINTS)
    right.set(title="r against the mask", xlabel="sky kept, %", ylabel="r × 1000")
    right.margins(x=0.2)
    return figure


def share_figure(result: BModes) -> Figure:
    """The residual's share of BB, and the window functions."""
    figure, ((left, right),) = chart(1, 2)
    bb, used = result.bb, result.residual.size
    cmb = bb.expected(result.lensing[0] * result.theory.lensing + max(result.r, 0) * result.theory.tensor)[:used]
    left.stairs(
        100 * result.residual / (result.residual + cmb), bb.edges[: used + 1] - 0.5, fill=True, color=COLOURS[3]
    )
    left.set(title="The fitted residual's share of BB", xlabel="multipole ℓ", ylabel="%", ylim=(0, None))
    ell = np.arange(2, min(bb.edges[used] + 12, bb.windows.shape[1]))
    right.plot(ell, (bb.windows[:used, ell] * flat_dl(ell[-1])[ell]).T, linewidth=1)
    right.set(title="BB's window functions", xlabel="multipole ℓ", ylabel="weight of $D_\\ell$")
    for axes in (left, right):
        logarithmic(axes, "x")
    return figure


def _points(axes: Axes, spectrum: Bandpowers) -> Any:
    return axes.errorbar(spectrum.ell, spectrum.dl, spectrum.sigma, **_POINTS)


def _around_zero(axes: Axes, spectrum: Bandpowers) -> None:
    """Logarithmic, but linear within the smallest error of zero, so that negative points show."""
    linear = 10 ** np.ceil(np.log10(spectrum.sigma.min()))
    axes.set_yscale("symlog", linthresh=linear, linscale=0.6)
    axes.yaxis.minorticks_off()
    axes.axhline(0, color=MUTED, linewidth=0.8)
    low, high = (spectrum.dl - spectrum.sigma).min(), (spectrum.dl + spectrum.sigma).max()
    axes.set_ylim(min(1.5 * low, -0.3 * linear), 2.5 * max(high, linear))


def _pulls(axes: Axes, spectrum: Bandpowers, model: np.ndarray) -> None:
    pulls = (spectrum.dl - model) / spectrum.sigma
    axes.axhspan(-1, 1, color=_BAND, zorder=0)
    axes.errorbar(spectrum.ell, pulls, **_POINTS)
    reach = max(3.0, 1.15 * np.abs(pulls).max())
    axes.set(xlabel="multipole ℓ", ylabel="difference / error", ylim=(-reach, reach))
    axes.set_xlim(spectrum.edges[0] - 0.5, 1.05 * spectrum.edges[-1])
    logarithmic(axes, "x")
