"""Evaluation against closed forms, with a stand-in for a network; then its report and `compare`."""

import copy
import csv
import json
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import healpy as hp
import numpy as np
import pytest

from cmbnet import ilc
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.cli import compare as compare_command
from cmbnet.cli import evaluate as evaluate_command
from cmbnet.errors import CmbnetError
from cmbnet.evaluation import evaluate
from cmbnet.evaluation.scorer import BOOSTED_POWER
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.io.atomic import write_json
from cmbnet.report.evaluation import write_evaluation
from cmbnet.report.runs import read_runs
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator
from cmbnet.simulation.survey import Counts, Region, Survey
from cmbnet.sky import cmb
from cmbnet.sky.settings import Sky
from cmbnet.sphere.masks import galactic_mask

NSIDE = 32
DEPTH, POL_DEPTH = 1500.0, 10.0
PIXEL_ARCMIN = hp.nside2resol(NSIDE, arcmin=True)


def survey_of(skies=2, *, name="toy", **changes):
    bands = tuple(
        Band(name=f"{ghz}", ghz=ghz, fwhm_arcmin=90, depth_uk_arcmin=DEPTH, pol_depth_uk_arcmin=POL_DEPTH)
        for ghz in (100, 143)
    )
    instrument = Instrument(name=name, bands=bands, target_fwhm_arcmin=90)
    return Survey(instrument=instrument, nside=NSIDE, skies=Counts(train=1, val=1, test=skies), **changes)


@dataclass
class Average:
    """`response` of the bands' mean, whose stated error is the noise in that mean."""

    survey: Survey
    response: object = np.positive
    name: str = "average"
    provenance: dict = field(default_factory=lambda: {"experiment": "toy", "scale": "quick"})

    def fit(self, observations):
        maps, kept = observations.maps, observations.kept
        rows = [self.survey.stokes.index(each) for each in self.survey.fields]
        cleaned = self.response(maps.mean(axis=0))[rows] * kept
        sigma = (POL_DEPTH if self.survey.spin else DEPTH) / PIXEL_ARCMIN / 2**0.5
        return Fitted(Cleaned(cleaned, kept, np.full_like(cleaned, sigma), np.arange(kept.size) % 4 == 0))


def without_galaxy(models, folder, baselines=(), **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Simulator, "simulate", Simulator.cmb)
        return evaluate(models, data_dir=folder, baselines=baselines, **options)


def arrays(spectrum, *keys):
    return [np.array(spectrum[key], float) for key in keys]


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """CMB and white noise only, for which every score has a closed form."""
    return without_galaxy(Average(survey_of(24)), tmp_path_factory.mktemp("data"), paired_skies=24).metrics


@pytest.fixture(scope="module")
def galactic(tmp_path_factory):
    """A model that loses a tenth of the CMB and removes no foreground, beside the ILCs."""
    model = Average(survey_of(name="<i>toy $x^$"), lambda maps: 0.9 * maps)
    return evaluate(model, data_dir=tmp_path_factory.mktemp("data"))


def test_white_noise_has_its_mse_coverage_and_no_seam(noisy):
    variance = (DEPTH / PIXEL_ARCMIN) ** 2 / 2
    scores = noisy["methods"]["average"]
    for key in ("mse_uk2", "high_latitude_mse_uk2", "raw_mse_uk2", "median_mse_uk2"):
        assert noisy[key] == pytest.approx(variance, rel=0.01)
    np.testing.assert_allclose(scores["latitude_rms_uk"], variance**0.5, rtol=0.05)
    for region in ("low_latitude", "high_latitude"):
        assert scores["coverage"][region] == pytest.approx({"68": 0.68, "95": 0.95}, abs=0.005)
    assert noisy["outside_training_fraction"] == 0.25
    assert scores["training_range"]["outside"]["rms_uk"] == pytest.approx(variance**0.5, rel=0.01)
    holds = {name: check["holds"] for name, check in noisy["checks"].items()}
    assert holds["seams"] and holds["coverage_68_low_latitude"] and holds["transfer"]
    assert not holds["outside_errors"]


