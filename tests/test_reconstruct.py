"""`cmbnet reconstruct` and the files that it reads and writes."""

import json
import subprocess
import sys

import healpy as hp
import numpy as np
import pytest
import yaml
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

from cmbnet import cutsky, resources
from cmbnet.cli.reconstruct import run
from cmbnet.cutsky import Method, read_theory
from cmbnet.cutsky.cut_map import read_cut_map
from cmbnet.cutsky.harmonics import from_alm
from cmbnet.cutsky.small_scales import fit_response
from cmbnet.errors import CmbnetError
from cmbnet.evaluation.residuals import model_residuals
from cmbnet.io.results import writing
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.sphere.fits import write_map
from cmbnet.sphere.masks import galactic_mask

NSIDE, TOP = 32, 60
ELL = np.arange(2, 201)
DL = 1000 + 20.0 * ELL
CL = np.concatenate([[0, 0], 2 * np.pi * DL / (ELL * (ELL + 1))])
MASK = galactic_mask(NSIDE)


@pytest.fixture(scope="module")
def truth():
    rng, (ell, m) = np.random.default_rng(0), hp.Alm.getlm(TOP)
    return (rng.normal(size=ell.size) + 1j * rng.normal(size=ell.size) * (m > 0)) * np.sqrt(CL[ell] / (1 + (m > 0)))


@pytest.fixture
def reconstruct(tmp_path, pytestconfig):
    defaults = yaml.safe_load((pytestconfig.rootpath / "conf/reconstruct.yaml").read_text(encoding="utf-8"))
    del defaults["defaults"]

    def call(**options):
        run(
            {**defaults, "seed": 0, "nside": 8, "lmax": 6, "compare": False, "report": False, **options},
            tmp_path / "out",
        )
        return hp.read_alm(tmp_path / "out/alm.fits")

    return call


def written(path, values, *, unit="uK", **options):
    hp.write_map(path, values, column_units=unit, overwrite=True, dtype=np.float64, **options)
    return str(path)


def test_our_own_cmb_map_gives_alm_errors_metrics_and_a_report(reconstruct, truth, tmp_path, capsys):
    path, out = tmp_path / "<b>é $x$.fits", tmp_path / "out"
    sky = hp.alm2map(hp.almxfl(truth, hp.gauss_beam(np.radians(4), TOP)), NSIDE)
    write_map(path, sky[None], valid=MASK, fwhm_arcmin=240, pixel_window=False)
    hp.write_cl(tmp_path / "cl.fits", CL[: TOP + 1])
    alm = reconstruct(map=str(path), theory=str(tmp_path / "cl.fits"), compare=True, report=True)

    saved, metrics = np.load(out / "modes.npz"), json.loads((out / "metrics.json").read_text())
    error = from_alm(alm, 6) - from_alm(truth, 6)
    assert 20 < error @ np.linalg.solve(saved["covariance"], error) < 80  # χ² for 45 modes
    assert metrics["response"]["fwhm_arcmin"] == 240
    assert metrics["z_uk2"] == pytest.approx(np.trace(saved["covariance"]))
    assert len(metrics["ranking"]) == 6
    assert metrics["qml"]["ell"] == [2, 3, 4, 5, 6]
    assert np.all(abs(saved["realizations_alm"].mean(axis=0) - alm) < 3)
    assert metrics["format_version"] == saved["format_version"] == 1
    assert metrics["command"] == saved["command"] == "reconstruct"
    assert fits.getval(out / "alm.fits", "TUNIT2", ext=1) == "uK_CMB"
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 7
    assert "<b>é" not in page
    assert "top-hat Wiener" in capsys.readouterr().out


def test_layout_units_and_the_inside_of_the_cut_change_nothing(reconstruct, truth, tmp_path):
    sky = hp.alm2map(truth, NSIDE)
    mask = written(tmp_path / "mask.fits", hp.ud_grade(MASK.astype(float), 64), unit=None)
    expected = reconstruct(map=written(tmp_path / "a.fits", sky))
    junk = np.where(MASK, sky + 300, np.resize([1e6, np.nan, -1e9], MASK.size))
    nested = written(tmp_path / "b.fits", hp.reorder(junk / 1e3, r2n=True), unit=None, nest=True)
    np.testing.assert_allclose(reconstruct(map=nested, mask=mask, unit="mK"), expected, atol=1e-3)


