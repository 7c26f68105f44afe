"""An evaluation from start to end, one sky at a time."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from cmbnet.cleaners.protocol import Cleaned
from cmbnet.errors import CmbnetError
from cmbnet.evaluation import methods, record
from cmbnet.evaluation.checks import checks
from cmbnet.evaluation.large_scales import LargeScales
from cmbnet.evaluation.pixels import Regions
from cmbnet.evaluation.scorer import Scorer, Trial
from cmbnet.evaluation.spectra import View
from cmbnet.ilc import METHODS
from cmbnet.inference import Model
from cmbnet.metrics.maps import ZONE_CENTRES_DEG, Offsets
from cmbnet.metrics.moments import Moments
from cmbnet.resources import require_memory
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator, open_skies
from cmbnet.simulation.survey import Survey
from cmbnet.sky.settings import Sky
from cmbnet.sphere.masks import read_mask

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    """The first test sky, for pictures."""

    maps: np.ndarray
    truth: np.ndarray
    cleaned: Cleaned
    residuals: dict[str, np.ndarray]
    """Of each method, without monopole and dipole."""


@dataclass(frozen=True)
class Evaluation:
    """`metrics` is plain data, as docs/evaluation.md describes it; `survey` is the one that was tested on."""

    metrics: dict[str, Any]
    survey: Survey
    example: Example


def evaluate(
    models: Model | Sequence[Model],
    *,
    data_dir: Path,
    sky: Sky | None = None,
    skies: int | None = None,
    baselines: Sequence[str] = METHODS,
    mask: str | None = None,
    analysis_mask: str = "galactic",
    paired_skies: int = 3,
    seed: int | None = None,
) -> Evaluation:
    """Score a model, or a Q and a U model together, beside the `baselines`.

    `sky`, `skies` and `seed` replace the model's own. `mask` hides sky from every method and every score, while
    `analysis_mask` applies only to the masked spectra. The first `paired_skies` are cleaned five more times.
    """
    models = methods.ordered(models if isinstance(models, Sequence) else [models])
    if unknown := [name for name in baselines if name not in METHODS]:
        raise CmbnetError(f"there is no baseline {unknown[0]}: choose from {', '.join(METHODS)}")
    if paired_skies < 2 and paired_skies != 0:
        raise CmbnetError(f"paired_skies is {paired_skies}: error bars need 2 or more, and 0 leaves those checks out")
    survey = methods.tested_survey(models, sky=sky, skies=skies, mask=mask, seed=seed)
    stack_bytes = 48 * survey.nside**2 * len(survey.stokes)
    require_memory(stack_bytes * (8 * len(survey.observed.bands) + 30), f"evaluation at Nside {survey.nside}")
    clear = survey.kept() & read_mask(analysis_mask, survey.nside, stokes=survey.stokes)
    setup = record.setup(models, survey, paired_skies=paired_skies)
    logger.info("Testing %s on %d %s skies at Nside %d", setup["model"], survey.skies.test, setup["sky"], survey.nside)

    regions = Regions(survey)
    views = {"kept": View(survey, regions.kept)}
    # A mask that cuts nothing adds nothing, and one that leaves scraps of a patch gives no usable spectrum.
    if 0.25 * regions.kept.size < clear.sum() < regions.kept.size:
        views["masked"] = View(survey, Offsets(clear, dipole=survey.spin == 0))
    cleaners = {setup["model"]: methods.network(models, survey)}
    cleaners |= {name: methods.baseline(name, survey) for name in baselines}
    scorers = [Scorer(name, method, survey.fields, regions, views) for name, method in cleaners.items()]
    inputs, large_scales = Moments(), LargeScales(survey, clear)

    test_skies = _TestSkies(survey, data_dir, views)
    for index in tqdm(range(survey.skies.test), desc="evaluating", unit="sky"):
        trial = test_skies.trial(index)
        inputs.add([regions.zones.mean_square(methods.fields_of(band, survey)) for band in trial.maps])
        paired = index < paired_skies
        scored = _score(trial, scorers, test_skies.cmb(index) if paired else None)
        # Polarization's spectra come from the splits, so they need every sky.
        if paired or (paired_skies and survey.fields == "QU"):
            # With noise n in the sky and an independent draw m, n + m and n - m are the noise of two half missions.
            other_noise = test_skies.noise(index, draw=1)
            halves = [trial.maps + other_noise, trial.maps - other_noise]
            scorers[0].score_halves(trial, halves, methods.nulled(halves, survey))
        large_scales.add(scored.residuals[setup["model"]])
        if index == 0:
            example = scored

    scores = {scorer.name: scorer.summary() for scorer in scorers}
    metrics = {
        **record.headline(scores, setup["model"]),
        **setup,
        "sky_fraction": regions.kept.region.mean(),
        "masked_sky_fraction": clear.mean() if "masked" in views else None,
        "checks": checks(scores[setup["model"]], survey.nside),
        "low_ell": large_scales.summary(),
        "latitude_deg": ZONE_CENTRES_DEG,
        "input_latitude_rms_uk": dict(zip(survey.observed.names, np.sqrt(inputs.mean), strict=True)),
        "methods": scores,
    }
    return Evaluation(record.plain(metrics), survey, example)


def _score(trial: Trial, scorers: list[Scorer], cmb: np.ndarray | None) -> Example:
    """Run every method on one sky. The first scorer is the network's, which alone gets the further trials."""
    results = {scorer.name: scorer.score(trial) for scorer in scorers}
    network = scorers[0]
    if cmb is not None:
        for scorer in scorers:
            scorer.score_response(trial, cmb, results[scorer.name][0])
        network.score_boosted_response(trial, cmb)
    residuals = {name: residual for name, (_, residual) in results.items()}
    return Example(trial.maps, trial.truth, results[network.name][0], residuals)


class _TestSkies:
    """The test split with its fixed noise, simulated if `data_dir` doesn't hold it."""

    def __init__(self, survey: Survey, data_dir: Path, views: dict[str, View]) -> None:
        self._survey, self._views, self._layout = survey, views, survey.layout()
        self._noise = open_noise(survey, data_dir)
        self._skies = open_skies(survey, "test", data_dir)
        self._simulator = Simulator(survey)

    def trial(self, index: int) -> Trial:
        sky, target = map(self._layout.unflatten, self._skies.read(index))
        return Trial(sky + self.noise(index), methods.fields_of(target, self._survey), self._views)

    def noise(self, index: int, *, draw: int = 0) -> np.ndarray:
        return self._noise.draw("test", index, draw)

    def cmb(self, index: int) -> np.ndarray:
        return self._simulator.cmb("test", index)[0]
