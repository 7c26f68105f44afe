import tracemalloc

import healpy as hp
import numpy as np
import pytest
from astropy import units
from hypothesis import given
from hypothesis import strategies as st
from planck_like import FWHM, GHZ, HIGH, INSTRUMENT, LMAX, NSIDE, TARGET, XYZ, error, sky, smoothed, write_bands
from stand_ins import flat_cl, random_alm

import cmbnet
from cmbnet import ilc
from cmbnet.errors import CmbnetError
from cmbnet.ilc.combination import memory_bytes
from cmbnet.ilc.sources import _peaks
from cmbnet.observations import observe
from cmbnet.prediction import compare
from cmbnet.sphere.arrays import as_mask, with_data
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.masks import galactic_mask
from cmbnet.sphere.ordering import coarse_sums
from cmbnet.sphere.spectra import SpectrumEstimator
from cmbnet.units import cmb_per_rj

MAPS, TRUTH = sky()
PATCH = XYZ[2] > 0.6
BEAMS = INSTRUMENT.beams(LMAX), INSTRUMENT.target_beam(LMAX)


def quickly(maps, instrument=INSTRUMENT, **options):
    return cmbnet.clean(maps, instrument, method="hilc", pixel_window=False, **options)


@pytest.fixture(scope="module")
def plain():
    return quickly(MAPS)


def test_files_arrays_and_globs_give_one_map(plain, tmp_path):
    paths = write_bands(tmp_path, MAPS)
    described = INSTRUMENT.model_dump(mode="json", exclude_none=True)
    iqu = np.repeat(MAPS, 3, axis=1)
    for result in (
        quickly(paths),
        quickly(str(tmp_path / "band_*.fits"), described),
        quickly(list(MAPS[:, 0].astype(">f8"))),
        quickly(iqu),
        quickly(MAPS * 1e-6 * units.K),
        quickly(MAPS / cmb_per_rj(GHZ)[:, None, None], unit="uK_RJ"),
    ):
        np.testing.assert_allclose(result.cmb, plain.cmb, atol=0.02)
    with pytest.raises(CmbnetError, match="matches no file"):
        quickly(tmp_path / "map_*.fits")


def test_a_result_plots_itself(plain):
    assert [axes.get_title() for axes in plain.plot().axes] == ["cleaned T"]
    assert plain._repr_png_().startswith(b"\x89PNG") and "Nside 64" in repr(plain)


GAPS = {
    "zeros": lambda maps, kept: maps * kept,
    "UNSEEN": lambda maps, kept: np.where(kept, maps, hp.UNSEEN),
    "one band's zeros": lambda maps, kept: [maps[0] * kept, *maps[1:]],
    "a masked array": lambda maps, kept: np.ma.array(maps, mask=np.broadcast_to(~kept, maps.shape)),
    "a list of masked arrays": lambda maps, kept: [np.ma.array(band[0], mask=~kept) for band in maps],
    "zeros, less a monopole": lambda maps, kept: maps * kept - 7.5,
}


@pytest.mark.parametrize("gaps", GAPS)
def test_every_way_to_mark_missing_pixels_is_a_mask(gaps):
    maps, expected = GAPS[gaps](MAPS, PATCH), quickly(MAPS, mask=PATCH.astype(np.uint8))
    result = quickly(maps)
    np.testing.assert_array_equal(result.kept, PATCH)
    np.testing.assert_allclose(result.cmb, expected.cmb, atol=0.02)
    low_level = ilc.clean(maps, *BEAMS, method="hilc")
    assert not low_level[:, ~PATCH].any() and np.std((low_level - expected.cmb)[:, PATCH]) < 0.02


