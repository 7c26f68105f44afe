"""Empty figures in the reports' style. Nothing here touches pyplot or the caller's rcParams."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

WIDTH_INCHES = 10.5
DPI = 125
INK = "#1c2430"
MUTED = "#667085"
# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c6d31", "#555555")


def literal(text: str) -> str:
    """Text that matplotlib shows as it is. Use it on any name that a user chose."""
    return text.replace("$", r"\$")


def blank(height: float, *, width: float = WIDTH_INCHES) -> Figure:
    """A figure with no axes. Sizes are in inches."""
    return Figure(figsize=(width, height), dpi=DPI, layout="constrained", facecolor="white")


def chart(
    rows: int = 1, columns: int = 1, *, height: float = 3.6, width: float = WIDTH_INCHES, **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its (row, column) axes for curves. `options` go to `Figure.subplots`."""
    figure = blank(height, width=width)
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for axes in grid.flat:
        axes.set_prop_cycle(color=COLOURS)
        axes.grid(color="#e6e9ee", linewidth=0.7)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(MUTED)
        axes.tick_params(which="both", color=MUTED, labelsize=8.5)
    return figure, grid


def logarithmic(axes: Any, which: str) -> None:
    """Make "x", "y" or "xy" logarithmic, after plotting. Minor ticks are slow to draw, so there are none."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        decades = np.ptp(np.log10(axis.get_view_interval()))
        axis.set_major_locator(LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())


def line_style(index: int) -> dict[str, Any]:
    """The look of the curve at this place in a list: the colours in turn, then dashed; the first lies on top."""
    turn, colour = divmod(index, len(COLOURS))
    dashes = ("-", "--", "-.", ":")[turn % 4]
    return {"color": COLOURS[colour], "linestyle": dashes, "linewidth": 1.4, "zorder": 2 + 1 / (index + 2)}


def legend(parent: Figure | Axes, handles: Mapping[str, Any]) -> None:
    """A key inside axes, or above a figure, which grows to hold it. The labels are shown as they are."""
    labels = [literal(label) for label in handles]
    if isinstance(parent, Axes):
        parent.legend(handles.values(), labels, frameon=False, fontsize=8.5, loc="best")
        return
    columns = int(np.clip(140 // (7 + max(map(len, labels))), 1, len(labels)))
    parent.set_figheight(parent.get_figheight() + 0.2 * -(-len(labels) // columns))
    parent.legend(handles.values(), labels, frameon=False, fontsize=9, loc="outside upper center", ncols=columns)
