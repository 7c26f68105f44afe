import healpy as hp
import numpy as np
import pytest
from healpy.projector import GnomonicProj, MollweideProj
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps

from cmbnet.instrument.bands import Band, Instrument
from cmbnet.report.bands import band_choice
from cmbnet.report.maps import Panel, cutout_centres, cutouts, sky_maps
from cmbnet.report.page import Page
from cmbnet.report.text import show
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.sphere.layout import one_face

NSIDE = 64
SLOPE = np.array([0.3, 0.8, -0.5]) @ hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))


def assert_shows(figure, projection):
    drawn = figure.axes[0].images[0].get_array()
    expected = projection(drawn.shape[1]).projmap(SLOPE, lambda *xyz: hp.vec2pix(NSIDE, *xyz))[::-1]
    on_sky = np.isfinite(expected)
    errors = np.abs(colormaps["RdBu_r"]((expected[on_sky] + 1) / 2) - drawn[on_sky] / 255)
    assert errors.mean() < 0.005


def test_the_whole_sky_is_drawn_as_healpy_draws_it():
    assert_shows(sky_maps([Panel("", SLOPE, 1)] * 3), lambda width: MollweideProj(xsize=width))


def test_a_cutout_is_drawn_as_healpy_draws_it():
    figure = cutouts([Panel("", SLOPE, 1)], centres=[(70, 40)], size_deg=40)
    width_arcmin = 60 * np.degrees(2 * np.tan(np.radians(20)))
    assert_shows(figure, lambda width: GnomonicProj(rot=(70, 40), xsize=width, reso=width_arcmin / width))


@pytest.mark.parametrize("face", [0, 4, 9])
def test_cutouts_lie_in_a_patch_from_north_to_south(face):
    kept = one_face(NSIDE, face).footprint
    longitude, latitude = np.transpose(cutout_centres(kept))
    assert kept[hp.ang2pix(NSIDE, longitude, latitude, lonlat=True)].all()
    assert (np.diff(latitude) < -10).all()


@given(st.text(alphabet="<>&\"'{}%ab/é ", max_size=12))
def test_text_never_becomes_markup(text):
    def markup(words):
        page = Page(words, facts={words: words})
        page.headline({words: words})
        page.section(words, words)
        page.table([words], [[words]], words)
        return [page.html().count(mark) for mark in "<>\"'"]

    assert markup(f"x{text}") == markup("x")


def test_numbers_are_shown_to_three_digits():
    cells = [40.055, np.float32(9240.5), 99.96, 0.0, 1.5e-7, 512, None, np.nan, np.True_]
    assert list(map(show, cells)) == ["40.1", "9,240", "100", "0", "1.50e-07", "512", "–", "–", "yes"]


def test_band_choice_finds_where_noise_takes_over():
    bands = (
        Band(name="_low$", ghz=30, fwhm_arcmin=32, depth_uk_arcmin=150, pol_depth_uk_arcmin=1e5),
        Band(name="blind", ghz=857, fwhm_arcmin=5, depth_uk_arcmin=1e6),
    )
    instrument = Instrument(name="toy", bands=bands, target_fwhm_arcmin=30)
    signal = fiducial_spectra(1000)[0] * hp.gauss_beam(np.radians(32 / 60), 1000) ** 2
    crossing = np.flatnonzero(signal > np.radians(150 / 60) ** 2)[-1]
    keys = [[text.get_text() for text in band_choice(instrument, spin=spin).legends[0].texts] for spin in (0, 2)]
    assert keys == [[rf"_low\$: to ℓ = {crossing}", "blind: always below"], [r"_low\$: always below"]]


@pytest.mark.parametrize("face", range(12))
def test_a_close_up_is_centred_on_its_face(face):
    kept = one_face(16, face).footprint
    drawn = sky_maps([Panel("", 1.0 * kept, 1)] * 4, kept=kept).axes[0].images[0].get_array()
    assert tuple(drawn[len(drawn) // 2, len(drawn) // 2]) == colormaps["RdBu_r"](1.0, bytes=True)