@pytest.mark.parametrize("view", ["kept", "masked"])
def test_white_noise_has_its_bias_and_scatter_and_splits_lose_the_bias(noisy, view):
    spectrum = noisy["methods"]["average"]["spectra"][view]["TT"]
    ell, true, bias, scatter = arrays(spectrum, "ell", "true_dl_uk2", "bias_dl_uk2", "scatter_over_cosmic_variance")
    every = np.arange(3 * NSIDE)
    to_dl = every * (every + 1) / (2 * np.pi)
    signal = np.interp(ell, every, to_dl * cmb.fiducial_spectra(every[-1])[0])
    beam = hp.gauss_beam(np.radians(1.5), every[-1])
    noise = np.interp(ell, every, to_dl * np.radians(DEPTH / 60) ** 2 / 2 / beam**2)
    part = (ell > 30) & (ell <= 2 * NSIDE)
    assert np.mean((true / signal)[part]) == pytest.approx(1, abs=0.04)
    assert np.mean((bias / noise)[part]) == pytest.approx(1, abs=0.1)
    expected = np.sqrt(2 * noise / signal + (noise / signal) ** 2)
    assert np.mean((scatter / expected)[part]) == pytest.approx(1, abs=0.15)

    centres, left, avoided = arrays(spectrum["splits"], "ell", "bias_dl_uk2", "noise_dl_uk2")
    part = (centres > 30) & (centres <= 2 * NSIDE)
    assert np.mean((avoided / np.interp(centres, ell, noise))[part]) == pytest.approx(1, abs=0.05)
    assert np.mean((left / avoided)[part]) == pytest.approx(0, abs=0.1)


def test_paired_runs_see_a_lost_signal_through_the_galaxy(galactic):
    spectrum = galactic.metrics["methods"]["average"]["spectra"]["kept"]["TT"]
    paired, boosted, plain = arrays(spectrum, "transfer", "boosted_transfer", "cross_over_true")
    np.testing.assert_allclose([paired, boosted], 0.9, atol=1e-3)
    assert np.abs(plain - 0.9).max() > 0.05
    check = galactic.metrics["checks"]["transfer"]
    assert check["value"] == pytest.approx(10, abs=0.1) and not check["holds"]


def test_without_paired_skies_the_report_leaves_their_checks_out(tmp_path):
    evaluation = without_galaxy(Average(survey_of()), tmp_path, paired_skies=0)
    checks = evaluation.metrics["checks"].keys()
    assert "scatter" in checks and not checks & {"transfer", "boosted_transfer", "split_bias"}
    assert "cleaned apart" not in write_evaluation(evaluation, tmp_path).read_text(encoding="utf-8")


def test_a_brighter_cmb_exposes_saturation(tmp_path):
    metrics = without_galaxy(Average(survey_of(), lambda maps: np.clip(maps, -180, 180)), tmp_path).metrics
    paired, boosted = arrays(metrics["methods"]["average"]["spectra"]["kept"]["TT"], "transfer", "boosted_transfer")
    assert 1 - boosted.mean() > 3 * (1 - paired.mean()) > 0


def test_the_brighter_cmb_is_30_percent_above_any_in_training():
    simulator = Simulator(survey_of())
    power = np.array([cmb.spectra(simulator.cosmology("train", i), 1000)[0, 2:] for i in range(300)])
    assert (BOOSTED_POWER * np.percentile(power, 5, axis=0) > 1.3 * power.max(axis=0)).all()


def test_baselines_are_scored_as_healpy_would_on_the_same_skies(galactic, tmp_path):
    survey = galactic.survey
    beams, target = survey.observed.beams(survey.lmax), survey.observed.target_beam(survey.lmax)
    sky, truth = Simulator(survey).simulate("test", 1)
    maps = sky + open_noise(survey, tmp_path).draw("test", 1)
    assert list(galactic.metrics["methods"]) == ["average", *ilc.METHODS]
    for method in ilc.METHODS:
        residual = (ilc.clean(maps, beams, target, method=method) - truth)[0].astype(float)
        expected = np.mean(hp.remove_dipole(residual) ** 2)
        assert galactic.metrics["methods"][method]["sky_mse_uk2"][1] == pytest.approx(expected, rel=1e-3)
    best = min(galactic.metrics["methods"][method]["mse_uk2"] for method in ilc.METHODS)
    assert galactic.metrics["best_baseline_mse_uk2"] == best


def test_low_ell_accuracy_is_the_residuals_own_power(galactic):
    ell, power = arrays(galactic.metrics["methods"]["average"]["spectra"]["kept"]["TT"], "ell", "residual_dl_uk2")
    expected = np.sum((power * 2 * np.pi * (2 * ell + 1) / (ell * (ell + 1)))[ell < 10.5])
    assert galactic.metrics["low_ell"]["full_sky_z_uk2"] == pytest.approx(expected, rel=0.02)


