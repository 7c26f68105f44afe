"""The shipped network, on skies that were made with healpy alone, and its training."""

import json
import logging

import healpy as hp
import many_components as many
import numpy as np
import planck_like as planck
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_surveys import survey

import cmbnet
from cmbnet.cleaners.builtin import SHIPPED
from cmbnet.cli.main import main
from cmbnet.errors import CmbnetError
from cmbnet.nets.corrector import PIECES, correction, guide_weights, pieces
from cmbnet.nets.fresh_noise import draw_turns, rephased
from cmbnet.prediction.response import response
from cmbnet.rng import generator
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.random_surveys import random_instrument
from cmbnet.simulation.skies import Simulator
from cmbnet.training.fit import train


@pytest.fixture(scope="module")
def result():
    return cmbnet.clean(planck.sky()[0], planck.INSTRUMENT, pixel_window=False)


def test_the_weights_are_small_and_saw_only_random_skies(compose):
    model, recipe = cmbnet.load_model("builtin"), compose("experiment=any_instrument")
    assert SHIPPED.stat().st_size < 5e6
    assert model.survey.sky.kind == "random"
    assert model.survey == recipe.survey and model.provenance["step"] == recipe.model.steps


def test_it_is_the_default_and_beats_the_needlet_ilc(result):
    maps, truth = planck.sky()
    ilc = cmbnet.clean(maps, planck.INSTRUMENT, method="nilc")
    assert result.method == "builtin" and not result.cleaned.outside.any()
    assert planck.error(result.cmb, truth) < 0.9 * planck.error(ilc.cmb, truth)
    errors = np.abs(hp.remove_dipole((result.cmb - truth)[0])) / result.cleaned.sigma[0]
    assert 0.5 < np.sqrt(np.mean(errors**2)) < 1.3  # this sky lacks the sources that σ allows for


@pytest.mark.parametrize("stokes", [1, 2])
def test_the_cmb_is_kept_whole_and_the_parts_add_up(stokes, tmp_path):
    maps, truth = planck.sky(stokes=stokes)
    whole = cmbnet.clean(maps, planck.INSTRUMENT, fields=["T", "QU"][stokes - 1], calibrate=False)
    whole.weights.write(tmp_path / "weights.npz")
    cmb = np.float32([planck.smoothed(planck._parts(0, stokes)[0], fwhm) for fwhm in planck.FWHM])
    alone, rest = (cmbnet.clean(part, weights=tmp_path).cmb for part in (cmb, maps - cmb))
    assert np.abs(alone + rest - whole.cmb).max() < 2e-3 * truth.std()
    assert np.sum(alone * truth) / np.sum(truth**2) == pytest.approx(1, abs=0.005)


def test_what_is_deprojected_is_absent():
    options = {"maps": many.sky()[1:], "instrument": many.INSTRUMENT, "bands": many.INSTRUMENT.names[1:]}
    free, held = (cmbnet.clean(**options, deproject=names) for names in ([], ["tsz"]))
    assert held.method == "builtin" and not held.cleaned.outside.any()
    left = [cmbnet.clean(many.alone("y")[1:], weights=each).cmb.std() for each in (free, held)]
    assert left[1] < 0.01 * many.alone("y")[2, 0].std() < left[0]


def test_the_reported_weights_predict_the_noise_that_is_left(result):
    sigmas = np.array(planck.DEPTH)[:, None] / hp.nside2resol(planck.NSIDE, arcmin=True)
    noise = sigmas * np.random.default_rng(1).standard_normal((4, planck.HIGH.size))
    measured = hp.anafast(cmbnet.clean(noise, weights=result, pixel_window=False).cmb[0])
    found = response(result)
    expected = found.noise_dl[0] * found.beam[0] ** 2 * 2 * np.pi / (found.ell * (found.ell + 1))
    small = (found.ell > 30) & (found.ell < 130)
    assert np.mean(measured[found.ell[small]] / expected[small]) == pytest.approx(1, abs=0.2)
    np.testing.assert_allclose(found.responses["cmb"], 1, atol=1e-3)


def test_a_patch_and_finer_pixels_than_the_beam_needs():
    wide = planck.INSTRUMENT.replace(target_fwhm_arcmin=220)
    truth, patch = planck.smoothed(planck._parts(0, 1)[0], 220), planck.XYZ[2] > 0.5
    found, ilc = (cmbnet.clean(planck.sky()[0], wide, mask=patch, method=method) for method in (None, "nilc"))
    assert found.weights.parts[0].treatment.combine.guides.nside == 32
    assert not found.cmb[0, ~patch].any() and (found.cleaned.sigma[0, patch] > 0).all()
    inner = planck.XYZ[2] > 0.6
    assert planck.error(found.cmb, truth, inner) < 1.05 * planck.error(ilc.cmb, truth, inner)


@pytest.mark.parametrize(
    ("options", "reason"), [({"nside": 16}, "Nside 16"), ({"bands": ["143"], "maps": planck.sky()[0][1:2]}, "1 band,")]
)
def test_outside_what_it_covers_it_is_the_ilc_and_says_so(options, reason, caplog):
    options = {"maps": planck.sky()[0], "instrument": planck.INSTRUMENT} | options
    with caplog.at_level(logging.WARNING):
        found = cmbnet.clean(**options)
    assert reason in caplog.text and found.summary()["outside_training"] == 1
    np.testing.assert_array_equal(found.cmb, cmbnet.clean(**options, method="nilc").cmb)