def test_an_equatorial_map_is_rotated_without_leaking(reconstruct, truth, tmp_path):
    rotator = hp.Rotator(coord=["G", "C"])
    sky = hp.alm2map(rotator.rotate_alm(truth), NSIDE)
    in_cut = ~MASK[hp.vec2pix(NSIDE, *rotator.I(np.array(hp.pix2vec(NSIDE, np.arange(MASK.size)))))]
    clean, dirty = (reconstruct(map=written(tmp_path / "c.fits", sky + x * in_cut, coord="C")) for x in (0, 1e6))
    np.testing.assert_allclose(dirty, clean, atol=1e-4)
    unlabelled = written(tmp_path / "u.fits", sky)
    np.testing.assert_allclose(reconstruct(map=unlabelled, input_frame="equatorial"), clean, atol=1e-4)
    galactic = reconstruct(map=written(tmp_path / "g.fits", hp.alm2map(truth, NSIDE)))
    assert np.sum(from_alm(clean - galactic, 6) ** 2) < 0.1 * np.trace(
        np.load(tmp_path / "out/modes.npz")["covariance"]
    )


def test_a_residual_file_at_another_nside_gives_its_own_modes_as_the_full_sky_bias(reconstruct, truth, tmp_path):
    residual = written(tmp_path / "r.fits", hp.alm2map(truth, 64) / 1e5, unit=None)
    sky = written(tmp_path / "a.fits", hp.alm2map(truth, NSIDE))
    reconstruct(map=sky, estimator="full_sky", residual=residual, residual_unit="mK")
    np.testing.assert_allclose(np.load(tmp_path / "out/modes.npz")["bias"][0], from_alm(truth, 6) / 100, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": None}, "give the map"),
        ({"estimator": "best"}, "estimator='best'"),
        ({"unit": "K"}, "can't be in K"),
        ({"theory": "none.txt"}, "none.txt: no such file"),
        ({"residual": "bars"}, "residual= takes"),
        ({"network": "my.Net"}, "run folder as residual="),
        ({"input_frame": "lunar"}, "lunar"),
        ({"nside": 64}, "below the working nside"),
    ],
)
def test_bad_options_write_nothing(options, message, reconstruct, truth, tmp_path):
    with pytest.raises(CmbnetError, match=message):
        reconstruct(**{"map": written(tmp_path / "a.fits", hp.alm2map(truth, NSIDE)), **options})
    assert not (tmp_path / "out").exists()


def test_a_models_test_skies_give_the_residuals(reconstruct, truth, trained, data_dir, tmp_path, capsys):
    sky = written(tmp_path / "a.fits", hp.alm2map(truth, NSIDE))
    reconstruct(map=sky, estimator="full_sky", residual=str(trained), data_dir=str(data_dir))
    bias = np.load(tmp_path / "out/modes.npz")["bias"]
    residuals = model_residuals(trained, data_dir=data_dir).make()
    expected = from_alm(np.array([hp.map2alm(residual, 6) for residual in residuals]), 6)
    assert np.sum((bias - expected) ** 2) < 0.01 * np.sum(expected**2)
    assert 0 < residuals.std() < 30
    assert "on 2 of its test skies" in capsys.readouterr().out


def test_another_commands_results_are_not_replaced(reconstruct, truth, tmp_path):
    with writing(tmp_path / "out", "train") as folder:
        (folder / "metrics.json").write_text("{}")
    with pytest.raises(CmbnetError, match="cmbnet train"):
        reconstruct(map=written(tmp_path / "a.fits", hp.alm2map(truth, NSIDE)))
    assert (tmp_path / "out/metrics.json").read_text() == "{}"


FIDUCIAL = fiducial_spectra(1000)[0]
QUICK = {"nside": 8, "lmax": 6, "compare": False}


def simulate(seed, *, nside=NSIDE, fwhm_arcmin=240, noise_uk_arcmin=0, lmax=None):
    """A map made by healpy, and its true modes up to ℓ = 6."""
    rng, lmax = np.random.default_rng(seed), lmax or 3 * nside - 1
    ell, m = hp.Alm.getlm(lmax)
    alm = (rng.normal(size=ell.size) + 1j * rng.normal(size=ell.size) * (m > 0)) * np.sqrt(
        FIDUCIAL[ell] / (1 + (m > 0))
    )
    sky = hp.alm2map(alm * hp.gauss_beam(np.radians(fwhm_arcmin / 60), lmax)[ell], nside)
    return sky + rng.normal(size=sky.size) * noise_uk_arcmin / hp.nside2resol(nside, arcmin=True), from_alm(alm, 6)


def chi2(result, true_modes):
    error = result.modes - true_modes
    return error @ np.linalg.solve(result.covariance, error) / error.size


