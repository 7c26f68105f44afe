"""Pictures of HEALPix maps: the whole sky, a patch, and small cut-outs. NaN is drawn grey."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import healpy as hp
import numpy as np
from healpy.projector import AzimuthalProj, GnomonicProj, MollweideProj, SphericalProj
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from cmbnet.report.canvas import WIDTH_INCHES, blank, literal
from cmbnet.sphere.transforms import nside_of

Position = tuple[float, float]
"""Galactic longitude and latitude, in degrees."""
_CUTOUT_CELLS = 200


@dataclass(frozen=True)
class Panel:
    """One RING map and how to colour it."""

    title: str
    values: np.ndarray
    limit: float | None = None
    """The end of the colour scale; by default `colour_limit` of what is shown."""
    unit: str = "µK"
    signed: bool = True
    """False for a quantity such as an error, whose scale starts at zero."""


def colour_limit(values: np.ndarray) -> float:
    """A scale that 1% of the finite values exceed."""
    finite = np.abs(values[np.isfinite(values)])
    return (float(np.percentile(finite, 99)) if finite.size else 0.0) or 1.0


def sky_maps(panels: Sequence[Panel], *, kept: np.ndarray | None = None, columns: int | None = None) -> Figure:
    """Mollweide views, or close-ups if the `kept` pixels are a patch. The others are grey."""
    patch = None if kept is None else _patch(kept)
    columns = columns or (2 if patch is None and len(panels) == 4 else min(len(panels), 3 + (len(panels) == 4)))
    rows = -(-len(panels) // columns)
    side = min(WIDTH_INCHES / columns, 9.0 if patch is None else 4.5)
    width = 2 * round(65 * side)  # even, as healpy's close-up is undefined at its exact centre
    projection = MollweideProj(xsize=width) if patch is None else _close_up(*patch, width)
    pixels = {nside: _pixels(projection, nside) for nside in {nside_of(panel.values) for panel in panels}}
    aspect = 0.5 if patch is None else 1
    figure = blank(rows * (side * aspect + 0.75) + 0.2, width=side * columns)
    for i, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, i + 1)
        image = _draw(axes, panel, pixels[nside_of(panel.values)], kept)
        axes.set_title(literal(panel.title), fontsize=10)
        bar = figure.colorbar(
            image, cax=axes.inset_axes((0.2, -0.03 / aspect - 0.02, 0.6, 0.025 / aspect)), location="bottom"
        )
        bar.locator = MaxNLocator(4, steps=(1, 2, 5, 10))  # more would collide, if they have several decimals
        bar.ax.tick_params(labelsize=8)
        bar.ax.text(1.02, 0.5, literal(panel.unit), transform=bar.ax.transAxes, va="center", fontsize=8)
    return figure


def cutouts(
    panels: Sequence[Panel],
    *,
    kept: np.ndarray | None = None,
    centres: Sequence[Position] | None = None,
    size_deg: float = 3.0,
) -> Figure:
    """A row of gnomonic squares for each panel, with north up; by default at `cutout_centres`."""
    nside = nside_of(panels[0].values)
    centres = centres or cutout_centres(np.ones(12 * nside**2, bool) if kept is None else kept)
    squares = np.stack([_pixels(_square(centre, size_deg), nside) for centre in centres])
    side = (WIDTH_INCHES - 1.2) / max(len(centres), 5)
    figure = blank(side * len(panels) + 0.5, width=side * len(centres) + 1.2)
    grid = figure.subplots(len(panels), len(centres), squeeze=False)
    for row, panel in zip(grid, panels, strict=True):
        limit = panel.limit or colour_limit(_sample(panel.values, squares, kept))
        for axes, pixels in zip(row, squares, strict=True):
            image = _draw(axes, panel, pixels, kept, limit=limit)
        row[0].text(-0.06, 0.5, literal(panel.title), transform=row[0].transAxes, rotation=90, ha="right", va="center")
        bar = figure.colorbar(image, cax=row[-1].inset_axes((1.05, 0.05, 0.05, 0.9)), label=literal(panel.unit))
        bar.ax.tick_params(labelsize=8)
    for axes, (longitude, latitude) in zip(grid[0], centres, strict=True):
        axes.set_title(f"l = {round(longitude) % 360}°, b = {round(latitude)}°", fontsize=9)
    return figure


def cutout_centres(kept: np.ndarray, count: int = 5) -> list[Position]:
    """Kept places at evenly spaced latitudes from north to south, each amid the kept pixels of its latitude."""
    longitude, latitude = hp.pix2ang(nside_of(kept), _thinned(kept), lonlat=True)
    centres = []
    for wanted in np.interp(np.linspace(0.06, 0.94, count), (0, 1), (latitude.max(), latitude.min())):
        distance = np.abs(latitude - wanted)
        near = np.flatnonzero(distance <= distance.min() + 0.3)
        mean = np.exp(1j * np.radians(longitude[near])).mean()
        middle = np.angle(mean) if abs(mean) > 0.3 else 0  # a whole ring has none, so take the Galactic centre's
        best = near[np.argmax(np.cos(np.radians(longitude[near]) - middle))]
        centres.append((float(longitude[best]), float(latitude[best])))
    return centres


def _thinned(kept: np.ndarray) -> np.ndarray:
    pixels = np.flatnonzero(kept)
    return pixels[:: 1 + pixels.size // 400_000]


def _patch(kept: np.ndarray) -> tuple[Position, float] | None:
    """The centre and radius in degrees of the kept pixels, if they fit well inside a hemisphere."""
    if kept.mean() > 0.3:
        return None
    directions = np.transpose(hp.pix2vec(nside_of(kept), _thinned(kept)))
    centre = directions.mean(axis=0)
    centre /= np.linalg.norm(centre) + 1e-30
    radius_deg = np.degrees(np.arccos(np.clip(directions @ centre, -1, 1).min()) + 1 / nside_of(kept))
    return (tuple(hp.vec2dir(centre, lonlat=True)), radius_deg) if radius_deg < 70 else None


def _close_up(centre: Position, radius_deg: float, width: int) -> SphericalProj:
    """The equidistant projection, which distorts a wide patch far less than the gnomonic one."""
    return AzimuthalProj(rot=centre, xsize=width, reso=120 * radius_deg / width, lamb=False)


def _square(centre: Position, size_deg: float) -> SphericalProj:
    width_arcmin = 120 * np.degrees(np.tan(np.radians(size_deg / 2)))
    return GnomonicProj(rot=centre, xsize=_CUTOUT_CELLS, reso=width_arcmin / _CUTOUT_CELLS)


def _pixels(projection: SphericalProj, nside: int) -> np.ndarray:
    """(row, column): the pixel that each cell shows, from the top; -1 off the sky."""
    shown = projection.projmap(np.arange(12 * nside**2, dtype=np.int32), partial(hp.vec2pix, nside))
    return np.where(np.isfinite(shown), shown, -1).astype(int)[::-1]


def _sample(values: np.ndarray, pixels: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
    shown = pixels >= 0 if kept is None else (pixels >= 0) & kept[pixels]
    return np.where(shown, values[pixels], np.nan)


def _draw(
    axes: Axes, panel: Panel, pixels: np.ndarray, kept: np.ndarray | None, *, limit: float | None = None
) -> AxesImage:
    image = _sample(panel.values, pixels, kept)
    limit = limit or panel.limit or colour_limit(image)
    colours = colormaps["RdBu_r" if panel.signed else "viridis"].with_extremes(bad="#cfd3da")
    scale = Normalize(-limit if panel.signed else 0, limit)
    rgba = colours(scale(image), bytes=True)
    rgba[pixels < 0] = 255
    axes.set_axis_off()
    return axes.imshow(rgba, cmap=colours, norm=scale, interpolation="nearest")
