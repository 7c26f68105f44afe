"""Numbers and tables as text, for pages and for the terminal."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

Cell = str | float | int | bool | np.generic | None


def show(cell: Cell) -> str:
    """Three significant digits, or all those before the point."""
    value = cell.item() if isinstance(cell, np.generic) else cell
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 99.95 <= abs(value) < 1e7 else f"{value:#.3g}" if value else "0"
    return str(value)


def columns(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """A table for the terminal."""
    lines = [list(header), *([show(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)