def test_an_array_gives_a_result_that_writes_and_plots_itself(tmp_path):
    sky, true_modes = simulate(0)
    result = cutsky.reconstruct(sky / 1e3, MASK.astype(np.uint8), unit="mK", fwhm_arcmin=240, **QUICK)
    assert 0.5 < chi2(result, true_modes) < 1.7
    result.write(tmp_path, report=False)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"alm.fits", "modes.npz", "metrics.json"}
    np.testing.assert_array_equal(hp.read_alm(tmp_path / "alm.fits"), result.alm)
    assert len(result.plot().axes) >= 2


def test_the_errors_hold_for_a_map_that_states_neither_its_beam_nor_its_noise():
    skies = [simulate(seed, noise_uk_arcmin=1500) for seed in range(4)]
    results = [cutsky.reconstruct(sky, **QUICK) for sky, _ in skies]
    assert np.mean([chi2(result, sky[1]) for result, sky in zip(results, skies, strict=True)]) == pytest.approx(
        1, abs=0.3
    )
    for result in results:
        assert result.response.fwhm_arcmin == pytest.approx(240, rel=0.15)
        assert result.response.noise_uk_arcmin == pytest.approx(1500, rel=0.15)


@pytest.mark.parametrize("fwhm_arcmin", [0, 240])
@pytest.mark.parametrize("frame", ["G", "C"])
def test_a_bright_source_is_cut(frame, fwhm_arcmin):
    sky, _ = simulate(1)
    pixel = hp.vec2pix(NSIDE, *hp.Rotator(coord=["G", frame])(hp.ang2vec(0.6, 1)))
    source = 1.0 * (np.arange(sky.size) == pixel)
    source = hp.smoothing(source, np.radians(fwhm_arcmin / 60)) if fwhm_arcmin else source
    clean, dirty = (
        cutsky.reconstruct(sky + peak * source / source.max(), fwhm_arcmin=240, input_frame=frame, **QUICK)
        for peak in (0, 5e3 if fwhm_arcmin else 1e5)
    )
    assert clean.sky.source_fraction == 0 < dirty.sky.source_fraction < 0.02
    assert chi2(dirty, clean.modes) < 0.7


def test_zeros_around_a_patch_and_a_masked_array_are_as_unseen():
    (sky, true_modes), patch = simulate(2), np.arange(MASK.size) < 4000
    forms = (np.where(patch, sky, hp.UNSEEN), sky * patch, np.ma.array(sky, mask=~patch))
    unseen, *others = (cutsky.reconstruct(form, fwhm_arcmin=240, **QUICK) for form in forms)
    assert 0.5 < chi2(unseen, true_modes) < 1.7
    for other in others:
        np.testing.assert_array_equal(other.modes, unseen.modes)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda sky: sky / 1e3, {}, "can't be in uK"),
        (lambda sky: 2 * sky, {}, "times the expected power"),
        (lambda sky: sky, {"theory": 2.5 * FIDUCIAL}, "times the expected power"),
        (lambda sky: sky, {"theory": FIDUCIAL[:35]}, "ends at ℓ = 34"),
        (lambda sky: sky, {"fwhm_arcmin": 0}, r"a beam of 2[0-6]\d′, not 0′"),
        (lambda sky: sky, {"fwhm_arcmin": 480}, r"a beam of 2[0-6]\d′, not 480′"),
        (lambda sky: hp.smoothing(sky, 0.35), {"fwhm_arcmin": None}, "states no beam"),
        (lambda sky: hp.reorder(sky, r2n=True), {}, "NESTED"),
        (lambda sky: sky + 1e4 * np.roll(~MASK, 2000), {}, "leaves out the foregrounds"),
        (lambda sky: sky + 1e4 * (np.arange(sky.size) % 47 == 0), {}, "wider mask"),
        (lambda sky: sky + 1e4 * ~MASK, {"estimator": "full_sky"}, "reads inside the cut"),
    ],
)
def test_a_map_whose_errors_would_be_wrong_is_refused(change, options, message):
    with pytest.raises(CmbnetError, match=message):
        cutsky.reconstruct(change(simulate(3)[0]), **{"fwhm_arcmin": 240, **QUICK, **options})


def measured_response(source, mask, fwhm_arcmin, **options):
    sky = read_cut_map(source, mask, **options)
    known = {"fwhm_arcmin": fwhm_arcmin, "pixel_window": None, "noise_uk_arcmin": 0}
    return sky, fit_response(sky.values, sky.mask, FIDUCIAL, Method(), name="the map", **known)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([16, 32]), st.floats(0, 300), st.floats(0, 3000), st.floats(0.05, 1))
