"""An evaluation from start to end, one sky at a time."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from cmbnet.cleaners.protocol import Cleaned, Cleaner
from cmbnet.errors import CmbnetError
from cmbnet.evaluation import record
from cmbnet.evaluation.checks import checks
from cmbnet.evaluation.contenders import Baseline, Models, QuPair, build_baselines, load_models
from cmbnet.evaluation.large_scales import LargeScales
from cmbnet.evaluation.pixels import Regions
from cmbnet.evaluation.scorer import Bands, Scorer
from cmbnet.evaluation.spectra import RegionSpectra
from cmbnet.evaluation.trials import MaskSource, Trial, Trials, fields_of, kept_within, tested_survey
from cmbnet.ilc import METHODS
from cmbnet.metrics.maps import ZONE_CENTRES_DEG
from cmbnet.metrics.moments import Moments
from cmbnet.resources import require_memory
from cmbnet.simulation.survey import Survey
from cmbnet.sky.settings import Sky
from cmbnet.sphere.offsets import Offsets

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
    models: Models,
    *,
    data_dir: Path | str = "data",
    sky: Sky | Mapping[str, Any] | str | None = None,
    skies: int | None = None,
    baselines: Baseline | Sequence[Baseline] = METHODS,
    mask: MaskSource | None = None,
    analysis_mask: MaskSource | None = "galactic",
    paired_skies: int = 3,
    seed: int | None = None,
    network: Any = None,
    labels: Mapping[str, str] | None = None,
) -> Evaluation:
    """Score a model or checkpoint, or one for Q and one for U together, beside the `baselines`.

    `sky`, `skies` and `seed` replace the model's own. `mask` hides sky from every method and every score, while
    `analysis_mask` applies only to the masked spectra and the cut-sky estimators, which None leaves out. The first
    `paired_skies` are cleaned five more times.
    `network` goes to `load_model`, and `labels` become columns of `cmbnet compare`.
    """
    if paired_skies < 2 and paired_skies != 0:
        raise CmbnetError(f"paired_skies is {paired_skies}: error bars need 2 or more, and 0 leaves those checks out")
    loaded = load_models(models, network=network)
    model: Cleaner = QuPair(*loaded) if len(loaded) == 2 else loaded[0]
    cleaners = [model, *build_baselines(baselines, beside=model.name)]
    survey = tested_survey(loaded, sky=sky, skies=skies, mask=mask, seed=seed)
    stack_bytes = 48 * survey.nside**2 * len(survey.stokes)
    require_memory(stack_bytes * (8 * len(survey.observed.bands) + 30), f"evaluation at Nside {survey.nside}")
    clear = np.zeros_like(survey.kept())
    if analysis_mask is not None:
        clear = kept_within(survey, analysis_mask, name="analysis_mask")
    trials = Trials(survey, Path(data_dir).expanduser())
    setup = record.setup(model.name, loaded, survey, paired_skies=paired_skies)
    logger.info("Testing %s on %d %s skies at Nside %d", model.name, survey.skies.test, setup["sky"], survey.nside)

    regions = Regions(survey)
    spectra = {"kept": RegionSpectra(survey, regions.kept)}
    # A mask that cuts nothing adds nothing, and one that leaves scraps of a patch gives no usable spectrum.
    if 0.25 * regions.kept.size < clear.sum() < regions.kept.size:
        spectra["masked"] = RegionSpectra(survey, Offsets(clear, dipole=survey.spin == 0))
    scorers = [Scorer(cleaner, survey.fields, regions, spectra) for cleaner in cleaners]
    inputs, large_scales = Moments(), LargeScales(survey, clear)

    for index in tqdm(range(survey.skies.test), desc="evaluating", unit="sky"):
        trial = trials.trial(index, spectra)
        inputs.add([regions.zones.mean_square(fields_of(band, survey)) for band in trial.observations.maps])
        paired = index < paired_skies
        # Polarization's spectra come from the splits, so they need every sky.
        split = paired or (paired_skies > 0 and survey.fields == "QU")
        cmb, difference = trials.cmb(index) if paired else None, trials.half_difference(index) if split else None
        scored = _score(trial, scorers, trials, cmb, difference)
        large_scales.add(scored.residuals[model.name])
        if index == 0:
            example = scored

    scores = {scorer.name: scorer.summary() for scorer in scorers}
    metrics = {
        **record.headline(scores, model.name),
        **setup,
        "labels": dict(labels or {}),
        "sky_fraction": regions.kept.region.mean(),
        "masked_sky_fraction": clear.mean() if "masked" in spectra else None,
        "checks": checks(scores[model.name], survey.nside),
        "low_ell": large_scales.summary(),
        "latitude_deg": ZONE_CENTRES_DEG,
        "input_latitude_rms_uk": dict(zip(survey.observed.names, np.sqrt(inputs.mean), strict=True)),
        "methods": scores,
    }
    return Evaluation(record.plain(metrics), survey, example)


def _score(
    trial: Trial, scorers: list[Scorer], trials: Trials, cmb: np.ndarray | None, half_difference: np.ndarray | None
) -> Example:
    """Run every method on one sky. The first scorer is the model's, which alone gets the further tests."""
    model, maps, bands = scorers[0], trial.observations.maps, Bands(trial)
    outcomes, residuals = zip(*(scorer.score(trial, bands) for scorer in scorers), strict=True)
    del bands  # with its transforms
    if half_difference is not None:
        halves = [maps + half_difference, maps - half_difference]
        model.score_halves(trial, outcomes[0], halves, trials.nulled(halves))
    if cmb is not None:
        model.score_boosted_transfer(trial, cmb)
        reversed_cmb = Bands(trial, -2 * cmb)
        for scorer, outcome in zip(scorers, outcomes, strict=True):
            scorer.score_transfer(trial, reversed_cmb, outcome.cleaned)
    by_name = {scorer.name: residual for scorer, residual in zip(scorers, residuals, strict=True)}
    return Example(maps, trial.truth, outcomes[0].cleaned, by_name)
