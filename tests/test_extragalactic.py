"""The extragalactic sky against its priors, closed forms and Planck's published levels."""

import healpy as hp
import numpy as np
import pytest
from astropy import units
from toy_surveys import band

from cmbnet.instrument.bandpass import passband
from cmbnet.sky import priors
from cmbnet.sky.components import by_name, emission
from cmbnet.sky.extragalactic import random_extragalactic

KEYS = [key for key in range(24) if all(priors.draw(key)[name].present for name in ("cib", "tsz", "radio_sources"))]


def jy_sr(components, ghz, nside, stokes=1):
    uk_cmb = emission(components, passband(band(ghz)), (stokes, 12 * nside**2)).astype(float) * units.uK
    return uk_cmb.to_value(units.Jy / units.sr, units.thermodynamic_temperature(ghz * units.GHz, 2.7255 * units.K))


@pytest.fixture(scope="module")
def skies():
    return [by_name(random_extragalactic(64, key)) for key in KEYS]


def test_the_infrared_background_has_its_spectrum_and_brackets_plancks(skies):
    ell, levels, colours, correlations = np.arange(60, 129), [], [], []
    for key, sky in zip(KEYS, skies, strict=True):
        low, high = (jy_sr(sky["infrared background"], ghz, 64)[0] for ghz in (353, 857))
        prior = priors.draw(key)["cib"]
        shape = (np.hypot(ell, prior.flat_ell) / np.hypot(500, prior.flat_ell)) ** prior.slope
        measured = hp.anafast(low, lmax=128, iter=0)[ell]
        assert np.mean(measured / (prior.clustered_jy2_sr * shape + prior.shot_jy2_sr)) == pytest.approx(1, abs=0.05)
        levels.append(measured[-20:].mean())
        colours.append(high.std() / low.std())
        correlations.append(np.corrcoef(low, high)[0, 1])
    # Planck 2013 XXX, with its spectrum continued from ℓ = 190 to 120.
    for ours, plancks in ((levels, 1.2e4), (colours, 5.5), (correlations, 0.92)):
        assert min(ours) < plancks < max(ours)
    assert max(correlations) < 0.9999


def test_the_sz_effect_has_its_null_its_clusters_and_its_integral(skies):
    prior, (sz,) = priors.draw(KEYS[0])["tsz"], skies[0]["thermal SZ"]
    # -2 y T far below the null at 217.5 GHz (Zel'dovich & Sunyaev 1969).
    assert sz.spectrum(passband(band(1))) == pytest.approx(-2 * 2.7255e6, rel=1e-3)
    assert sz.spectrum(passband(band(217))) < 0 < sz.spectrum(passband(band(218)))
    total = prior.brightest_arcmin2 * np.sum(np.arange(1, prior.count + 1) ** (-1 / prior.count_slope))
    for nside in (32, 256):
        y = by_name(random_extragalactic(nside, KEYS[0]))["thermal SZ"][0].amplitude[0].astype(float)
        assert y.sum() * hp.nside2resol(nside, arcmin=True) ** 2 == pytest.approx(total, rel=0.01)
    assert np.mean((y - y.mean()) ** 3) > 5 * y.std() ** 3 and 1e-5 < y.max() < 1e-3


@pytest.mark.parametrize(("name", "ghz", "real"), [("radio sources", 30, 300), ("dusty sources", 353, 200)])
def test_the_counts_above_1_jy_bracket_the_real_ones(skies, name, ghz, real):
    counts = [np.sum(jy_sr(sky[name], ghz, 64) * hp.nside2pixarea(64) > 1) for sky in skies if name in sky]
    assert real / 10 < min(counts) < real < max(counts) < 10 * real


def test_radio_spectra_run_from_steep_to_rising_and_only_sources_are_polarized(skies):
    (radio,) = skies[0]["radio sources"]
    alpha = 2 + np.log(radio.spectrum.at(44) / radio.spectrum.at(30)) / np.log(44 / 30)
    assert np.quantile(alpha, 0.02) < -0.7 and np.quantile(alpha, 0.98) > 0
    polarized = by_name(random_extragalactic(64, KEYS[0], spin=2))
    assert set(polarized) <= {"radio sources", "dusty sources"}
    fraction = np.hypot(*polarized["radio sources"][0].amplitude) / radio.amplitude[0]
    assert np.sqrt(np.mean(fraction**2)) == pytest.approx(priors.draw(KEYS[0])["radio_sources"].polarization, rel=0.03)
