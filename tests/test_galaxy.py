import healpy as hp
import numpy as np
import pytest
from astropy import units
from astropy.modeling.physical_models import BlackBody
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.cli.config import group
from cmbnet.errors import CmbnetError
from cmbnet.instrument.bandpass import passband
from cmbnet.instrument.bands import Band
from cmbnet.report import galaxy as figures
from cmbnet.sky import builtin, priors
from cmbnet.sky.components import Component, Continuum, by_name, co_lines, emission, spinning_dust
from cmbnet.sky.galaxy import Galaxies
from cmbnet.sky.randomization import randomize
from cmbnet.sky.settings import Randomization, Sky
from cmbnet.sphere.transforms import synthesis

CMB_SLOPE = (BlackBody(2.7256 * units.K), BlackBody(2.7254 * units.K))


def band(ghz, bandpass=None):
    return passband(Band(name="b", ghz=ghz, fwhm_arcmin=0, depth_uk_arcmin=1, bandpass=bandpass))


def top_hat(low, high, samples=200):
    return band((low + high) / 2, [(ghz, 1.0) for ghz in np.linspace(low, high, samples)])


def seen(components, ghz, nside, stokes=1):
    return emission(components, band(ghz), (stokes, 12 * nside**2))


@given(centre=st.floats(20, 860), width=st.floats(0.05, 0.4), beta=st.floats(1.2, 2.2), kelvin=st.floats(10, 35))
def test_a_few_nodes_integrate_dust_over_a_bandpass_as_astropy_does(centre, width, beta, kelvin):
    ghz = centre * np.linspace(1 - width, 1 + width, 300)
    transmission = np.exp(-((2 * (ghz / centre - 1) / width) ** 4)) * (1 + 0.3 * np.sin(40 * ghz / centre))
    nu, ref = ghz * units.GHz, 353 * units.GHz
    one_uk_rj = (1 * units.uK).to(CMB_SLOPE[0](ref).unit, units.brightness_temperature(ref))
    dust = one_uk_rj * (ghz / 353) ** beta * BlackBody(kelvin * units.K)(nu) / BlackBody(kelvin * units.K)(ref)
    per_uk_cmb = (CMB_SLOPE[0](nu) - CMB_SLOPE[1](nu)) / 200
    expected = np.trapezoid(transmission * dust, ghz) / np.trapezoid(transmission * per_uk_cmb, ghz)
    ours = band(centre, list(zip(ghz, transmission, strict=True)))
    assert len(ours.ghz) <= 6
    assert Continuum(353, beta - 2, kelvin)(ours) == pytest.approx(float(expected), rel=1e-4)


def test_a_faint_leak_far_from_the_band_is_integrated_too():
    ghz = np.geomspace(50, 5000, 3000)
    transmission = np.exp(-(((ghz - 100) / 15) ** 4)) + 1e-9
    dust, synchrotron = Continuum(353, -0.4, 20.0), Continuum(30, -3.0)
    ours = band(100, list(zip(ghz, transmission, strict=True)))
    exact = [np.trapezoid(transmission * ghz**2 * [law.at(nu) for nu in ghz], ghz) for law in (dust, synchrotron)]
    assert dust(ours) / synchrotron(ours) == pytest.approx(exact[0] / exact[1], rel=1e-4)


def test_a_bandpass_of_one_frequency_is_refused():
    with pytest.raises(CmbnetError, match="has no width"):
        band(100, [(100, 1.0)])


def test_co_reaches_only_the_bands_that_hold_a_line():
    co = co_lines(0.5)
    assert [ghz for ghz in (22.8, 70, 93.3, 100, 143, 217, 353) if co(band(ghz))] == [100, 217, 353]
    assert co(top_hat(85, 114)) == 0
    # Planck 2013 XIII gives about 14 µK_CMB per K km/s for its 100 GHz band.
    assert co(band(100)) == pytest.approx(14.2, rel=0.1)
    assert co(top_hat(83, 117)) == pytest.approx(co(band(100)), rel=0.4)


def test_spinning_dust_peaks_where_it_is_told_to():
    ghz = np.arange(10, 60, 0.1)
    law = spinning_dust(22.8, 27.0, 0.5)
    assert ghz[np.argmax([nu**2 * law.at(nu) for nu in ghz])] == pytest.approx(27, abs=0.1)
    assert law.at(22.8) == pytest.approx(1)


@given(key=st.integers(0, 2**63 - 1))
def test_every_random_galaxy_is_positive_finite_and_partly_polarized(key):
    intensity, polarization = (builtin.random_galaxy(8, key, spin=spin) for spin in (0, 2))
    for ghz in (10, 100, 857):
        t = seen(intensity, ghz, 8)[0]
        assert np.isfinite(t).all() and (t > 0).all()
        assert (np.hypot(*seen(polarization, ghz, 8, 2)) < 0.7 * t).all()


def test_optional_components_are_in_their_share_of_skies_and_never_in_the_fixed_one():
    shares = {"co": 0.7, "second_dust": 0.35, "radio_sources": 0.85, "dusty_sources": 0.83, "cib": 0.83, "tsz": 0.83}
    present = np.array([[sky[name].present for name in shares] for sky in map(priors.draw, range(150))])
    np.testing.assert_allclose(present.mean(axis=0), list(shares.values()), atol=0.12)
    assert np.mean(~np.delete(present, 1, axis=1).any(axis=1)) == pytest.approx(0.12, abs=0.06)
    assert set(by_name(builtin.fixed_galaxy(8))) == {"dust", "synchrotron", "free-free", "spinning dust"}


