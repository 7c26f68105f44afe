"""One self-contained HTML page of text, tables and figures. Every string is shown as text, never read as markup.

page = Page("A cleaned map", facts={"Nside": 128}, stamp="WMAP9, Nside 128, 2 CPU cores")
page.headline({"rms": "4.4 µK"})
page.section("Maps", "What follows.")
page.figure("maps", sky_maps([Panel("CMB", cmb)]), "The caption.")
page.table(["method", "rms, µK"], [["nilc", 6.5]])
page.write(out)  # out/report.html and out/figures/maps.png
"""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from cmbnet.io.atomic import replacing
from cmbnet.report.canvas import MUTED, literal
from cmbnet.report.text import Cell, show


class Page:
    """`facts` are listed under the title. `stamp` names the sky, Nside and hardware, and is drawn on each figure."""

    def __init__(self, title: str, *, facts: Mapping[str, Cell] | None = None, stamp: str = "") -> None:
        self._title = title
        self._facts = dict(facts or {})
        self._stamp = stamp
        self._blocks: list[dict[str, Any]] = []
        self._images: dict[str, bytes] = {}

    def headline(self, figures: Mapping[str, Cell]) -> None:
        """A row of large numbers, each above its label."""
        self._blocks.append({"kind": "headline", "figures": dict(figures)})

    def section(self, title: str, text: str = "") -> None:
        """Start a section, which the page's contents list."""
        self._blocks.append({"kind": "section", "title": title, "anchor": f"s{len(self._blocks)}"})
        if text:
            self.text(text)

    def text(self, text: str, *, warning: bool = False) -> None:
        """A paragraph; a warning is boxed."""
        self._blocks.append({"kind": "text", "text": text, "warning": warning})

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]], caption: str = "") -> None:
        """Numbers are rounded and aligned right, None is a dash, and booleans are a green yes or a red no."""
        cells = [list(row) for row in rows]
        numeric = [any(not isinstance(row[i], str | None) for row in cells) for i in range(len(header))]
        self._blocks.append({"kind": "table", "header": header, "rows": cells, "numeric": numeric, "caption": caption})

    def figure(self, name: str, figure: Figure, caption: str = "") -> None:
        """A figure, in the page and as figures/NAME.png."""
        if self._stamp:
            footer = f"{figure.get_supxlabel()}   {literal(self._stamp)}"
            figure.supxlabel(footer, x=0.995, ha="right", fontsize=7, color=MUTED)
        png = io.BytesIO()
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
        self._images[name] = png.getvalue()
        encoded = base64.b64encode(png.getvalue()).decode()
        width = round(100 * figure.get_figwidth())
        self._blocks.append({"kind": "figure", "name": name, "png": encoded, "width": width, "caption": caption})

    def html(self) -> str:
        """The whole page."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("cmbnet.report"), autoescape=True, undefined=jinja2.StrictUndefined
        )
        environment.filters["show"] = show
        return environment.get_template("page.html").render(title=self._title, facts=self._facts, blocks=self._blocks)

    def write(self, out: Path) -> Path:
        """Write report.html and figures/ under `out`, and return the page's path."""
        files = {out / "figures" / f"{name}.png": png for name, png in self._images.items()}
        for path, content in (files | {out / "report.html": self.html().encode(errors="replace")}).items():
            with replacing(path) as scratch:
                scratch.write_bytes(content)
        return out / "report.html"
