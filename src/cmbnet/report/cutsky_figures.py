"""The figures of Feeney, Peiris & Pontzen (2011), for any map and mask."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmbnet.cutsky.harmonics import to_map
from cmbnet.cutsky.ranking import Score
from cmbnet.cutsky.reconstruction import Reconstruction, Spectrum
from cmbnet.report.canvas import COLOURS, INK, MUTED, chart, logarithmic
from cmbnet.report.maps import Panel, colour_limit, sky_maps


def _scores(result: Reconstruction) -> list[tuple[Score, str]]:
    """Each estimator with the colour that it has in every figure. The chosen one comes first."""
    scores = sorted(result.ranking.scores, key=lambda score: (score is not result.score, score.method.label))
    return list(zip(scores, COLOURS, strict=False))


def _mode_axis(result: Reconstruction, axes: Axes) -> np.ndarray:
    """Mark where each multipole's modes lie, and return their positions."""
    ell, m = result.estimator.ell, result.estimator.m
    shown = np.arange(2, ell[-1] + 1, 1 + ell[-1] // 16)
    axes.set_xticks(shown * (shown + 1), map(str, shown))
    axes.set_xlabel("ℓ, with m from −ℓ to ℓ around each tick")
    axes.grid(False, axis="x")
    for odd in range(3, ell[-1] + 1, 2):
        axes.axvspan(odd**2 - 0.5, (odd + 1) ** 2 - 0.5, color="#f2f4f7", linewidth=0, zorder=0)
    axes.set_xlim(3, (ell[-1] + 1) ** 2)
    return ell * (ell + 1) + m


def _legend(figure: Figure) -> None:
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)


def coefficients(result: Reconstruction) -> Figure:
    """The paper's Fig. 8."""
    figure, ((axes,),) = chart(height=4)
    index, chosen = _mode_axis(result, axes), result.score
    axes.errorbar(index, result.modes, np.sqrt(chosen.variance), fmt="o", ms=2.5, lw=1, label=chosen.method.label)
    for score, colour in _scores(result)[1:]:
        if not score.method.leak_free and score.modes is not None:
            marker = "x" if score.method.estimator == "full_sky" else "+"
            axes.plot(index, score.modes, marker, color=colour, ms=4, mew=0.8, label=score.method.label)
    axes.set_ylabel("real a_ℓm, µK")
    _legend(figure)
    return figure


def maps(result: Reconstruction) -> Figure:
    """The paper's Fig. 3."""
    limit = 1.3 * colour_limit(to_map(result.modes, 16))
    kept = np.where(result.sky.mask, result.sky.values, np.nan)
    panels = [Panel("the kept sky, less its mean", kept - np.nanmean(kept))]
    for score, _ in _scores(result):
        if score.modes is not None:
            panels.append(Panel(score.method.label, to_map(score.modes, 64), limit))
    return sky_maps(panels)


def bias(result: Reconstruction) -> Figure:
    """The paper's Fig. 1. For several templates it shows the rms."""
    figure, ((axes,),) = chart()
    index, several = _mode_axis(result, axes), len(result.score.bias) > 1
    for score, colour in _scores(result):
        values = np.sqrt(np.mean(score.bias**2, axis=0)) if several else score.bias[0]
        chosen = score is result.score
        axes.plot(index, values, color=colour, lw=1.8 if chosen else 1, zorder=2 + chosen, label=score.method.label)
    axes.set_ylabel("rms bias, µK" if several else "bias, µK")
    _legend(figure)
    return figure


def deviation(result: Reconstruction) -> Figure:
    """The paper's Fig. 4."""
    figure, ((axes,),) = chart()
    index = _mode_axis(result, axes)
    for score, colour in _scores(result):
        width = 1.8 if score is result.score else 1
        axes.plot(index, np.sqrt(score.variance), color=colour, lw=width, label=score.method.label)
    axes.set(ylabel="standard deviation, µK", ylim=(0, None))
    _legend(figure)
    return figure


def contamination(result: Reconstruction) -> Figure:
    """Z against the level of the residuals, with the levels at which the best estimator changes."""
    figure, ((axes,),) = chart()
    changes = [level for level, _ in result.ranking.crossovers() if level > 0]
    levels = np.geomspace(min([0.3, *changes]) / 3, max([10, *changes]) * 3, 200)
    for score, colour in _scores(result):
        axes.plot(levels, [score.z(level) for level in levels], color=colour, label=score.method.label)
    for level in changes:
        axes.axvline(level, color=MUTED, linestyle=":")
    logarithmic(axes, "xy")
    axes.set(xlabel="residuals, as a multiple of the template", ylabel="Z, µK²")
    _legend(figure)
    return figure


def diameters(result: Reconstruction) -> Figure:
    """The paper's Fig. 7."""
    figure, ((axes,),) = chart()
    for variance, name in zip(np.transpose(list(result.scan.values())), ("ML", "Wiener"), strict=True):
        axes.plot(list(result.scan), variance, "o-", color=INK if name == "ML" else MUTED, label=f"top-hat {name}")
    if result.score.method.leak_free:
        axes.axhline(result.score.z(0), color=COLOURS[0], linestyle="--", label=result.score.method.label)
    logarithmic(axes, "y")
    axes.set(xlabel="top-hat diameter, degrees", ylabel="total variance, µK²")
    low, high = np.log10(axes.get_ylim())
    if high - low < 3:
        ticks = np.outer(10.0 ** np.arange(np.floor(low), np.ceil(high)), (1, 2, 5)).ravel()
        axes.set_yticks(ticks[(ticks > 10**low) & (ticks < 10**high)])
    _legend(figure)
    return figure


def power(spectrum: Spectrum) -> Figure:
    """The QML spectrum beside the theory."""
    figure, ((axes,),) = chart()
    to_dl = spectrum.ell * (spectrum.ell + 1) / (2 * np.pi)
    axes.plot(spectrum.ell, spectrum.theory * to_dl, color=INK, label="theory")
    axes.errorbar(spectrum.ell, spectrum.cl * to_dl, spectrum.sigma * to_dl, fmt="o", label="QML")
    axes.set(xlabel="ℓ", ylabel="D_ℓ, µK²")
    _legend(figure)
    return figure
