"""What `cmbnet reconstruct` prints, and its report repeats."""

from cmbnet.cutsky.ranking import Ranking
from cmbnet.cutsky.reconstruction import Reconstruction
from cmbnet.report.text import Cell, columns, show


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


def map_facts(result: Reconstruction) -> dict[str, str]:
    """What was found out about the map, on which the errors rest."""
    response, sources = result.response, result.sky.source_fraction
    return {
        "beam removed": f"{response.fwhm_arcmin:g}′" + ", measured from the map" * result.beam_measured,
        "noise in the errors": f"{response.noise_uk_arcmin:g} µK·′",
        "cut around bright sources": f"{100 * sources:.2g}% of the sky" if sources else "nothing",
        "χ² per mode": f"{result.chi2:.2f} ± {(2 / result.modes.size) ** 0.5:.2f}",
    }


def summary(result: Reconstruction) -> str:
    """The facts, the ranking and the chosen estimator's errors."""
    method = result.estimator.method
    lines = [f"{name}: {fact}" for name, fact in map_facts(result).items()]
    lines += [f"residuals: {result.residuals.description}", columns(*ranking_table(result.ranking))]
    lines += [f"Not compared: {reason}" for reason in result.ranking.unavailable]
    used = f"{result.modes.size} modes up to ℓ = {method.lmax}, Z = {show(result.score.z())} µK²"
    return "\n".join([*lines, f"Used {method.label}: {used}"])