def test_ckpt_builtin_is_the_default_by_name(result, tmp_path):
    (tmp_path / "four.yaml").write_text(json.dumps(planck.INSTRUMENT.plain()))
    planck.write_bands(tmp_path, planck.sky()[0])
    options = ["predict", "ckpt=builtin", f"maps={tmp_path}/band_*.fits", "report=false", f"out={tmp_path}/out"]
    with pytest.raises(SystemExit, match="give instrument="):
        main(options)
    main([*options, f"instrument={tmp_path}/four.yaml", "pixel_window=false"])
    np.testing.assert_allclose(hp.read_map(tmp_path / "out/cmb.fits"), result.cmb[0], atol=0.05)
    assert json.loads((tmp_path / "out/metrics.json").read_text())["method"] == "builtin"


def test_tuning_starts_from_the_shipped_weights_for_any_bands(tiny, data_dir, tmp_path):
    sizes = ["nside=32", "skies.train=1", "skies.val=1", "model.steps=2", "model.lr=1e-6", "model.final_lr=1e-6"]
    tuned = cmbnet.load_model(train(tiny("init=builtin", "bands=[70,143,353]", *sizes), tmp_path, data_dir=data_dir))
    assert tuned.provenance["init"] == "builtin"
    weights = (list(model.network.parameters()) for model in (tuned, cmbnet.load_model("builtin")))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert cmbnet.clean(planck.sky()[0], planck.INSTRUMENT, model=tuned, nside=32).method == "any_instrument"
    with pytest.raises(CmbnetError, match="train the same"):
        train(tiny("init=builtin", "model=hybrid"), tmp_path / "other", data_dir=data_dir)


def test_the_experiment_trains_on_random_instruments(tiny, tmp_path):
    run = tiny("experiment=any_instrument", "nside=32", "skies.train=3", "skies.val=1", "model.steps=2")
    body = cmbnet.load_model(train(run, tmp_path / "run", data_dir=tmp_path / "data")).network.body
    assert body.head.weight.any() and (body.highest > body.lowest).sum() > 20
    assert [path.name.split("-")[0] for path in (tmp_path / "data").iterdir()] == ["any_instrument"]


@given(st.integers(0, 10**6), st.sampled_from([32, 128, 512]), st.booleans())
def test_random_instruments_span_what_the_network_serves(seed, nside, polarized):
    ghz = [band.ghz for band in random_instrument(generator(seed, "test"), nside, polarized=polarized).bands]
    assert 2 <= len(ghz) <= 20 and 20 <= ghz[0] <= ghz[-1] <= 900 and ghz == sorted(ghz)


def test_fresh_noise_is_new_and_keeps_its_level_and_its_correlations():
    white = torch.randn(64, 2, 64, 64, generator=torch.Generator().manual_seed(0))
    noise = torch.stack([white[:, 0], 3 * white[:, 0] + 4 * white[:, 1]], dim=1) * torch.linspace(1, 3, 64)
    fresh = rephased(noise, draw_turns(64, 1))
    for half in (slice(32), slice(32, None)):
        covariances = [torch.cov(x[..., half].transpose(0, 1).flatten(1)) for x in (fresh, noise)]
        torch.testing.assert_close(*covariances, rtol=0.04, atol=0)
    correlations = (fresh * noise).mean((1, 2, 3)) / noise.square().mean((1, 2, 3))
    assert correlations.mean().abs() < 0.15 and correlations.square().mean() < 0.25


@pytest.mark.parametrize("wave", [0.05, 0.3, 1.0])
def test_the_pieces_weights_act_on_a_wave_as_stated(wave):
    weights = torch.randn(1, PIECES, generator=torch.Generator().manual_seed(0))
    fine = torch.zeros(1, 4, 256, 256)
    fine[0, 1] = torch.cos(wave * torch.arange(256))
    out = correction(weights[..., None, None], pieces(fine, torch.zeros(1, 4, 128, 128)))[0, 0, 64:-64, 64:-64]
    given = fine[0, 1, 64:-64, 64:-64]
    expected = guide_weights(weights, torch.tensor([wave]))[1].item()
    assert ((out * given).sum() / given.square().sum()).item() == pytest.approx(expected, abs=0.06)


def test_a_source_that_no_weights_can_remove_is_filled_in_and_flagged(tmp_path):
    maps, truth = planck.sky()
    maps, places = maps[1:3].copy(), np.random.default_rng(0).choice(np.flatnonzero(planck.HIGH), 20)
    maps[:, 0, places] += np.random.default_rng(1).uniform(0.5, 1, (2, 20)) * [[6e4], [1e4]]
    options = {"instrument": planck.INSTRUMENT, "bands": ["143", "217"], "calibrate": False}
    found, ilc = (cmbnet.clean(maps, **options, method=method) for method in (None, "nilc"))
    assert found.cleaned.filled[places].mean() > 0.7 and found.summary()["filled"] <= 0.003
    assert np.median(np.abs(found.cmb - truth)[0, places]) < 0.5 * np.median(np.abs(ilc.cmb - truth)[0, places])
    found.write(tmp_path / "cmb.fits")
    np.testing.assert_array_equal(hp.read_map(tmp_path / "cmb.fits", field=["FILLED"]), found.cleaned.filled)


def test_polarization_that_drowns_in_uneven_noise_is_neither_refused_nor_corrected():
    instrument = random_instrument(generator(0, "test/instrument", 46), 64, polarized=True)
    noisy = survey(instrument=instrument, nside=64, fields="QU", noise={"kind": "instrument"}, seed=47)
    maps = Simulator(noisy).simulate("test", 0)[0] + open_noise(noisy, None).draw("test", 0)
    assert cmbnet.clean(maps, instrument, fields="QU", method="ilc").calibration.correction is None
