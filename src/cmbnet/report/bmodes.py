"""The report on B modes and r."""

from typing import TYPE_CHECKING

from cmbnet.report.bmodes_figures import bb_figure, ee_figure, likelihood_figure, share_figure
from cmbnet.report.maps import Panel, sky_maps
from cmbnet.report.page import Page
from cmbnet.report.prediction_summary import calibration_table
from cmbnet.report.text import Cell
from cmbnet.resources import describe_cpu
from cmbnet.sphere.fits.cards import FRAME_NAMES
from cmbnet.tensors.modes import SPLIT

if TYPE_CHECKING:
    from cmbnet.tensors.result import BModes


def bmodes_page(result: BModes) -> Page:
    """The page of `cmbnet bmodes`."""
    instrument, bb, used = result.instrument, result.bb, result.residual.size
    lmax = bb.edges[used] - 1
    facts: dict[str, Cell] = {
        "Cleaner": result.method,
        "Bands": f"{instrument.name}: {', '.join(instrument.names)}",
        "Nside": result.nside,
        "Sky kept": f"{result.kept.mean():.1%}",
        "r from": f"{bb.edges[0]} ≤ ℓ ≤ {lmax}",
    }
    stamp = f"the given {instrument.name} maps, {result.method}, Nside {result.nside}, {describe_cpu()}"
    page = Page("B modes and the tensor-to-scalar ratio", facts=facts, stamp=stamp)
    for warning in result.warnings:
        page.text(warning, warning=True)
    page.headline(
        {
            "r × 1000": f"{1e3 * result.r:.2f} ± {1e3 * result.r_sigma:.2f}",
            "its 95% upper limit": f"{1e3 * result.r_upper_95:.2f}",
            "r × 1000 with no residual fitted": f"{1e3 * result.r_without_residual:.2f}",
            f"χ² / degrees of freedom, p = {result.p_value:.2g}": f"{result.chi2:.1f} / {result.dof}",
        }
    )

    whose = "recombined from the bands for little foreground" if result.settings.recombine else f"{result.method}'s own"
    page.section(
        "BB",
        f"The two halves are crossed, so there is no noise bias. Up to ℓ = {lmax} the B modes are {whose}. "
        f"Below ℓ = {SPLIT} the bandpowers are by QML, and from there pure pseudo-spectra that favour the faint sky.",
    )
    page.figure("bb", bb_figure(result), "The axis is linear near zero. The foreground residual is not subtracted.")
    model = (bb.expected(result.theory.lensing), bb.expected(result.theory.tensor))
    rows = zip(bb.edges, bb.edges[1:], bb.dl, bb.sigma, *model, result.residual, strict=False)
    page.table(
        ["ℓ", "BB", "error", "lensing", "tensors, r = 0.001", "residual"],
        [
            [f"{a} to {b - 1}", 1e6 * dl, 1e6 * s, 1e6 * lens, 1e3 * t, 1e6 * left]
            for a, b, dl, s, lens, t, left in rows
        ],
        "D_ℓ in nK², in the bins that r comes from.",
    )

    amplitude, error = result.lensing
    page.section(
        "r",
        f"The likelihood is exact for each mode below ℓ = {SPLIT}, and Gaussian in the bandpowers above. At each r it "
        "is maximised over residuals that follow the brightness of dust and of synchrotron, over faint sources and "
        f"over lensing's amplitude: {amplitude:.3f} ± {error:.3f}, whose prior is ± {result.settings.lensing_sigma:g}. "
        "The estimate may be negative, so that it is unbiased; the limit is for a flat prior on r ≥ 0.",
    )
    caption = "The smaller masks keep the sky where the Galaxy is faintest. They share data, so they should agree "
    page.figure("likelihood", likelihood_figure(result), caption + "better than their errors.")
    page.section(
        "Residual", f"Compact residuals that stood out of the B modes and were subtracted: {result.compact_count}."
    )
    page.figure("residual", share_figure(result))

    page.section("EE", "It is not fitted.")
    page.figure("ee", ee_figure(result))
    page.section(
        "Maps",
        f"In {FRAME_NAMES[result.frame]} coordinates, with a {instrument.target_fwhm_arcmin:g}′ beam. Modes that the "
        "cut leaves ambiguous are shown as E, so B is fainter near the edge. The bandpowers don't use these maps.",
    )
    panels = [Panel(name, values) for name, values in zip("EBQU", [*result.eb, *result.cmb], strict=True)]
    page.figure("maps", sky_maps(panels, kept=result.kept, columns=2))
    if (calibration := result.calibration.plain()) and calibration["corrected"]:
        page.section("Calibration", "The bands disagreed on the CMB that they share, and have been corrected.")
        page.table(*calibration_table(calibration))
    if result.inputs:
        page.section("Inputs")
        page.table(["file or name"], [[path] for path in result.inputs])
    return page