def test_a_network_takes_what_an_ilc_takes(trained):
    model = cmbnet.load_model(trained)
    maps, kept = hp.ud_grade(MAPS[:, 0], 16), galactic_mask(16)
    for marked in (np.ma.array(maps, mask=np.broadcast_to(~kept, maps.shape)), maps * kept):
        np.testing.assert_array_equal(model.clean(marked).cmb, model.clean(maps, mask=kept * 1.0).cmb)
    for clean in (model.clean, lambda maps: cmbnet.clean(maps, model=trained)):
        with pytest.raises(CmbnetError, match="can't be in uK_CMB"):
            clean(maps * 1e-6)


@given(st.floats(0.01, 20))
def test_the_zeros_of_a_rounded_map_are_data(step):
    assert with_data(np.round(MAPS[1] / step) * step).all()


@pytest.mark.parametrize("mask", [PATCH * 0.9, np.uint8(PATCH) * 255, list(PATCH), hp.ud_grade(PATCH * 1.0, 128)])
def test_masks_of_any_type_and_nside(mask):
    np.testing.assert_array_equal(as_mask(mask, NSIDE), PATCH)


def test_coarse_sums_are_healpys():
    np.testing.assert_allclose(coarse_sums(MAPS[0], 8)[0] / 64, hp.ud_grade(MAPS[0, 0], 8), atol=1e-3)


def test_repeated_data_are_refused(tmp_path):
    noise = np.random.default_rng(0).standard_normal(MAPS.shape)
    copied, raised, nested = MAPS.copy(), MAPS.copy(), hp.reorder(MAPS[:, 0], r2n=True)
    copied[2] = 1.1 * MAPS[1] + 40
    raised[0] = hp.ud_grade(hp.ud_grade(MAPS[0, 0], 32), NSIDE)
    for maps, halves, message in [
        (copied, (), "bands 143 and 217 hold the same map"),
        (write_bands(tmp_path, copied), (), "bands 143 and 217 hold the same map"),
        (MAPS[[1, 1, 1, 1]], (), "hold the same map"),
        (MAPS, [MAPS + noise, MAPS + noise], "of half 1 and band 100 of half 2 hold the same map"),
        (MAPS, [MAPS, MAPS + noise], "of maps and band 100 of half 1"),
        (raised, (), "band 100 was raised to Nside 64"),
        (nested, (), "NESTED order"),
    ]:
        with pytest.raises(CmbnetError, match=message):
            quickly(maps, halves=halves)
    with pytest.raises(CmbnetError, match="number 2 and number 3 hold the same map"):
        ilc.clean(copied, *BEAMS, method="ilc")


@pytest.mark.parametrize(("frame", "name"), [("C", "equatorial"), ("E", "ecliptic")])
def test_maps_in_another_frame_are_refused_until_it_is_stated(plain, frame, name, tmp_path):
    rotator = hp.Rotator(coord=["G", frame])
    maps = np.array([[hp.alm2map(rotator.rotate_alm(hp.map2alm(band[0])), NSIDE)] for band in MAPS])
    masked = maps * (rotator.rotate_map_pixel(galactic_mask(NSIDE) * 1.0) > 0.99)
    for given_maps in (maps, masked, write_bands(tmp_path, maps)):
        with pytest.raises(CmbnetError, match=f"input_frame={name}"):
            observe(given_maps, INSTRUMENT)
    with pytest.raises(CmbnetError, match="input_frame=G"):
        observe(MAPS, INSTRUMENT, input_frame=frame)
    # Left in their frame, the maps are cleaned as if nothing were known of it, and the built-in mask is turned to it.
    native = quickly(maps, input_frame=name, frame="native", mask="galactic")
    assert np.mean(native.kept != (rotator.rotate_map_pixel(galactic_mask(NSIDE) * 1.0) > 0.5)) < 0.005
    assert np.std((native.cmb - ilc.clean(maps, *BEAMS, method="hilc", mask=native.kept))[:, native.kept]) < 0.5
    native.write(tmp_path / "cmb.out")
    assert dict(hp.read_map(tmp_path / "cmb.out", h=True)[1])["COORDSYS"] == frame
    # Rotation is exact only well below the band limit.
    stated = quickly(tmp_path / "*.fits", input_frame=name).cmb
    assert error(hp.smoothing(stated[0] - plain.cmb[0], np.radians(2))[None], 0 * TRUTH) < 1


