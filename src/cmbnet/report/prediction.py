"""The report on one cleaned observation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cmbnet.metrics.spectra import broad_bins
from cmbnet.prediction import Comparison, Prediction, Spectra
from cmbnet.report.canvas import chart, logarithmic
from cmbnet.report.maps import Panel, colour_limit, cutouts, sky_maps
from cmbnet.report.page import Page
from cmbnet.report.text import Cell, show
from cmbnet.resources import describe_cpu
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import pixel_arcmin

_REGIONS = {"all": "common sky", "high_latitude": "|b| > 20°", "mask": "analysis mask"}
_CURVES = {
    "auto": "cleaned map, noise included",
    "cross": "half 1 × half 2",
    "noise": "noise, from the halves",
    "nulled_cross": "each half × the other, foregrounds nulled",
}


def key_figures(metrics: Mapping[str, Any]) -> dict[str, Cell]:
    """What the page's headline and the terminal show."""
    figures: dict[str, Cell] = {"sky kept": f"{metrics['sky_fraction']:.1%}", "rms": f"{show(metrics['rms_uk'])} µK"}
    if metrics["median_sigma_uk"] is not None:
        figures["median error"] = f"{show(metrics['median_sigma_uk'])} µK"
    if metrics["outside_training"] is not None:
        figures["outside training"] = f"{metrics['outside_training']:.2%}"
    return figures


def difference_table(metrics: Mapping[str, Any]) -> tuple[list[str], list[list[Cell]]]:
    """The header and rows of each method's rms difference from the reference."""
    scores = {metrics["method"]: metrics["reference"], **metrics["baselines"]}
    header = ["rms difference, µK", *(_REGIONS[region] for region in metrics["reference"]["rms_uk"])]
    return header, [[method, *score["rms_uk"].values()] for method, score in scores.items()]


def write_report(
    out: Path,
    prediction: Prediction,
    metrics: Mapping[str, Any],
    *,
    spectra: Spectra | None = None,
    comparison: Comparison | None = None,
) -> Path:
    """Write report.html and its figures, and return the page's path."""
    instrument, inputs = prediction.instrument, metrics["inputs"]
    window = " and the pixel window" if prediction.pixel_window else ""
    facts: dict[str, Cell] = {
        "Method": prediction.method,
        "Bands": f"{instrument.name}: {', '.join(instrument.names)}",
        "Nside": prediction.nside,
        "Beam": f"{instrument.target_fwhm_arcmin:g}′ Gaussian{window}",
    }
    stamp = f"the given {instrument.name} maps, {prediction.method}, Nside {prediction.nside}, {describe_cpu()}"
    page = Page("Cleaned CMB map", facts=facts, stamp=stamp)
    page.headline(key_figures(metrics))
    _maps(page, prediction, metrics)
    if spectra:
        page.section(
            "Power spectrum", f"On {spectra.sky_fraction:.1%} of the sky, corrected for the mask and the beam."
        )
        if "cross" not in spectra.curves:
            page.text("This spectrum includes the noise. Half-mission maps, given as halves=, remove that bias.")
        page.figure("spectra", _spectra_figure(spectra))
    if comparison:
        _comparison(page, prediction.fields, comparison, metrics)
    page.section("Inputs")
    page.table(["role", "file", "Nside", "unit"], [[i["role"], i["path"], i["nside"], i["unit"]] for i in inputs])
    if prediction.model:
        page.table(["model", ""], [[key, str(value)] for key, value in prediction.model.items()])
    return page.write(out)


def _maps(page: Page, prediction: Prediction, metrics: Mapping[str, Any]) -> None:
    cleaned, fields = prediction.cleaned, prediction.fields
    page.section("Map", "In Galactic coordinates. Grey pixels are masked or lack data, and are UNSEEN in cmb.fits.")
    panels = [Panel(f"cleaned {field}", values) for field, values in zip(fields, cleaned.cmb, strict=True)]
    if cleaned.sigma is not None:
        panels += [Panel(f"1σ error of {f}", each, signed=False) for f, each in zip(fields, cleaned.sigma, strict=True)]
    page.figure("cmb", sky_maps(panels, kept=cleaned.kept))
    if cleaned.outside is not None and cleaned.outside.any():
        page.text(
            f"{metrics['outside_training']:.2%} of the kept sky is unlike any that the model saw in training. "
            "Trust those pixels least: the OUTSIDE column of cmb.fits marks them.",
            warning=True,
        )
        flags = Panel("outside training", cleaned.outside.astype(np.float32), limit=1, unit="", signed=False)
        page.figure("outside", sky_maps([flags], kept=cleaned.kept, columns=2))


def _comparison(page: Page, fields: str, comparison: Comparison, metrics: Mapping[str, Any]) -> None:
    nside = nside_of(comparison.kept)
    page.section(
        "Against the reference",
        f"Both maps are at Nside {nside} with a {comparison.fwhm_arcmin:g}′ beam. The monopole, and for T the dipole, "
        "is removed in each region. The difference holds the reference's errors too.",
    )
    if metrics["reference"]["beam_assumed"]:
        page.text(
            "The reference states no beam, so it is taken to have the cleaned map's. "
            "If it has another, give reference_fwhm_arcmin=.",
            warning=True,
        )
    page.table(*difference_table(metrics))
    # The paper's 3° is only a few pixels of a coarse map.
    size_deg = max(3, round(pixel_arcmin(nside) * 26 / 60))
    for field, ours, theirs in zip(fields, comparison.cleaned, comparison.reference, strict=True):
        limit = colour_limit(theirs[comparison.kept])
        panels = [Panel(f"cleaned {field}", ours, limit), Panel("reference", theirs, limit)]
        panels.append(Panel("difference", ours - theirs))
        page.figure(f"difference_{field}", sky_maps(panels, kept=comparison.kept))
        figure = cutouts(panels, kept=comparison.kept, size_deg=size_deg)
        page.figure(f"cutouts_{field}", figure, f"Cut-outs of {size_deg}° × {size_deg}°.")
    if comparison.spectra:
        caption = f"On {comparison.spectra.sky_fraction:.1%} of the sky, corrected for the mask and the beam."
        page.figure("reference_spectra", _spectra_figure(comparison.spectra), caption)


def _spectra_figure(spectra: Spectra) -> Figure:
    """A row for each of TT, EE and BB: linear axes for the peaks, and logarithmic ones for what lies far below."""
    figure, grid = chart(len(spectra.names), 2, height=3.6 * len(spectra.names))
    average = broad_bins(spectra.ell, width=max(round(spectra.ell[-1] / 60), 1), growth=0.2)
    ell = average @ spectra.ell
    for index, (name, (linear, log)) in enumerate(zip(spectra.names, grid, strict=True)):
        for order, (key, curve) in enumerate(spectra.curves.items()):
            power = average @ curve[index]
            style = {"label": _CURVES.get(key, key), "linewidth": 1.3, "linestyle": "--" if order == 1 else "-"}
            style["marker"] = "o" if len(ell) < 4 else ""
            linear.plot(ell, power, **style)
            log.plot(ell, np.where(power > 0, power, np.nan), **style)
        logarithmic(log, "xy" if any((curve[index] > 0).any() for curve in spectra.curves.values()) else "x")
        linear.set(xlabel="ℓ", ylabel=f"{name}: ℓ(ℓ + 1) $C_\\ell$ / 2π, µK²")
        log.set(xlabel="ℓ")
    grid[0, 0].legend(frameon=False, fontsize=9)
    return figure
