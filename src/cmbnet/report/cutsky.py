"""The report of `cmbnet reconstruct`."""

from pathlib import Path

from cmbnet.cutsky.reconstruction import Reconstruction
from cmbnet.report import cutsky_figures as figures
from cmbnet.report.cutsky_text import map_facts, ranking_table
from cmbnet.report.page import Page
from cmbnet.report.text import show
from cmbnet.resources import describe_cpu
from cmbnet.sphere.transforms import nside_of


def reconstruction_page(result: Reconstruction) -> Page:
    method, sky, score = result.estimator.method, result.sky, result.score
    nside, name, template = nside_of(sky.values), Path(sky.name).name, result.residuals.description
    page = Page(
        f"The largest scales of {name}",
        facts={
            **result.inputs,
            "estimator": method.label,
            "residuals": template,
            "Nside": nside,
            **map_facts(result),
        },
        stamp=f"{name:.60}, Nside {nside}, {describe_cpu()}",
    )
    page.headline(
        {
            "modes": f"{result.modes.size}, ℓ = 2 to {method.lmax}",
            "sky kept": f"{sky.mask.mean():.1%}",
            "total error variance": f"{show(score.z(0))} µK²",
            "Z with these residuals": f"{show(score.z())} µK²",
        }
    )
    if not method.leak_free:
        page.text("This estimator reads the map inside the cut, so any foregrounds there bias it.", warning=True)

    page.section("Reconstruction", "The map's monopole and dipole are marginalised, and its beam is removed.")
    page.figure("alm", figures.coefficients(result), "Real harmonic coefficients. The bars are 1σ, without any bias.")
    page.figure("maps", figures.maps(result), f"The kept sky, and each estimator's map of 2 ≤ ℓ ≤ {method.lmax}.")

    page.section(
        "Errors",
        f"Z is the sum over modes of bias² + variance. The bias is that of the residuals: {template}. "
        "The variance comes from the sky hidden by the cut, from smaller scales and from noise.",
    )
    page.table(
        *ranking_table(result.ranking),
        "An estimator is the best from its level, a multiple of the residuals' amplitude, up to the next one's.",
    )
    for reason in result.ranking.unavailable:
        page.text(f"Not compared: {reason}.", warning=True)
    page.figure("bias", figures.bias(result), "Leak-free estimators get no bias from residuals inside the cut.")
    page.figure("deviation", figures.deviation(result), "A Galactic cut hides most from the modes with |m| near ℓ.")
    if len(result.ranking.scores) > 1:
        page.figure("contamination", figures.contamination(result), "At the dotted lines the best estimator changes.")
    if result.scan:
        caption = (
            f"The paper's setting, with cells at Nside {method.nside} and its formula for the variance. "
            "A top-hat extends the cut by half its diameter."
        )
        page.figure("diameter", figures.diameters(result), caption)

    if spectrum := result.spectrum:
        page.section("Power spectrum", "The quadratic maximum-likelihood estimate reads nothing inside the cut.")
        page.figure("qml", figures.power(spectrum), "The bars are 1σ for the theory, cosmic variance included.")
        rows = zip(spectrum.ell, spectrum.cl, spectrum.sigma, spectrum.theory, strict=True)
        page.table(["ℓ", "C_ℓ, µK²", "σ, µK²", "theory, µK²"], rows)
    return page
