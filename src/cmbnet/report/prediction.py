"""The report on one cleaned observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cmbnet.prediction import Comparison, Prediction
from cmbnet.prediction.components import COMPONENTS
from cmbnet.prediction.job import Findings
from cmbnet.report.canvas import MUTED, chart, legend, line_style, logarithmic
from cmbnet.report.maps import Panel, colour_limit, cutouts, sky_maps
from cmbnet.report.page import Page
from cmbnet.report.prediction_spectra import spectra_figure
from cmbnet.report.prediction_summary import calibration_table, caveat, difference_table, key_figures
from cmbnet.report.prediction_weights import dl_label, weights_section
from cmbnet.report.text import Cell
from cmbnet.resources import describe_cpu
from cmbnet.sphere.fits.cards import FRAME_NAMES
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import pixel_arcmin


def prediction_page(findings: Findings) -> Page:
    """The page of `cmbnet predict`."""
    prediction, spectra, metrics = findings.prediction, findings.spectra, findings.metrics
    page = _opened(prediction, metrics, "the given")
    _maps(page, prediction, metrics)
    if spectra:
        page.section(
            "Power spectrum", f"On {spectra.sky_fraction:.1%} of the sky, corrected for the mask and the beam."
        )
        if "cross" not in spectra.curves:
            page.text("This spectrum includes the noise. Half-mission maps, given as halves=, remove that bias.")
        page.figure(
            "spectra",
            spectra_figure(spectra, dl_label(prediction)),
            "The errors are 1σ, from the sky's own variance and the noise. Open points are negative.",
        )
    for part, own, comparison, response in zip(
        prediction.parts,
        (metrics, metrics.get("polarization", {})),
        findings.comparisons,
        findings.responses,
        strict=False,
    ):
        suffix = " in Q and U" if part is not prediction.parts[0] else ""
        weights_section(page, part, response, suffix)
        _calibration(page, own, suffix)
        if comparison:
            _comparison(page, part, comparison, own, suffix)
    page.section("Inputs")
    rows = [[each["role"], each["path"], each["nside"], each["unit"]] for each in metrics["inputs"]]
    page.table(["role", "file", "Nside", "unit"], rows)
    if prediction.model:
        page.table(["model", ""], [[key, str(value)] for key, value in prediction.model.items()])
    return page


def skies_page(mean: Prediction, metrics: Mapping[str, Any]) -> Page:
    """The page of `cmbnet predict` with `weights=` and many skies."""
    page = _opened(mean, metrics, "simulated")
    page.section("Mean and scatter", "Of the skies' results. The error is the standard deviation of one sky.")
    page.figure(mean.component, mean.plot())
    page.section("Skies")
    rows = [[name, sky["rms_uk"], ", ".join(sky["inputs"])] for name, sky in metrics["skies"].items()]
    page.table(["sky", "rms", "files"], rows)
    return page


def _opened(prediction: Prediction, metrics: Mapping[str, Any], whose: str) -> Page:
    """The page with its title, its facts and its headline."""
    instrument, about = prediction.instrument, COMPONENTS[prediction.component]
    beam = "each band's own" if prediction.fwhm_arcmin is None else f"{prediction.fwhm_arcmin:g}′ Gaussian"
    facts: dict[str, Cell] = {
        "Method": prediction.method,
        "Bands": f"{instrument.name}: {', '.join(instrument.names)}",
        "Nside": prediction.nside,
        "Beam": beam + " and the pixel window" * prediction.pixel_window,
        "Unit": prediction.unit.replace("uK", "µK") or "none",
    }
    optional = {"Deprojected": ", ".join(prediction.deproject), "Weights": metrics["options"]["weights"]}
    facts |= {name: value for name, value in optional.items() if value}
    stamp = f"{whose} {instrument.name} maps, {prediction.method}, Nside {prediction.nside}, {describe_cpu()}"
    page = Page(
        "Cleaned CMB map" if prediction.component == "cmb" else f"Map of {about.title}", facts=facts, stamp=stamp
    )
    page.headline(key_figures(metrics))
    return page


def _maps(page: Page, prediction: Prediction, metrics: Mapping[str, Any]) -> None:
    cleaned, name = prediction.cleaned, prediction.component
    grey = f"Grey pixels are masked or lack data, and are UNSEEN in {name}.fits."
    page.section("Map", f"In {FRAME_NAMES[prediction.frame]} coordinates. {grey}")
    page.figure(name, prediction.plot(), "Each is shown less its median." * (name == "foregrounds"))
    if warning := caveat(metrics):
        page.text(warning, warning=True)
    if prediction.dipole_removed:
        page.text("The maps held the solar dipole, which has been removed.")
    if cleaned.outside is not None and cleaned.outside.any():
        page.text(
            f"{metrics['outside_training']:.2%} of the kept sky is unlike any that the model saw in training. "
            "Trust those pixels least: the OUTSIDE column of cmb.fits marks them.",
            warning=True,
        )
        flags = Panel("outside training", cleaned.outside.astype(np.float32), limit=1, unit="", signed=False)
        page.figure("outside", sky_maps([flags], kept=cleaned.kept, columns=2))


def _calibration(page: Page, metrics: Mapping[str, Any], suffix: str) -> None:
    if not (calibration := metrics["calibration"]):
        return
    verdict = (
        "They disagreed, and have been corrected."
        if calibration["corrected"]
        else "They agree, and are used as they are."
    )
    page.section(
        f"Calibration{suffix}", f"The bands are measured against each other on the CMB that they share. {verdict}"
    )
    page.table(
        *calibration_table(calibration),
        "Against the bands' mean, which can't be measured. Errors near 0.05 and 0.2 mean that the maps say nothing.",
    )
    caption = (
        f"Each band's response to the CMB over that of band {calibration['reference_band']}, before any correction."
    )
    page.figure(
        "agreement" + "_QU" * bool(suffix),
        _agreement_figure(calibration),
        f"{caption} Points with errors above 3% are left out.",
    )


def _agreement_figure(calibration: Mapping[str, Any]) -> Figure:
    figure, ((axes,),) = chart()
    ell, marks = np.array(calibration["ell"]), {}
    axes.axhline(0, color=MUTED, linewidth=0.8)
    for index, (name, band) in enumerate(calibration["bands"].items()):
        response, error = 100 * (np.array(band["response"]) - 1), 100 * np.array(band["response_error"])
        shown, aside = error < 3, 1.2 ** (index / len(calibration["bands"]) - 0.5)
        if shown.any() and name != calibration["reference_band"]:
            style = line_style(index) | {"marker": "o", "markersize": 3, "linewidth": 1}
            marks[name] = axes.errorbar(aside * ell[shown], response[shown], error[shown], **style)
    axes.set(xlabel="ℓ", ylabel="response − 1, %", xlim=(ell[0] / 1.3, ell[-1] * 1.3))
    logarithmic(axes, "x")
    if marks:
        legend(figure, marks)
    return figure


def _comparison(page: Page, part: Prediction, comparison: Comparison, metrics: Mapping[str, Any], suffix: str) -> None:
    nside = nside_of(comparison.kept)
    page.section(
        f"Against the reference{suffix}",
        f"Both maps are at Nside {nside} with a {comparison.fwhm_arcmin:g}′ beam. The monopole, and for T the dipole, "
        "is removed in each region. The difference holds the reference's errors too.",
    )
    if comparison.beam_assumed:
        page.text("The reference states no beam. Its spectrum agrees with its having the cleaned map's.")
    page.table(*difference_table(metrics))
    # The paper's 3° is only a few pixels of a coarse map.
    size_deg = max(3, round(pixel_arcmin(nside) * 26 / 60))
    for field, ours, theirs in zip(part.fields, comparison.cleaned, comparison.reference, strict=True):
        limit = colour_limit(theirs[comparison.kept])
        panels = [Panel(f"cleaned {field}", ours, limit), Panel("reference", theirs, limit)]
        panels.append(Panel("difference", ours - theirs))
        page.figure(f"difference_{field}", sky_maps(panels, kept=comparison.kept))
        figure = cutouts(panels, kept=comparison.kept, size_deg=size_deg)
        page.figure(f"cutouts_{field}", figure, f"Cut-outs of {size_deg}° × {size_deg}°.")
    if comparison.spectra:
        caption = f"On {comparison.spectra.sky_fraction:.1%} of the sky, corrected for the mask and the beam."
        page.figure(
            "reference_spectra" + "_QU" * bool(suffix), spectra_figure(comparison.spectra, dl_label(part)), caption
        )