@pytest.mark.parametrize(("fwhm", "target"), [(20, TARGET), (120, 120)])
def test_the_beam_in_a_header_is_used(plain, fwhm, target, tmp_path):
    maps = [
        band + hp.alm2map(hp.almxfl(hp.map2alm(band[0]), gaussian_beam(np.sqrt(fwhm**2 - own**2), LMAX) - 1), NSIDE)
        if fwhm < 100
        else hp.smoothing(band[0], np.radians(np.sqrt(fwhm**2 - own**2) / 60))[None]
        for band, own in zip(MAPS, FWHM, strict=True)
    ]
    result = quickly(write_bands(tmp_path, maps, extra_header=[("BEAMSIZE", fwhm)]))
    truth = TRUTH if target == TARGET else smoothed(hp.map2alm(TRUTH[0])[None], np.sqrt(fwhm**2 - TARGET**2))
    assert result.instrument.target_fwhm_arcmin == target and error(result.cmb, truth) < 1.1 * error(plain.cmb, TRUTH)


def test_a_reference_with_an_unstated_beam_is_refused(plain):
    assert compare(plain, TRUTH, mask=HIGH * 1.0).rms_uk["mask"] == pytest.approx(error(plain.cmb, TRUTH), rel=1e-3)
    with pytest.raises(CmbnetError, match="reference_fwhm_arcmin="):
        compare(plain, hp.smoothing(TRUTH[0], np.radians(0.5)))


@pytest.mark.parametrize("method", ilc.METHODS)
def test_a_pure_polarized_cmb_comes_back_unchanged(method):
    rng, mask = np.random.default_rng(0), galactic_mask(32)
    alm = [random_alm(flat_cl(64, dl), rng) for dl in (1.0, 0.003)]
    beams = np.stack([gaussian_beam(fwhm, 95, spin=2) for fwhm in (40, 30, 20)])
    maps = np.array([hp.alm2map_spin([hp.almxfl(part, beam) for part in alm], 32, 2, 64) for beam in beams])
    cleaned = ilc.clean(maps, beams, beams[1], method=method, mask=mask)
    change = (cleaned - maps[1])[:, mask]
    assert np.abs(change.mean(axis=1)).max() < 0.02 * np.abs(maps[1][:, mask].mean(axis=1)).max()
    estimator = SpectrumEstimator(32, mask=mask, spin=2, bin_width=12)
    after, before = (estimator.cross(*[estimator.alm(each)] * 2)[:, :3] for each in (cleaned, maps[1]))
    np.testing.assert_allclose(after, before, rtol=0.05)


def test_a_source_beside_a_missing_neighbour_is_found():
    lonely = next(p for p in range(12 * 16**2) if -1 in hp.get_all_neighbours(16, p))
    height = np.ones(12 * 16**2)
    height[[lonely, -1]] = 50, 60
    assert _peaks(height, height > 0).tolist() == [lonely, height.size - 1]


def test_memory_grows_with_the_bands_and_is_foreseen():
    rng, peaks = np.random.default_rng(0), {}
    for bands in (4, 40):
        maps = np.float32(TRUTH + np.linspace(0, 2, bands)[:, None, None] * (MAPS[1] - TRUTH))
        maps += rng.standard_normal(maps.shape, np.float32)
        tracemalloc.start()
        ilc.clean(maps, np.tile(BEAMS[1], (bands, 1)), BEAMS[1], method="nilc")
        peaks[bands] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert 0.5 < peaks[bands] / memory_bytes(bands, 1, NSIDE) < 2
    assert peaks[40] < 12 * peaks[4]
