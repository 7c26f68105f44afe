"""Curves from an evaluation's metrics. `Scores` is one entry of its "methods", and each label gets one colour."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmbnet.metrics.maps import ZONE_CENTRES_DEG
from cmbnet.metrics.moments import ratio
from cmbnet.metrics.spectra import broad_bins
from cmbnet.report.canvas import COLOURS, INK, MUTED, chart, legend, line_style, logarithmic

Scores = Mapping[str, Any]
_REGIONS = {"kept": "all kept sky", "masked": "with the mask"}
_TARGET_COLOUR = "#dcf3e6"


def latitude_figure(scores: Mapping[str, Scores], inputs: Mapping[str, list[float | None]] | None = None) -> Figure:
    """The residual's rms in 18 latitude bands, and beside it that of the input maps."""
    panels = {"Residual": {label: each["latitude_rms_uk"] for label, each in scores.items()}}
    if inputs:
        panels["Input maps, by band"] = dict(inputs)
    figure, (row,) = chart(1, len(panels))
    for axes, (title, curves) in zip(row, panels.items(), strict=True):
        lines = {
            label: axes.plot(ZONE_CENTRES_DEG, _array(rms), marker="o", markersize=3, **line_style(i))[0]
            for i, (label, rms) in enumerate(curves.items())
        }
        axes.set(title=title, xlabel="Galactic latitude, degrees", ylabel="rms, µK", xticks=range(-90, 91, 30))
        logarithmic(axes, "y")
        legend(axes if inputs else figure, lines)
    return figure


def spectrum_figure(spectra: Mapping[str, Any], *, splits: str = "") -> Figure:
    """Mean true and recovered spectra above their difference, from the cleaned maps or from a kind of `splits`."""
    figure, grid = chart(2, len(spectra), height=5, sharex=True, height_ratios=(3, 2))
    for (top, bottom), (name, spectrum) in zip(grid.T, spectra.items(), strict=True):
        curves = spectrum[splits] if splits else spectrum
        spread = "error_dl_uk2" if splits else "scatter_dl_uk2"
        ell, true, bias, scatter = (_array(curves[key]) for key in ("ell", "true_dl_uk2", "bias_dl_uk2", spread))
        lines = {"true": top.plot(ell, true, color=INK, linewidth=1.2 if splits else 2.2)[0]}
        if splits:
            marks = {"fmt": "o", "markersize": 3, "linewidth": 1, "color": COLOURS[0]}
            noise = _array(curves["noise_dl_uk2"])
            lines["cross-spectrum of two splits"] = top.errorbar(ell, true + bias, scatter, **marks)
            lines["noise bias that it avoids"] = top.plot(ell, noise, color=COLOURS[1], linestyle="--")[0]
            lines["±3%"] = bottom.axhspan(-3, 3, color=_TARGET_COLOUR)
            bottom.errorbar(ell, *(100 * ratio([bias, scatter], np.abs(true))), **marks)
            _percent_axis(bottom, linear=10)
            top.set_ylim(top=1.25 * np.nanmax(true), bottom=-0.05 * np.nanmax(true))
        else:
            lines["recovered"] = top.plot(ell, true + bias, color=COLOURS[4], linewidth=1)[0]
            lines["scatter"] = bottom.fill_between(ell, bias - scatter, bias + scatter, color="#c5dcec", linewidth=0)
            lines["mean difference"] = bottom.plot(ell, bias, color=COLOURS[0], linewidth=1)[0]
        bottom.axhline(0, color=MUTED, linewidth=0.8)
        top.set(title=name, ylabel="Dℓ, µK²")
        bottom.set(xlabel="multipole ℓ", ylabel=f"difference, {'%' if splits else 'µK²'}")
    legend(figure, lines)
    return figure


def bias_figure(scores: Mapping[str, Scores]) -> Figure:
    """Each method's mean error in the spectrum, and the power of its residual map."""
    names = _names(scores)
    figure, grid = chart(len(names), 2, height=0.5 + 3.1 * len(names))
    lines = {}
    for (left, right), name in zip(grid, names, strict=True):
        for label, style, spectrum in _each(scores, "kept", name):
            ell, true, bias, power = _smooth(spectrum, "true_dl_uk2", "bias_dl_uk2", "residual_dl_uk2")
            lines[label] = left.plot(ell, 100 * ratio(bias, np.abs(true)), **style)[0]
            right.plot(ell, power, **style)
        lines["true CMB"] = right.plot(ell, true, color=INK, linestyle=":")[0]
        _percent_axis(left)
        logarithmic(left, "x")
        left.set(title=f"{name}: bias", xlabel="multipole ℓ", ylabel="(recovered − true) / true, %")
        right.set(title=f"{name}: power of the residual", xlabel="multipole ℓ", ylabel="Dℓ, µK²")
        logarithmic(right, "xy")
    legend(figure, lines)
    return figure


