import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.metrics.maps import LatitudeZones, coverage, high_latitude
from cmbnet.metrics.moments import Moments
from cmbnet.metrics.seams import Seams
from cmbnet.metrics.spectra import broad_bins
from cmbnet.sphere.offsets import Offsets

NSIDE = 64
NPIX = 12 * NSIDE**2
XYZ = np.array(hp.pix2vec(NSIDE, np.arange(NPIX)))
X, Y, FACE = hp.pix2xyf(NSIDE, np.arange(NPIX))
ON_EDGE = (np.minimum(X, Y) == 0) | (np.maximum(X, Y) == NSIDE - 1)
REGIONS = {
    "all": np.ones(NPIX, bool),
    "high": np.abs(XYZ[2]) > np.sin(np.radians(20)),
    "face": FACE == 0,
    "disc": XYZ[0] > np.cos(np.radians(4)),
}


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal((*shape, NPIX), np.float32)


@pytest.mark.parametrize("name", REGIONS)
def test_offsets_match_healpy(name):
    region = REGIONS[name]
    values = (noise(0) + 300 + 40 * XYZ[1]).astype(np.float32)
    expected = hp.remove_dipole(np.where(region, values.astype(float), hp.UNSEEN))
    offsets = Offsets(region)
    np.testing.assert_allclose(offsets.remove(values), np.where(region, expected, 0), atol=2e-3)
    assert offsets.mse(values) == pytest.approx(np.mean(expected[region] ** 2), rel=1e-4)


@given(st.tuples(*[st.floats(-1e3, 1e3)] * 4))
def test_mse_ignores_offsets_and_what_is_outside(coefficients):
    region, values = REGIONS["face"], noise(1)
    shifted = np.where(region, values + coefficients[0] + coefficients[1:] @ XYZ, np.nan).astype(np.float32)
    offsets = Offsets(region)
    assert offsets.mse(shifted) == pytest.approx(offsets.mse(values), rel=1e-3)


def test_polarization_keeps_its_dipole_and_an_empty_region_has_no_mse():
    assert Offsets(REGIONS["all"], dipole=False).mse(5 + XYZ[2]) == pytest.approx(1 / 3, rel=1e-3)
    assert np.isnan(Offsets(~REGIONS["all"]).mse(noise(0)))


def test_latitude_bands_match_the_closed_form():
    np.testing.assert_array_equal(high_latitude(NSIDE), REGIONS["high"])
    edges = np.sin(np.radians(np.arange(-90, 91, 10)))
    expected = np.diff((1 + edges) ** 3) / 3 / np.diff(edges)
    np.testing.assert_allclose(LatitudeZones(REGIONS["all"]).mean_square(1 + XYZ[2]), expected, atol=0.02)
    assert np.isnan(LatitudeZones(REGIONS["face"]).mean_square(XYZ[2])).tolist() == [True] * 9 + [False] * 9


def test_coverage_is_gaussian():
    sigma = 1 + 5 * XYZ[2] ** 2
    assert coverage(sigma * noise(2, 2), sigma, REGIONS["high"], sigmas=1) == pytest.approx(0.6827, abs=0.006)


def test_seams_are_not_confused_with_the_galactic_plane():
    plane = 1 + 30 * np.exp(-np.abs(XYZ[2]) / 0.05)
    smooth = plane * noise(3, 8)
    assert smooth[:, ON_EDGE].std() / smooth[:, ~ON_EDGE].std() < 0.95
    seams = Seams(REGIONS["all"])
    assert seams.rms_ratio(seams.mean_squares(smooth)) == pytest.approx(1, abs=0.02)
    assert seams.rms_ratio(seams.mean_squares(smooth * (1 + 0.1 * ON_EDGE))) == pytest.approx(1.1, abs=0.02)


def test_one_bright_source_on_an_edge_is_no_seam():
    residual, seams = noise(3, 8), Seams(REGIONS["all"])
    residual[:, np.flatnonzero(ON_EDGE & (np.abs(XYZ[2] + 0.5) < 0.02))[0]] = 1e3
    assert seams.rms_ratio(seams.mean_squares(residual)) == pytest.approx(1, abs=0.03)


def test_the_rim_of_a_patch_is_no_seam():
    seams = Seams(REGIONS["face"])
    assert np.isnan(seams.rms_ratio(seams.mean_squares(noise(4))))


@given(st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=20), st.sampled_from([0, 1e8]))
def test_moments_match_numpy(values, offset):
    moments = Moments()
    for value in values:
        moments.add(value + offset)
    assert moments.mean - offset == pytest.approx(np.mean(values), abs=1e-5)
    assert moments.std == pytest.approx(np.std(values, ddof=1), abs=1e-5)
    assert moments.error == pytest.approx(moments.std / len(values) ** 0.5)


@given(st.integers(2, 400), st.integers(1, 60), st.integers(1, 40), st.sampled_from([None, 0.05]))
def test_broad_bins_share_out_every_multipole_once(last, width, step, growth):
    weights = broad_bins(np.arange(2, last + 1, step), width=width, growth=growth)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert ((weights > 0).sum(axis=0) == 1).all()