def test_no_simulated_sky_is_refused_or_cut(seed, nside, fwhm_arcmin, noise_uk_arcmin, share):
    lmax = 2 * nside if seed % 3 == 0 else None
    sky, _ = simulate(seed, nside=nside, fwhm_arcmin=fwhm_arcmin, noise_uk_arcmin=noise_uk_arcmin, lmax=lmax)
    patch = np.where(np.arange(sky.size) < share * sky.size, sky, np.nan)
    assert measured_response(patch, "galactic", fwhm_arcmin)[0].source_fraction == 0


@pytest.mark.parametrize(
    ("name", "unit"), [("planck/map_smica_nside_128.fits", "uK"), ("wmap9/wmap9_ilc_rebuilt_n128.fits", None)]
)
def test_the_real_maps_pass_and_show_their_beam_of_one_degree(name, unit, sky_data):
    sky, response = measured_response(sky_data / name, "galactic", None, unit=unit)
    assert response.fwhm_arcmin == pytest.approx(60, abs=4)
    assert sky.source_fraction < 1e-3
    result = cutsky.reconstruct(sky_data / name, unit=unit, fwhm_arcmin=60, grid_nside=32, compare=False)
    assert result.chi2 == pytest.approx(0.9, abs=0.2)


def test_a_job_that_cannot_fit_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(resources, "free_memory", lambda: (2 * 10**9, "is free"))
    monkeypatch.setattr("cmbnet.cutsky.job.fit_response", None)
    with pytest.raises(CmbnetError, match="lmax=64 with nside=32 needs about"):
        cutsky.reconstruct(simulate(0)[0], lmax=64, nside=32)


def test_imports_stay_light():
    code = (
        "import sys, cmbnet.cli.reconstruct; assert not {'scipy', 'astropy', 'matplotlib'} & set(sys.modules);"
        "import cmbnet.report.cutsky, cmbnet.sky.cmb; assert not {'torch', 'camb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("comments", ["# ", ""])
def test_theory_from_text_and_fits(comments, tmp_path):
    np.savetxt(tmp_path / "dl.txt", np.c_[ELL, DL, -DL], header="L TT TE", comments=comments)
    hp.write_cl(tmp_path / "cl.fits", [CL, CL / 100])
    for name in ("dl.txt", "cl.fits"):
        np.testing.assert_allclose(read_theory(tmp_path / name), CL, rtol=1e-6)


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("\ufeffMy best fit\r\n\r\nell;D_l", lambda ell, dl: f"{ell};{dl:.2f}".replace(".", ",")),
        ("Dl,ell", lambda ell, dl: f"{dl},{ell}"),
        ("# L EE TT", lambda ell, dl: f"{ell}.0\t0.5\t{dl:E}"),
        ("l Cl", lambda ell, dl: f"{ell} {CL[ell]}"),
    ],
)
def test_a_theory_is_the_same_however_it_is_saved(heading, row, tmp_path):
    (tmp_path / "dl.csv").write_text(
        "\r\n".join([heading, *map(row, ELL[::-1], DL[::-1], strict=True)]), encoding="utf-8"
    )
    np.testing.assert_allclose(read_theory(tmp_path / "dl.csv"), CL, rtol=1e-6)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.c_[ELL, CL[2:]], "seems to hold C_ℓ"),
        (np.c_[ELL, DL * 1e-12], "convert it to µK²"),
        (np.c_[ELL, DL][::2], "from ℓ = 2 to 4"),
        (np.c_[ELL, DL][30:], "doesn't start"),
        (np.c_[ELL, DL][:10], "ends at ℓ = 11"),
        (np.c_[ELL, -DL], "no positive TT"),
    ],
)
def test_other_tables_are_not_taken_for_a_theory(table, message, tmp_path):
    np.savetxt(tmp_path / "dl.txt", table)
    with pytest.raises(CmbnetError, match=message):
        read_theory(tmp_path / "dl.txt")


def test_the_archives_theory_files(sky_data):
    planck = read_theory(next((sky_data / "spectra").glob("*theory*.txt")))
    wmap = read_theory(sky_data / "spectra/wmap_lcdm_sz_lens_wmap5_cl_v3.fits")
    assert planck[2] == pytest.approx(2 * np.pi * 1016.73 / 6)
    assert planck[220] == pytest.approx(wmap[220], rel=0.03)