def transfer_figure(scores: Mapping[str, Scores], *, boosted: bool = False) -> Figure:
    """Each method's response to the CMB, from a plain cross-spectrum and from paired runs if there are any."""
    names = _names(scores)
    titles = {"transfer": "paired runs", "cross_over_true": "recovered × true over true × true"}
    if not any("transfer" in spectrum for name in names for *_, spectrum in _each(scores, "kept", name)):
        del titles["transfer"]
    figure, grid = chart(len(names), len(titles), height=0.5 + 3.1 * len(names), sharey="row")
    lines = {}
    for row, name in zip(grid, names, strict=True):
        for label, style, spectrum in _each(scores, "kept", name):
            for axes, key in zip(row, titles, strict=True):
                if key in spectrum:
                    ell, transfer = _smooth(spectrum, key)
                    lines[label] = axes.plot(ell, 100 * (transfer - 1), **style)[0]
            if boosted and "boosted_transfer" in spectrum:
                bright = 100 * (_smooth(spectrum, "boosted_transfer")[1] - 1)
                lines[f"{label}, twice the CMB power"] = row[0].plot(ell, bright, color=INK, linestyle=":")[0]
        for axes, title in zip(row, titles.values(), strict=True):
            axes.axhspan(-1, 1, color=_TARGET_COLOUR, zorder=0)
            axes.set(title=f"{name}: {title}", xlabel="multipole ℓ")
        row[0].set_ylabel("transfer function − 1, %")
        _percent_axis(row[-1])
        for axes in row:
            logarithmic(axes, "x")
    legend(figure, lines)
    return figure


def scatter_figure(scores: Mapping[str, Scores]) -> Figure:
    """The scatter of the spectrum's error against cosmic variance (Wang et al. 2022, Figs. 7 and 8)."""
    names = _names(scores)
    regions = [region for region in _REGIONS if any(region in each["spectra"] for each in scores.values())]
    figure, grid = chart(len(names), len(regions), height=0.5 + 3.1 * len(names), sharey="row")
    lines = {}
    for row, name in zip(grid, names, strict=True):
        for axes, region in zip(row, regions, strict=True):
            for label, style, spectrum in _each(scores, region, name):
                lines[label] = axes.plot(*_smooth(spectrum, "scatter_over_cosmic_variance"), **style)[0]
            guides = {
                "cosmic variance": axes.axhline(1, color=INK, linewidth=1),
                "half of it": axes.axhline(0.5, color=INK, linewidth=1, linestyle=":"),
            }
            axes.set(title=f"{name}: {_REGIONS[region]}", xlabel="multipole ℓ")
            logarithmic(axes, "xy")
        row[0].set_ylabel("scatter / cosmic variance")
    legend(figure, lines | guides)
    return figure


def _array(values: list[float | None]) -> np.ndarray:
    return np.array(values, float)


def _names(scores: Mapping[str, Scores]) -> list[str]:
    return list(dict.fromkeys(name for each in scores.values() for name in each["spectra"]["kept"]))


def _each(scores: Mapping[str, Scores], region: str, name: str) -> Iterator[tuple[str, dict[str, Any], Scores]]:
    for i, (label, each) in enumerate(scores.items()):
        if name in each["spectra"].get(region, {}):
            yield label, line_style(i), each["spectra"][region][name]


def _smooth(spectrum: Scores, *keys: str) -> list[np.ndarray]:
    """ℓ and the named curves, one multipole at a time at first and then in bins of a twentieth of ℓ."""
    weights = broad_bins(spectrum["ell"], width=30, growth=0.05)
    return [weights @ _array(spectrum[key]) for key in ("ell", *keys)]


def _percent_axis(axes: Axes, *, linear: float = 1) -> None:
    """Linear near zero and logarithmic beyond, since errors differ by orders of magnitude."""
    if np.abs(axes.get_ylim()).max() > 5 * linear:
        axes.set_yscale("symlog", linthresh=linear, linscale=0.7)
        axes.autoscale_view()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.minorticks_off()
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, -1.5), max(high, 1.5))