def test_q_and_u_together_score_as_one_model_of_both(tmp_path):
    q, u, both = (Average(survey_of(4, fields=each, region=Region(face=0))) for each in ("Q", "U", "QU"))
    pair, joint, alone = (without_galaxy(models, tmp_path) for models in ([u, q], both, u))
    scores = [each.metrics["methods"]["average"] for each in (pair, joint, alone)]
    assert scores[0]["spectra"] == scores[1]["spectra"]
    assert scores[0]["field_mse_uk2"]["U"] == pytest.approx(scores[2]["mse_uk2"])
    assert pair.metrics["mse_uk2"] == pytest.approx((POL_DEPTH / PIXEL_ARCMIN) ** 2 / 2, rel=0.05)
    assert [list(each["spectra"]["kept"]) for each in scores[1:]] == [["EE", "BB"], ["UU"]]
    assert scores[0]["spectra"]["kept"]["EE"]["splits"]["skies"] == 4
    assert {"mean_ee", "mean_bb"} <= pair.metrics["checks"].keys() and "seams" not in pair.metrics["checks"]
    assert pair.metrics["low_ell"] is None and pair.metrics["methods"]["average"]["latitude_rms_uk"][0] is None
    write_evaluation(pair, tmp_path / "out")
    assert {"maps_Q.png", "maps_U.png", "splits.png"} <= {path.name for path in (tmp_path / "out/figures").iterdir()}


def test_baselines_that_share_their_transforms_score_as_they_do_alone(tmp_path):
    model, options = Average(survey_of(2)), {"data_dir": tmp_path, "paired_skies": 2, "analysis_mask": None}
    together, alone = (evaluate(model, baselines=each, **options).metrics for each in (["ilc", "hilc"], ["hilc"]))
    assert together["methods"]["hilc"]["spectra"] == alone["methods"]["hilc"]["spectra"]
    assert list(alone["methods"]["hilc"]["spectra"]) == ["kept"] and alone["low_ell"] is None


