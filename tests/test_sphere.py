import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.rng import generator
from cmbnet.sphere import layout
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.transforms import analysis, filter_alm, synthesis, truncate_alm, white_alm


def test_transforms_match_healpy_for_both_spins():
    alm = white_alm(40, generator(0, "test"), shape=(3,)).astype(complex)
    alm[1:] = filter_alm(alm[1:], 1.0 * (np.arange(41) >= 2))
    maps = hp.alm2map(alm, 16)
    expected = hp.map2alm(maps, lmax=40, iter=2)
    for stokes in (slice(0, 1), slice(1, 3)):
        np.testing.assert_allclose(synthesis(alm[stokes], 16), maps[stokes], atol=1e-9)
        np.testing.assert_allclose(analysis(maps[stokes], 40, iterations=2), expected[stokes], atol=1e-9)


def test_white_alm_has_unit_power_and_resizes_like_healpy():
    alm = white_alm(200, generator(0, "test"))
    assert hp.alm2cl(alm[0].astype(complex))[20:].mean() == pytest.approx(1, abs=0.03)
    for lmax in (50, 220):
        np.testing.assert_array_equal(truncate_alm(alm, lmax)[0], hp.resize_alm(alm[0], 200, 200, lmax, lmax))


def test_gaussian_beam_matches_healpy():
    expected = hp.gauss_beam(np.radians(0.5), 300, pol=True)
    np.testing.assert_allclose(gaussian_beam(30, 300), expected[:, 0])
    np.testing.assert_allclose(gaussian_beam(30, 300, spin=2), expected[:, 1])


def test_mosaic_is_the_papers():
    x, y, face = hp.pix2xyf(4, layout.full_sky(4).pixels)
    row, column = np.indices((16, 12)) % 4
    assert face[::4, ::4].tolist() == [[2, 6, 9], [3, 7, 10], [0, 4, 11], [1, 5, 8]]
    assert (row == 3 - y).all() and (column == 3 - x).all()


@pytest.mark.parametrize("face", range(12))
def test_unfolded_cells_are_neighbours_on_the_sky(face):
    image = layout.unfold(8, face, 8)
    for view in (image, image.T):
        first, second = view[:-1].ravel(), view[1:].ravel()
        both = (first >= 0) & (second >= 0)
        assert (hp.get_all_neighbours(8, first[both]) == second[both]).any(axis=0).all()
    assert layout.padded_face(8, face, 4).min() >= 0


@given(st.floats(0, 360), st.floats(-90, 90), st.floats(8, 170))
def test_flattening_any_footprint_is_invertible(lon, lat, radius):
    footprint = np.zeros(12 * 8**2, bool)
    footprint[hp.query_disc(8, hp.ang2vec(lon, lat, lonlat=True), np.radians(radius))] = True
    maps = np.arange(1.0, 2 * footprint.size + 1).reshape(2, -1)
    patch = layout.enclosing(footprint, 8)
    np.testing.assert_array_equal(patch.unflatten(patch.flatten(maps)), maps * footprint)
    if radius < 15:
        assert patch.pixels.size <= 64


def test_each_part_of_a_random_key_matters():
    keys = [(0, "a", 0, 0), (1, "a", 0, 0), (0, "b", 0, 0), (0, "a", 1, 0), (0, "a", 0, 1)]
    assert len({generator(*key).random() for key in keys + keys}) == len(keys)