def test_large_scales_are_the_same_galaxy_at_any_nside():
    coarse, fine, other = (
        hp.ud_grade(seen(builtin.random_galaxy(nside, key), 353, nside)[0].astype(float), 8)
        for nside, key in ((32, 1), (64, 1), (64, 2))
    )
    assert np.log(coarse / fine).std() < 0.1 < 0.4 < np.log(other / fine).std()


def test_compact_objects_keep_their_flux():
    prior = priors.draw(None)["hii_regions"]
    expected_jy = prior.brightest_jy * np.sum(np.arange(1, prior.count + 1) ** (-1 / prior.count_slope))
    for nside in (8, 64):
        _, compact = by_name(builtin.fixed_galaxy(nside))["free-free"]
        brightness = compact.amplitude.sum() * units.uK
        jy_sr = brightness.to_value("Jy/sr", units.brightness_temperature(30 * units.GHz))
        assert jy_sr * hp.nside2pixarea(nside) == pytest.approx(expected_jy, rel=1e-3)


def test_single_precision_loses_nothing_beside_the_plane():
    galaxies = Galaxies(Sky(), Randomization(), 64)
    components = galaxies.components(1)
    double = hp.alm2map(hp.map2alm(seen(components, 353, 64)[0].astype(float), iter=0), 64)
    assert double.max() > 1e5
    assert np.abs(synthesis(galaxies.transform(components, band(353)), 64)[0] - double).max() < 0.3


def case(number):
    return Randomization.parse(group("randomization", f"case{number}"))


@pytest.mark.parametrize(
    ("number", "amplitude_rms", "exponent_rms"), [(1, 0, 0), (2, 0, 0), (3, 0.088, 0), (4, 0, 0.088), (5, 0.088, 0.088)]
)
def test_the_five_cases_vary_what_the_paper_says(number, amplitude_rms, exponent_rms):
    ones = np.ones(12 * 32**2, np.float32)
    template = [Component(name, ones[None], Continuum(30, -2 * ones, 20.0)) for name in ("dust", "synchrotron")]
    first, second = randomize(template, case(number), 7, nside=32)
    amplitude, exponent = first.amplitude[0] - 1, first.spectrum.exponent / -2 - 1
    # A Gaussian of σ = 0.1 that is cut at 2σ has an rms of 0.088.
    assert (amplitude.std(), exponent.std()) == pytest.approx((amplitude_rms, exponent_rms), abs=0.002)
    assert max(np.abs(amplitude).max(), np.abs(exponent).max()) <= 0.2
    assert abs(np.mean(amplitude * exponent)) < 3e-4
    assert np.array_equal(first.spectrum.exponent, second.spectrum.exponent) == (number in (2, 3))
    assert first.spectrum.kelvin == 20


def test_dust_temperature_varies_only_on_request():
    template = [Component("dust", np.ones((1, 3072), np.float32), Continuum(353, -0.4, 20.0))]
    (dust,) = randomize(template, Randomization(dust_temperature="pixel"), 0, nside=16)
    assert dust.spectrum.kelvin.std() == pytest.approx(0.88, rel=0.05)


@pytest.mark.parametrize("spin", [0, 2])
@pytest.mark.parametrize("number", [1, 2])
def test_the_series_gives_what_a_direct_analysis_does(number, spin):
    galaxies = Galaxies(Sky(kind="fixed"), case(number), 16, spin=spin)
    assert galaxies.expanded
    for observed in (band(23), top_hat(85, 115), band(857)):
        for key in range(5):
            direct = galaxies.transform(galaxies.components(key), observed)
            assert np.linalg.norm(galaxies.in_bands(key)(observed) - direct) < 1e-4 * np.linalg.norm(direct)


def test_random_galaxies_bracket_wmap_and_planck_857(sky_data):
    nside, levels = 64, [50, 90, 99, 99.9]
    galaxies = [builtin.random_galaxy(nside, key) for key in range(12)]
    mjy_sr_per_uk = (1 * units.uK).to_value("MJy/sr", units.thermodynamic_temperature(857 * units.GHz))
    for ghz, name, to_uk in ((22.8, "wmap9/*_K_*", 1e3), (857, "planck/HFI*857*", 1 / mjy_sr_per_uk)):
        real = np.percentile(hp.ud_grade(hp.read_map(next(sky_data.glob(name))), nside) * to_uk, levels)
        ours = np.array([np.percentile(seen(galaxy, ghz, nside), levels) for galaxy in galaxies])
        assert (ours.max(axis=0) > real).all()
        np.testing.assert_allclose(np.log(np.median(ours, axis=0) / real), 0, atol=np.log(2))


def test_figures_plot_the_galaxies_that_they_name():
    fixed = Sky(kind="fixed")
    spectra = figures.randomization_spectra(fixed, {"same": case(2), "rough": case(3)}, 16, keys=(0,))
    same, rough = (line.get_ydata() for line in spectra.axes[4].lines)
    assert np.allclose(same, 1) and not np.allclose(rough, 1)
    profile = figures.resemblance({"fixed": fixed}, 16, random_skies=2).axes[2].lines[0].get_ydata()
    assert profile[0] > 30 * profile[-1]
    assert figures.galaxy_maps({"mine": (fixed, 0)}, 8).axes[2].get_title() == "mine, 353 GHz"