def test_options_change_the_test_and_are_recorded(tmp_path):
    model = Average(survey_of(5, sky=Sky(kind="fixed")))
    masked = evaluate(model, data_dir=tmp_path, baselines=[], skies=2, mask="galactic", seed=7).metrics
    assert masked["sky_fraction"] == pytest.approx(galactic_mask(NSIDE).mean(), rel=1e-5)
    assert (masked["skies"], masked["seed"], masked["galaxy_seen_in_training"]) == (2, 7, True)
    assert list(masked["methods"]["average"]["spectra"]) == ["kept"] and masked["best_baseline"] is None
    other = evaluate(model, data_dir=tmp_path, baselines=[], skies=2, mask="galactic", sky=Sky()).metrics
    assert (other["sky"], other["training_sky"], other["galaxy_seen_in_training"]) == ("random", "fixed", False)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([Average(survey_of())] * 2, {}, "can't be scored together"),
        ([Average(survey_of(fields="Q")), Average(survey_of(fields="U", bands=("100",)))], {}, "differ in bands"),
        (Average(survey_of()), {"baselines": ["smica"]}, "no baseline smica"),
        (Average(survey_of()), {"baselines": ["ilc", "ilc"]}, "two methods are called ilc"),
        (Average(survey_of()), {"baselines": [{"_target_": "fractions.Fraction"}]}, "is no Cleaner"),
        (Average(survey_of()), {"baselines": [{"_target_": "absent.Method"}]}, "absent.Method can't be built"),
        (Average(survey_of()), {"skies": 10**10}, "GB"),
        (Average(survey_of()), {"skies": 1}, "skies.test"),
        (Average(survey_of()), {"analysis_mask": "absent.fits"}, "absent.fits"),
    ],
)
def test_bad_requests_are_refused_before_simulating(models, options, message, tmp_path):
    with pytest.raises(CmbnetError, match=message):
        evaluate(models, data_dir=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_mask_may_be_an_array_at_any_nside(tmp_path):
    north = hp.pix2vec(2 * NSIDE, np.arange(48 * NSIDE**2))[2] > 0
    masks = {"mask": north.astype(np.uint8), "analysis_mask": galactic_mask(NSIDE).astype(float)}
    metrics = without_galaxy(Average(survey_of()), tmp_path, paired_skies=0, **masks).metrics
    kept = hp.ud_grade(north.astype(float), NSIDE) == 1
    assert metrics["sky_fraction"] == pytest.approx(kept.mean(), rel=1e-5)
    assert metrics["masked_sky_fraction"] == pytest.approx((kept & galactic_mask(NSIDE)).mean(), rel=1e-5)


class FirstBand:
    """A careless method, which overwrites its input."""

    def __init__(self, name, holes=0):
        self.name, self.holes = name, holes

    def fit(self, observations):
        cmb = observations.maps[0].copy()
        observations.maps[:] = 0
        observations.kept[: self.holes] = False
        return Fitted(Cleaned(cmb, observations.kept))


def test_a_users_cleaners_get_the_same_sky_and_must_clean_all_of_it(tmp_path):
    baselines = [FirstBand("one"), FirstBand("two")]
    scores = without_galaxy(Average(survey_of()), tmp_path, baselines=baselines).metrics["methods"]
    assert scores["one"]["mse_uk2"] == scores["two"]["mse_uk2"] == pytest.approx((DEPTH / PIXEL_ARCMIN) ** 2, rel=0.03)
    with pytest.raises(CmbnetError, match="holed left out 7 pixels"):
        without_galaxy(Average(survey_of()), tmp_path, baselines=FirstBand("holed", 7))


def test_a_diverged_model_is_an_error(tmp_path):
    with pytest.raises(CmbnetError, match="average gave NaN"):
        without_galaxy(Average(survey_of(), lambda maps: maps * np.nan), tmp_path)


def test_the_command_needs_a_checkpoint_and_a_folder_to_write_to(tmp_path):
    config = {"ckpt": None, "data_dir": "data", "skies": None, "paired_skies": 3, "baselines": "nilc", "seed": None}
    config |= {"mask": None, "analysis_mask": "galactic"}
    file = tmp_path / "file"
    file.touch()
    for ckpt, message in {None: "give ckpt=", str(tmp_path): "neither a checkpoint", str(file): "another out="}.items():
        with pytest.raises(CmbnetError, match=message):
            evaluate_command.run(config | {"ckpt": ckpt}, file / "out")


def test_the_report_is_self_contained_and_keeps_names_as_text(galactic, tmp_path):
    page = write_evaluation(galactic, tmp_path).read_text(encoding="utf-8")
    assert json.loads((tmp_path / "metrics.json").read_text()) == galactic.metrics
    figures = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert figures >= {"maps_T", "cutouts_T", "latitude", "spectrum", "scatter", "transfer", "bias", "splits", "bands"}
    assert page.count("data:image/png") == len(figures)
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "&lt;i&gt;toy $x^$" in page and "<i>" not in page


def test_the_manual_names_every_key(galactic):
    def keys(value):
        pairs = value.items() if isinstance(value, dict) else ()
        return {name for key, item in pairs for name in (key, *(() if key in skipped else keys(item)))}

    skipped = {"input_latitude_rms_uk", "field_mse_uk2"}
    manual = (Path(__file__).parents[1] / "docs" / "evaluation.md").read_text(encoding="utf-8")
    assert keys(galactic.metrics) - set(re.findall(r"`(\w+)`", manual)) == {"average"}


def test_compare_needs_only_metrics_and_keeps_names_as_text(galactic, noisy, tmp_path):
    awkward = copy.deepcopy(noisy)
    awkward["provenance"][0]["experiment"] = "=1+1 <b> $_$"
    write_json(tmp_path / "sweep/10/metrics.json", galactic.metrics)
    write_json(tmp_path / "sweep/2/metrics.json", awkward)
    write_json(tmp_path / "sweep/prediction/metrics.json", {"rms_uk": 1})
    script = (
        "import sys, pathlib; from cmbnet.cli.compare import run;"
        "run({'runs': 'sweep', 'seed': 0}, pathlib.Path('out')); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with (tmp_path / "out/summary.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [(row["run"], row["experiment"]) for row in rows] == [("2", "'=1+1 <b> $_$"), ("10", "toy")]
    assert [float(row["mse_uk2"]) for row in rows] == [noisy["mse_uk2"], galactic.metrics["mse_uk2"]]
    assert [bool(row["nilc_mse_uk2"]) for row in rows] == [False, True]
    assert "=1+1 &lt;b&gt; $_$" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_compare_says_what_is_wrong(noisy, tmp_path):
    write_json(tmp_path / "run/metrics.json", noisy)
    write_json(tmp_path / "newer/metrics.json", noisy | {"format_version": 99})
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.json").write_text("{")
    cases = {"absent": "doesn't exist", "empty": "holds no", "newer": "format 99", "cut.json": "not JSON"}
    for name, message in cases.items():
        with pytest.raises(CmbnetError, match=message):
            read_runs([tmp_path / "run", tmp_path / name])
    assert list(read_runs([tmp_path / "run"] * 2)) == ["run"]
    with pytest.raises(CmbnetError, match="holds the results of `cmbnet evaluate`"):
        compare_command.run({"runs": str(tmp_path / "run"), "seed": 0}, tmp_path / "run")
