"""The report of an evaluation."""

from pathlib import Path

import numpy as np

from cmbnet.evaluation import Evaluation
from cmbnet.evaluation.checks import split_region
from cmbnet.io.atomic import write_json
from cmbnet.io.results import InputPaths, writing
from cmbnet.report import curves
from cmbnet.report.bands import band_choice
from cmbnet.report.maps import Panel, colour_limit, cutouts, sky_maps
from cmbnet.report.page import Page
from cmbnet.report.summary import Metrics, check_table, checks_held, method_table, stamp
from cmbnet.report.text import Cell, show
from cmbnet.simulation.survey import Survey


def write_evaluation(
    evaluation: Evaluation, out: Path | str, *, report: bool = True, command: str = "evaluate", inputs: InputPaths = ()
) -> Path:
    """Write metrics.json under `out`, and with `report`, report.html and figures/, as results of that `command`.

    Returns the page's path, or without one that of metrics.json.
    """
    with writing(out, command, inputs) as folder:
        write_json(folder / "metrics.json", evaluation.metrics)
        if report:
            _page(evaluation).write(folder)
    return Path(out, "report.html" if report else "metrics.json").expanduser()


def _page(evaluation: Evaluation) -> Page:
    metrics = evaluation.metrics
    title = f"{metrics['model']} on {metrics['instrument']}: {metrics['fields']} at Nside {metrics['nside']}"
    page = Page(title, facts=_facts(metrics), stamp=stamp(metrics))
    _scores(page, metrics)
    _maps(page, evaluation)
    _spectra(page, metrics)
    _errors(page, evaluation)
    _large_scales(page, metrics)
    _foregrounds(page, evaluation.survey)
    _bands(page, evaluation.survey)
    return page


def _facts(metrics: Metrics) -> dict[str, Cell]:
    facts: dict[str, Cell] = {
        "Test skies": f"{metrics['skies']} × {metrics['sky']}",
        "Training skies": metrics["training_sky"],
        "Galaxy seen in training": metrics["galaxy_seen_in_training"],
        "Bands": ", ".join(metrics["bands"]),
        "Beam": f"{metrics['target_fwhm_arcmin']:g}′",
        "Noise": f"{metrics['noise']} × {metrics['noise_level']:g}",
        "Sky kept": f"{100 * metrics['sky_fraction']:.3g}%",
        "Evaluated on": metrics["hardware"],
    }
    for key in dict.fromkeys(key for record in metrics["provenance"] for key in record):
        values = dict.fromkeys(
            str(record.get(key))[: 12 if key == "sha256" else None] for record in metrics["provenance"]
        )
        facts[{"trained_on": "Trained on", "sha256": "SHA-256"}.get(key, key.capitalize())] = " and ".join(values)
    return facts


def _scores(page: Page, metrics: Metrics) -> None:
    figures: dict[str, Cell] = {"MSE on all kept sky": f"{show(metrics['mse_uk2'])} µK²"}
    if metrics["high_latitude_mse_uk2"] is not None:
        figures["MSE at |b| > 20°"] = f"{show(metrics['high_latitude_mse_uk2'])} µK²"
    if metrics["best_baseline"]:
        figures[f"MSE of the best baseline, {metrics['best_baseline']}"] = (
            f"{show(metrics['best_baseline_mse_uk2'])} µK²"
        )
    page.headline(figures | {"checks hold": checks_held(metrics)})
    if metrics["galaxy_seen_in_training"]:
        page.text(
            "The test skies perturb the same Galaxy as the training skies, so the network may have memorised it. "
            "The ILCs have no such advantage. Evaluate with another sky= to see how it does on an unseen Galaxy.",
            warning=True,
        )
    elif metrics["galaxy_seen_in_training"] is False and metrics["sky"] == metrics["training_sky"]:
        page.text(
            "Each test Galaxy is new, but drawn from the same model as those in training. "
            "Evaluate with sky=pysm for a Galaxy that was made independently."
        )
    page.section("Scores", "Every method cleans the same skies, with the same noise, beam and mask.")
    offsets = "monopole and dipole are" if metrics["fields"] == "T" else "zero level is"
    page.table(
        *method_table(metrics),
        f"Means over {metrics['skies']} skies; ± is the standard error. The residual's {offsets} removed over each "
        "region, except in the raw MSE. The spectrum MSE is that of Dℓ, averaged over multipoles.",
    )
    page.figure(
        "latitude",
        curves.latitude_figure(metrics["methods"], metrics["input_latitude_rms_uk"]),
        "The rms in 18 bands of latitude, over all test skies.",
    )
    page.section("Checks", f"Whether the maps of {metrics['model']} can be trusted.")
    page.table(
        *check_table(metrics), "A check that this model or this region gives nothing to measure for is left out."
    )


def _maps(page: Page, evaluation: Evaluation) -> None:
    example, survey = evaluation.example, evaluation.survey
    kept, residuals = example.cleaned.kept, example.residuals
    page.section("Maps", "The first test sky, in Galactic coordinates. Grey is outside the region or masked.")
    for i, field in enumerate(survey.fields):
        truth, residual = example.truth[i], residuals[evaluation.metrics["model"]][i]
        limit, small = colour_limit(truth[kept]), colour_limit(residual[kept])
        panels = [
            Panel(f"True {field}", truth, limit),
            Panel(f"Recovered {field}", example.cleaned.cmb[i], limit),
            Panel("Residual", residual, small),
        ]
        band = len(example.maps) // 2
        observed = example.maps[band, survey.stokes.index(field)]
        seen = Panel(f"Input, band {survey.observed.names[band]}", observed - np.median(observed[kept]), 3 * limit)
        page.figure(
            f"maps_{field}", sky_maps([*panels[:2], seen, panels[2]], kept=kept), "Note the residual's own scale."
        )
        page.figure(f"cutouts_{field}", cutouts(panels, kept=kept), "3° × 3° cut-outs at five latitudes.")
        if len(residuals) > 1:
            rivals = [Panel(name, maps[i], small) for name, maps in residuals.items()]
            page.figure(
                f"residuals_{field}", sky_maps(rivals, kept=kept), f"Each method's {field} residual, on one scale."
            )


