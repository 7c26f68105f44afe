"""The built-in Planck against the archive's whole tables and published figures."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from astropy import constants, units
from astropy.io import fits
from astropy.modeling.physical_models import BlackBody

import cmbnet
from cmbnet.instrument.bandpass import passband
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.responses import SPECTRA, responses
from cmbnet.settings import CONF
from cmbnet.sky.components import Continuum

PLANCK, IDEAL = load_instrument("planck"), load_instrument("planck_ideal")
BANDS = {band.name: band for band in PLANCK.bands}
CO_GHZ = {"100": 115.271, "217": 230.538, "353": 345.796}


def test_colour_corrections_and_co_are_the_published_ones():
    dust = responses(PLANCK.select(), ["dust"]) / responses(IDEAL.select(), ["dust"])
    np.testing.assert_allclose(dust[0], [1.07, 1.04, 1.12, 1.15], atol=0.015)
    # Planck 2013 IX, from that year's bandpasses.
    co = [passband(BANDS[name]).line(ghz) for name, ghz in CO_GHZ.items()]
    np.testing.assert_allclose(co, [14.78, 45.85, 175.1], rtol=0.04)
    for band in PLANCK.bands[3:]:
        assert band.replace(mjy_sr_per_k=None).intensity_per_k() == pytest.approx(band.mjy_sr_per_k, rel=0.008)


@pytest.mark.parametrize("name", ["100", "143", "217", "353", "545", "857"])
def test_dust_and_co_are_those_of_hfis_whole_table(name, sky_data):
    table = fits.getdata(sky_data / "rimo/HFI_RIMO_R3.00.fits", f"BANDPASS_F{name}")
    nu = (table["WAVENUMBER"].astype(float) / units.cm).to(units.GHz, units.spectral())
    inside = (nu.value > 10) & (nu.value < 3000)
    nu, transmission = nu[inside], table["TRANSMISSION"][inside]
    cmb_slope = (BlackBody(2.7256 * units.K)(nu) - BlackBody(2.7254 * units.K)(nu)) / 200
    per_uk_cmb = np.trapezoid(transmission * cmb_slope, nu)

    def intensity(temperature, at):
        return temperature.to(cmb_slope.unit, units.brightness_temperature(at))

    ref, ours = 353 * units.GHz, passband(BANDS[name])
    for beta, kelvin in ((1.2, 30), (1.6, 20), (2.1, 10)):
        body = BlackBody(kelvin * units.K)
        dust = intensity(1 * units.uK, ref) * (nu / ref) ** beta * body(nu) / body(ref)
        expected = float(np.trapezoid(transmission * dust, nu) / per_uk_cmb)
        assert Continuum(353, beta - 2, kelvin)(ours) == pytest.approx(expected, rel=5e-4 if name == "857" else 2e-4)
    if name in CO_GHZ:
        line = CO_GHZ[name] * units.GHz
        flux = intensity(1 * units.K, line) * line * (units.km / units.s) / constants.c
        expected = float(np.interp(line, nu, transmission) * flux / per_uk_cmb)
        assert ours.line(line.value) == pytest.approx(expected, rel=1e-3)


def test_beams_are_the_archives(sky_data):
    def deviation(name, table, spin=0):
        ours = BANDS[name].optical_beam(len(table) - 1, spin=spin)
        return np.abs(ours - table)[table > (0.05 if name in ("30", "44", "70") else 0)].max()

    for name in PLANCK.names[3:]:
        assert deviation(name, fits.getdata(sky_data / f"beams/Bl_T_R3.01_fullsky_{name}x{name}.fits").field(0)) < 7e-4
    e_modes = fits.getdata(sky_data / "beams/Bl_TEB_R3.01_fullsky_143x143.fits").field(1)
    assert deviation("143", e_modes, spin=2) < 7e-4
    for name in PLANCK.names[:3]:
        table = fits.getdata(sky_data / "rimo/LFI_RIMO_R3.31.fits", f"BEAMWF_0{name}X0{name}")["BL"]
        assert deviation(name, table / table[0]) < 0.0035  # LFI's tables wiggle by that much below ℓ = 20


@pytest.mark.parametrize(
    ("rimo", "names"), [("LFI_RIMO_R3.31", ("30", "44", "70")), ("HFI_RIMO_R3.00", ("100", "545"))]
)
def test_a_users_rimo_replaces_the_coefficients_and_agrees_with_them(rimo, names, sky_data):
    mine = load_instrument({"base": "planck", "bands": names, "bandpass": sky_data / f"rimo/{rimo}.fits"})
    assert all(len(band.bandpass) > 100 and band.co_uk_per_k_km_s is None for band in mine.bands)
    np.testing.assert_allclose(responses(PLANCK.select(names), SPECTRA), responses(mine, SPECTRA), rtol=3e-4)


def test_the_script_writes_the_shipped_file(sky_data, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["fit_planck.py", str(sky_data)])
    runpy.run_path(str(Path(__file__).parents[1] / "scripts/fit_planck.py"), run_name="__main__")
    again = load_instrument(yaml.safe_load(capsys.readouterr().out))
    assert (CONF / "instruments/planck.yaml").stat().st_size < 3000
    np.testing.assert_allclose(again.beams(4000), PLANCK.beams(4000), atol=1e-4)
    np.testing.assert_allclose(responses(again, SPECTRA), responses(PLANCK, SPECTRA), rtol=1e-4)


def test_own_keys_replace_the_measurements_that_they_contradict():
    def changed(**keys):
        return load_instrument({"base": "planck", "bands": [{"name": 143, **keys}]}).bands[0]

    built_in = BANDS["143"]
    assert changed(depth_uk_arcmin=5) == built_in.replace(depth_uk_arcmin=5)
    assert changed(fwhm_arcmin=10) == built_in.replace(fwhm_arcmin=10, beam=None, pol_beam=None)
    assert changed(ghz=150) == built_in.replace(ghz=150, bandpass=None, co_uk_per_k_km_s=None)
    np.testing.assert_array_equal(changed(beam=[1, 0.5, 0]).optical_beam(2, spin=2), [1, 0.5, 0])


def test_planck_ideal_is_planck_without_its_measurements():
    blank = dict.fromkeys(("beam", "pol_beam", "bandpass", "co_uk_per_k_km_s"))
    assert PLANCK.replace(name="planck_ideal", bands=[band.replace(**blank) for band in PLANCK.bands]) == IDEAL
    assert Instrument.parse(PLANCK.plain()) == load_instrument(PLANCK.plain()) == PLANCK


def test_a_checkpoint_of_the_earlier_planck_takes_either_name():
    fixtures = Path(__file__).with_name("fixtures")
    model = cmbnet.load_model(fixtures / "checkpoint-format-2-unet.ckpt", device="cpu")
    with np.load(fixtures / "checkpoint-format-2.npz") as recorded:
        maps = recorded["maps"]
    for name in ("planck", "planck_ideal"):
        np.testing.assert_array_equal(cmbnet.clean(maps, name, model=model).cmb, cmbnet.clean(maps, model=model).cmb)
