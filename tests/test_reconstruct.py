"""`cmbnet reconstruct` and the files that it reads and writes."""

import json
import subprocess
import sys

import healpy as hp
import numpy as np
import pytest
import yaml

from cmbnet.cli.reconstruct import run
from cmbnet.cutsky import read_theory
from cmbnet.cutsky.harmonics import from_alm
from cmbnet.errors import CmbnetError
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
        run({**defaults, "seed": 0, "nside": 8, "lmax": 6, "compare": False, **options}, tmp_path / "out")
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
    alm = reconstruct(map=str(path), theory=str(tmp_path / "cl.fits"), compare=True)

    saved, metrics = np.load(out / "modes.npz"), json.loads((out / "metrics.json").read_text())
    error = from_alm(alm, 6) - from_alm(truth, 6)
    assert 20 < error @ np.linalg.solve(saved["covariance"], error) < 80  # χ² for 45 modes
    assert metrics["response"]["fwhm_arcmin"] == 240
    assert metrics["z_uk2"] == pytest.approx(np.trace(saved["covariance"]))
    assert len(metrics["ranking"]) == 6
    assert metrics["qml"]["ell"] == [2, 3, 4, 5, 6]
    assert np.all(abs(saved["realizations_alm"].mean(axis=0) - alm) < 3)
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
        ({"nside": 64}, "below the working nside"),
    ],
)
def test_bad_options_write_nothing(options, message, reconstruct, truth, tmp_path):
    with pytest.raises(CmbnetError, match=message):
        reconstruct(**{"map": written(tmp_path / "a.fits", hp.alm2map(truth, NSIDE)), **options})
    assert not (tmp_path / "out").exists()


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