def _spectra(page: Page, metrics: Metrics) -> None:
    methods = metrics["methods"]
    regions = methods[metrics["model"]]["spectra"]
    page.section("Spectra", "Dℓ = ℓ(ℓ + 1) Cℓ / 2π with the beam removed, and on a cut sky with modes decoupled.")
    if metrics["fields"] in ("Q", "U"):
        page.text(
            f"{metrics['fields']} alone is analysed as a scalar map. For EE and BB, evaluate ckpt=[Q_RUN,U_RUN].",
            warning=True,
        )
    page.figure(
        "spectrum",
        curves.spectrum_figure(regions["kept"]),
        f"The spectrum of {metrics['model']}'s maps and of the true ones, averaged over the test skies. "
        "It includes the noise that is left in the map.",
    )
    region = split_region(regions)
    if splits := next(iter(regions[region].values())).get("splits"):
        page.figure(
            "splits",
            curves.spectrum_figure(regions[region], splits="splits"),
            f"The same without noise bias{', inside the mask' if region == 'masked' else ''}: two halves of the data "
            f"are cleaned apart and crossed, on {splits['skies']} skies. "
            "Error bars are one sky's: cosmic variance, and the scatter about its own truth.",
        )
    if "nulled_splits" in next(iter(regions[region].values())):
        page.figure(
            "nulled_splits",
            curves.spectrum_figure(regions[region], splits="nulled_splits"),
            "The same with less foreground bias: each cleaned half is crossed with a map of the other half from "
            "which the foregrounds are nulled, at the price of noise. The checks of EE and BB use these.",
        )
    page.figure("bias", curves.bias_figure(methods), "The mean over the test skies, with the noise that is left.")
    page.figure(
        "transfer",
        curves.transfer_figure(methods, boosted=True),
        "How much of the CMB comes through. A plain cross-spectrum uses all skies, with their chance correlations. "
        f"For paired runs, {metrics['paired_skies']} skies are cleaned again with the CMB reversed, so that "
        "foregrounds and noise drop out.",
    )
    masked = f" The mask keeps {metrics['masked_sky_fraction']:.1%} of the sky." if "masked" in regions else ""
    page.figure(
        "scatter",
        curves.scatter_figure(methods),
        f"The standard deviation over the test skies of recovered less true Dℓ, against cosmic variance.{masked}",
    )


def _errors(page: Page, evaluation: Evaluation) -> None:
    cleaned, metrics = evaluation.example.cleaned, evaluation.metrics
    if cleaned.sigma is None:
        return
    page.section("Error map", "The error that the model states for each pixel, against the one that it makes.")
    sigma, residual = cleaned.sigma[0], evaluation.example.residuals[metrics["model"]][0]
    pulls = np.divide(residual, sigma, out=np.zeros_like(sigma), where=sigma > 0)
    panels = [
        Panel(
            f"Stated 1σ error in {metrics['fields'][0]}", sigma, 3 * float(np.median(sigma[cleaned.kept])), signed=False
        ),
        Panel("Residual over it", pulls, 3, "σ"),
    ]
    page.figure(
        "errors", sky_maps(panels, kept=cleaned.kept), "Honest errors make the second map look the same everywhere."
    )
    if parts := metrics["methods"][metrics["model"]].get("training_range"):
        page.table(
            ["training range", "share of the kept sky, %", "rms residual, µK", "rms stated error, µK"],
            [[name, 100 * part["fraction"], part["rms_uk"], part["stated_rms_uk"]] for name, part in parts.items()],
            "Outside is where the sky is unlike any that the model was trained on.",
        )


def _large_scales(page: Page, metrics: Metrics) -> None:
    if not (low := metrics["low_ell"]):
        return
    page.section(
        "Large scales",
        f"The total error Z of the a_ℓm from ℓ = 2 to {low['lmax']}, if the cleaned map is used whole or with the "
        f"Galaxy cut away (Feeney et al. 2011). For this model the best is {low['best']}.",
    )
    page.table(
        ["estimator", "Z, µK²", "from residuals, µK²", "from the cut and noise, µK²"],
        [[each[key] for key in ("label", "z_uk2", "bias2_uk2", "variance_uk2")] for each in low["ranking"]],
        " ".join(["cmbnet reconstruct applies these estimators to a map.", *low["unavailable"]]),
    )


def _foregrounds(page: Page, survey: Survey) -> None:
    # Not for PySM's template, which a machine that has only the stored skies would have to download.
    if survey.sky.kind == "fixed" and survey.fields == "T":
        from cmbnet.report.galaxy import randomization_spectra

        page.section("Foregrounds", "What perturbing the template for each sky does to its components.")
        figure = randomization_spectra(survey.sky, {"simulated": survey.randomization}, survey.nside, keys=(0, 1))
        page.figure("foregrounds", figure, "Perturbing each pixel adds white noise, which shows at high ℓ.")


def _bands(page: Page, survey: Survey) -> None:
    if survey.noise.level > 0:
        page.section(
            "Bands", f"All of {survey.instrument.name}'s bands; this run uses {', '.join(survey.observed.names)}."
        )
        page.figure(
            "bands",
            band_choice(survey.instrument, spin=survey.spin, noise_level=survey.noise.level),
            "The CMB through each band's beam against its nominal white noise. "
            "The key gives the last multipole at which the CMB is the greater.",
        )
