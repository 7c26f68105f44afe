"""The report of `cmbnet reconstruct`."""

from collections.abc import Mapping

from cmbnet.cutsky.ranking import Ranking
from cmbnet.cutsky.study import Study
from cmbnet.report import cutsky_figures as figures
from cmbnet.report.page import Page
from cmbnet.report.text import Cell, show
from cmbnet.resources import describe_cpu
from cmbnet.sphere.transforms import nside_of


def ranking_table(ranking: Ranking) -> tuple[list[str], list[list[Cell]]]:
    """The header and rows of the estimators, best first."""
    best_from = {score.method: level for level, score in ranking.crossovers()}
    rows: list[list[Cell]] = [
        [
            score.method.label,
            *(round(value, 3) for value in (score.z(), score.bias2, score.z(0))),
            score.method.leak_free,
            best_from.get(score.method),
        ]
        for score in ranking.scores
    ]
    return ["estimator", "Z, µK²", "bias², µK²", "variance, µK²", "leak-free", "best from level"], rows


def reconstruction_page(study: Study, *, name: str, template: str, facts: Mapping[str, Cell]) -> Page:
    """`name` is the map's, `template` describes the residuals, and `facts` are further ones to list."""
    method, sky, score = study.estimator.method, study.sky, study.score
    nside = nside_of(sky.values)
    page = Page(
        f"The largest scales of {name}",
        facts={
            **facts,
            "estimator": method.label,
            "residuals": template,
            "Nside": nside,
            "beam removed": f"{sky.response.fwhm_arcmin:g}′",
        },
        stamp=f"{name:.60}, Nside {nside}, {describe_cpu()}",
    )
    page.headline(
        {
            "modes": f"{study.modes.size}, ℓ = 2 to {method.lmax}",
            "sky kept": f"{sky.mask.mean():.1%}",
            "total error variance": f"{show(score.z(0))} µK²",
            "Z with these residuals": f"{show(score.z())} µK²",
        }
    )
    if not method.leak_free:
        page.text("This estimator reads the map inside the cut, so any foregrounds there bias it.", warning=True)

    page.section("Reconstruction", "The map's monopole and dipole are marginalised, and its beam is removed.")
    page.figure("alm", figures.coefficients(study), "Real harmonic coefficients. The bars are 1σ, without any bias.")
    page.figure("maps", figures.maps(study), f"The kept sky, and each estimator's map of 2 ≤ ℓ ≤ {method.lmax}.")

    page.section(
        "Errors",
        f"Z is the sum over modes of bias² + variance. The bias is that of the residuals: {template}. "
        "The variance comes from the sky hidden by the cut, from smaller scales and from noise.",
    )
    page.table(
        *ranking_table(study.ranking),
        "An estimator is the best from its level, a multiple of the residuals' amplitude, up to the next one's.",
    )
    for reason in study.ranking.unavailable:
        page.text(f"Not compared: {reason}.", warning=True)
    page.figure("bias", figures.bias(study), "Leak-free estimators get no bias from residuals inside the cut.")
    page.figure("deviation", figures.deviation(study), "A Galactic cut hides most from the modes with |m| near ℓ.")
    if len(study.ranking.scores) > 1:
        page.figure("contamination", figures.contamination(study), "At the dotted lines the best estimator changes.")
    if study.scan:
        caption = (
            f"The paper's setting, with cells at Nside {method.nside} and its formula for the variance. "
            "A top-hat extends the cut by half its diameter."
        )
        page.figure("diameter", figures.diameters(study), caption)

    if spectrum := study.spectrum:
        page.section("Power spectrum", "The quadratic maximum-likelihood estimate reads nothing inside the cut.")
        page.figure("qml", figures.power(spectrum), "The bars are 1σ for the theory, cosmic variance included.")
        rows = zip(spectrum.ell, spectrum.cl, spectrum.sigma, spectrum.theory, strict=True)
        page.table(["ℓ", "C_ℓ, µK²", "σ, µK²", "theory, µK²"], rows)
    return page
