import runpy
from pathlib import Path
from types import SimpleNamespace

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.errors import CmbnetError
from cmbnet.sphere.beams import pixel_window
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.masks import apodize, close_pinholes, galactic_mask, read_mask
from cmbnet.sphere.ordering import regrade

made = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("stand_ins.py"))))
MASK = galactic_mask(16)


@pytest.mark.parametrize("form", "LBED")
@pytest.mark.parametrize("nside", [16, 64])
def test_masks_of_any_type_and_nside(tmp_path, form, nside):
    nested = hp.ud_grade(MASK * 1.0, nside, order_out="NESTED") > 0.5
    columns = {"PMASK": (~nested, form, None), "TMASK": (nested, form, None)}
    path = made.write_table(tmp_path / "m é.fits", columns, ORDERING="NESTED", NSIDE=nside)
    assert np.array_equal(read_mask(path, 16), MASK)
    assert np.array_equal(read_mask(path, 16, stokes="QU"), ~MASK)
    assert np.array_equal(read_mask(path, 32), hp.ud_grade(MASK * 1.0, 32))
    assert np.array_equal(read_mask(path, 8), hp.ud_grade(MASK * 1.0, 8) == 1)


def test_a_file_of_galactic_masks_needs_its_column(tmp_path):
    columns = {"GAL020": (~MASK, "B", None), "GAL060": (MASK, "B", None)}
    path = made.write_table(tmp_path / "m.fits", columns, ORDERING="RING")
    assert np.array_equal(read_mask(f"{path}:gal060", 16), MASK)
    for source in (path, f"{path}:GAL070"):
        with pytest.raises(CmbnetError, match="GAL020, GAL060: choose one"):
            read_mask(source, 16)


@pytest.mark.parametrize(
    ("values", "message"), [(0.0 * MASK, "empty mask|keeps no pixel"), (80.0 * MASK - 40, "0 to 1")]
)
def test_files_that_are_no_mask(tmp_path, values, message):
    hp.write_map(tmp_path / "m.fits", values, dtype=np.float32)
    with pytest.raises(CmbnetError, match=message):
        read_mask(tmp_path / "m.fits", 16)


def test_masks_from_arrays():
    for array in (MASK, MASK.astype(np.uint8), list(MASK * 1.0), hp.ud_grade(MASK * 1.0, 32)):
        assert np.array_equal(read_mask(array, 16), MASK)


def test_a_mask_is_found_by_name_or_asked_for(tmp_path):
    def mask_in(*names):
        columns = {name: (MASK if name == names[-1] else ~MASK, "E", None) for name in names}
        return read_mask(made.write_table(tmp_path / "m.fits", columns, ORDERING="RING"))

    assert np.array_equal(mask_in("I_STOKES", "VALMASK"), MASK) and np.array_equal(
        mask_in("N_OBS", "TEMPERATURE"), MASK
    )
    with pytest.raises(CmbnetError, match="F100, F143: choose one"):
        mask_in("F100", "F143")


def test_an_equatorial_mask_is_rotated(tmp_path):
    sin_b = hp.Rotator(coord=["C", "G"])(hp.pix2vec(64, np.arange(12 * 64**2)))[2]
    hp.write_map(tmp_path / "m.fits", sin_b > 0.3, coord="C", dtype=np.float32)
    mask, z = read_mask(tmp_path / "m.fits", 32), hp.pix2vec(32, np.arange(12 * 32**2))[2]
    assert mask[z > 0.38].all() and not mask[z < 0.3].any()


def test_the_built_in_mask():
    mask = read_mask("galactic", 64)
    assert mask.mean() == pytest.approx(0.8, abs=0.005)
    assert mask[hp.ang2pix(64, [0, 0, 180, 180], [19, 22, 7, 10], lonlat=True)].tolist() == [False, True] * 2


def test_apodization_against_brute_force():
    mask = MASK.copy()
    mask[[3, 2900]] = False
    vectors = np.array(hp.pix2vec(16, np.arange(mask.size))).T
    cosine = (vectors @ vectors[~mask].T).max(axis=1).clip(max=1)
    x = np.sqrt((1 - cosine) / (1 - np.cos(np.radians(15)))).clip(max=1)
    np.testing.assert_allclose(apodize(mask, 15), (1 - np.cos(np.pi * x)) / 2, atol=1e-5)


def test_only_stray_pixels_are_closed():
    holed = MASK.copy()
    holed[[0, 100, 101, 3000]] = False
    assert np.array_equal(close_pinholes(holed), MASK)


@given(st.integers(0, 2**32), st.floats(0.02, 0.98))
def test_inpainting_is_linear_bounded_and_blind_to_the_holes(seed, fraction):
    rng = np.random.default_rng(seed)
    valid, (a, b) = rng.random(768) < fraction, rng.standard_normal((2, 768))
    valid[0] = True
    filled = inpaint(np.where(valid, np.stack([a, b, 2 * a - b + 7]), np.nan), valid)
    assert np.array_equal(filled[0, valid], a[valid])
    np.testing.assert_allclose(filled[2], 2 * filled[0] - filled[1] + 7, atol=1e-9)
    assert a[valid].min() - 1e-9 <= filled[0].min() and filled[0].max() <= a[valid].max() + 1e-9


def test_inpainting_follows_a_smooth_sky():
    x = hp.pix2vec(128, np.arange(12 * 128**2))[0].astype(np.float32)
    valid = np.ones(x.size, bool)
    valid[hp.query_disc(128, (0, 0.8, 0.6), 0.2)] = False
    assert np.abs(inpaint(x, valid) - x).max() < 0.03


def test_regrading_matches_healpy():
    values = np.random.default_rng(0).standard_normal((2, 768))
    for nside in (2, 32):
        np.testing.assert_allclose(regrade(values, nside), hp.ud_grade(values, nside))


def test_the_pixel_window_is_what_averaging_does():
    alm = made.random_alm(np.ones(33), np.random.default_rng(0))
    averaged = hp.map2alm(hp.ud_grade(hp.alm2map(alm, 256), 16), lmax=32)
    measured = hp.alm2cl(averaged, alm) / hp.alm2cl(alm)
    assert abs(np.mean((measured - pixel_window(16, 32))[16:])) < 0.002


@pytest.mark.parametrize("nside", [16, 128, 2048])
def test_pixel_windows_match_healpix_tables(sky_data, nside):
    table = fits.getdata(sky_data / f"pixel_windows/pixel_window_n{nside:04d}.fits")
    for spin, column in ((0, "TEMPERATURE"), (2, "POLARIZATION")):
        np.testing.assert_allclose(
            pixel_window(nside, 3 * nside, spin=spin)[2:], table[column][2 : 3 * nside + 1], rtol=3e-4
        )
