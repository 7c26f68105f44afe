import json
from functools import partial

import healpy as hp
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from planck_like import FWHM, GHZ, HIGH, INSTRUMENT, LMAX, NSIDE, SOLAR, error, sky, write_bands

import cmbnet
from cmbnet import ilc
from cmbnet.calibration import measure
from cmbnet.cli.main import main
from cmbnet.errors import CmbnetError
from cmbnet.ilc.harmonic import regress, with_floor
from cmbnet.observations import observe
from cmbnet.sphere.layout import one_face
from cmbnet.units import cmb_per_rj

MAPS, TRUTH = sky()
nilc = partial(cmbnet.clean, method="nilc")


@pytest.fixture(scope="module")
def exact():
    return error(nilc(MAPS, INSTRUMENT, calibrate=False).cmb, TRUTH)


def changed(band, values):
    maps = MAPS.copy()
    maps[band] = values
    return maps


@pytest.mark.parametrize("gain", [1.003, 1.01, 1.02])
def test_one_miscalibrated_band_is_measured_and_corrected(exact, gain):
    maps, _ = sky(gains=[1, gain, 1, 1])
    result = nilc(maps, INSTRUMENT)
    assert error(result.cmb, TRUTH) < 1.25 * exact < error(nilc(maps, INSTRUMENT, calibrate=False).cmb, TRUTH)
    found = result.calibration.agreement
    assert found.gain[1] / found.gain[2] == pytest.approx(gain, abs=2 * found.gain_error[1])
    assert np.vdot(result.cmb[:, HIGH], TRUTH[:, HIGH]) / np.sum(TRUTH[:, HIGH] ** 2) == pytest.approx(1, abs=0.008)


@pytest.mark.parametrize("stokes", [1, 2], ids=["T", "QU"])
@pytest.mark.parametrize("seed", [1, 2])
def test_errors_in_every_gain_and_beam_cost_little(seed, stokes):
    rng = np.random.default_rng(seed)
    gains, fwhm = rng.uniform(0.98, 1.02, 4), FWHM * rng.choice([0.98, 1.02], 4)
    (right, truth), (wrong, _) = sky(seed=seed, stokes=stokes), sky(seed=seed, stokes=stokes, gains=gains, fwhm=fwhm)
    exact = nilc(right, INSTRUMENT)
    assert exact.calibration.correction is None
    beams, target = INSTRUMENT.beams(LMAX, spin=2 * stokes - 2), INSTRUMENT.target_beam(LMAX, spin=2 * stokes - 2)
    for cleaned in (nilc(wrong, INSTRUMENT).cmb, ilc.clean(wrong, beams, target, method="nilc")):
        assert error(cleaned, truth, common=True) < 1.25 * error(exact.cmb, truth, common=True)


@settings(max_examples=8)
@given(st.lists(st.floats(0.95, 1.05), min_size=4, max_size=4), st.integers(0, 2))
def test_measured_gains_are_the_true_ones_within_their_errors(gains, seed):
    found = measure(observe(sky(seed=seed, gains=gains)[0], INSTRUMENT)).agreement
    pulls = (found.gain / found.gain[1] - np.divide(gains, gains[1])) / np.hypot(found.gain_error, found.gain_error[1])
    assert np.abs(pulls).max() < 3.5 and found.gain_error[:3].max() < 0.003


def test_a_beam_of_another_shape_shows_in_the_agreement_and_is_corrected(exact):
    sidelobe = 1 - 0.02 * (1 - np.exp(-((np.arange(LMAX + 1) / 40) ** 2)))
    alm = hp.map2alm(MAPS[2, 0])
    result = nilc(changed(2, MAPS[2] + hp.alm2map(hp.almxfl(alm, sidelobe - 1), NSIDE)), INSTRUMENT)
    found = result.calibration.agreement
    curve = found.response[2] / found.response[1]
    np.testing.assert_allclose(curve[-3:], np.interp(found.ell[-3:], np.arange(LMAX + 1), sidelobe), atol=0.004)
    assert error(result.cmb, TRUTH, common=True) < 2 * exact  # 15 times it with no calibration


def test_weights_leave_alone_a_leak_as_small_as_the_uncertainty():
    leak, noise = 1e-3, 1e-6
    sums = np.array([[1, leak], [leak, leak**2 + noise]])
    lost = [leak * regress(with_floor(sums, uncertainty))[0] for uncertainty in (0, leak)]
    assert lost[1] < 0.02 < 0.08 < lost[0]


def test_halves_and_patches_are_corrected_too():
    face, gains = one_face(NSIDE, 0).footprint, [1.02, 1, 0.985, 1]
    other_noise = np.float32(0.5 * np.random.default_rng(0).standard_normal(MAPS.shape))
    right, wrong = (
        nilc(maps, INSTRUMENT, mask=face, halves=[maps + other_noise, maps - other_noise])
        for maps in (MAPS, sky(gains=gains)[0])
    )
    np.testing.assert_allclose((wrong.halves[0].cmb + wrong.halves[1].cmb) / 2, wrong.cmb, atol=0.01)
    assert error(wrong.cmb, TRUTH, face & HIGH, common=True) < 1.25 * error(right.cmb, TRUTH, face & HIGH, common=True)


def test_a_network_is_calibrated_like_an_ilc(trained):
    from cmbnet.simulation.noise import open_noise
    from cmbnet.simulation.skies import Simulator

    model = cmbnet.load_model(trained)
    maps, truth = Simulator(model.survey).simulate("test", 0)
    maps += open_noise(model.survey, None).draw("test", 0)
    wrong = maps * np.float32([1, 1.015, 1, 0.985])[:, None, None]
    right, corrected, left = (
        np.median(np.abs(cmb - np.median(cmb - truth) - truth))
        for cmb in (
            model.clean(maps).cmb,
            model.clean(wrong).cmb,
            cmbnet.clean(wrong, model=model, calibrate=False).cmb,
        )
    )
    assert corrected < 1.25 * right and left > 3 * right


@pytest.mark.parametrize("gain", [1, 1.02])
def test_the_solar_dipole_is_removed(exact, gain):
    gains = np.float32([1, gain, 1, 1])[:, None, None]
    result = nilc((MAPS + SOLAR) * gains, INSTRUMENT)
    assert result.dipole_removed and error(result.cmb, TRUTH) < (1.01 if gain == 1 else 1.25) * exact
    assert np.linalg.norm(hp.fit_dipole(np.where(HIGH, result.cmb - TRUTH, hp.UNSEEN)[0])[1]) < 3 + 1500 * (gain - 1)
    assert not cmbnet.clean(MAPS * gains, INSTRUMENT, method="ilc").dipole_removed


def test_the_dipole_goes_from_a_patch_and_from_the_one_band_that_has_it():
    face = one_face(NSIDE, 0).footprint
    for maps, mask in ((MAPS + SOLAR, face), (changed(0, MAPS[0] + SOLAR), None)):
        with_it, without = (cmbnet.clean(each, INSTRUMENT, mask=mask, method="hilc").cmb for each in (maps, MAPS))
        assert np.std(with_it - without) < 1


MISMATCHES = {
    "Rayleigh-Jeans units": (lambda: MAPS / cmb_per_rj(GHZ)[:, None, None], "Rayleigh-Jeans units, so give unit="),
    "one band in RJ": (lambda: changed(2, MAPS[2] / cmb_per_rj(217)), r"0\.3\d in band 217.*unit="),
    "a gain of 1.3": (lambda: changed(1, 1.3 * MAPS[1]), r"1\.[23]\d in band 143"),
    "the wrong sign": (lambda: changed(0, -MAPS[0]), "opposite signs"),
    "swapped beams": (lambda: MAPS[[1, 0, 2, 3]], "100 and 143 .* swapped"),
    "swapped spectra": (lambda: MAPS[[0, 1, 3, 2]], "check the maps' order"),
    "reversed": (lambda: MAPS[::-1], "check the maps' order"),
    "no CMB in a band": (lambda: changed(1, MAPS[1] - TRUTH), "band 143 shares none"),
    "one band rotated": (lambda: changed(1, hp.Rotator(coord="GC").rotate_map_pixel(MAPS[1, 0])), "frame|order"),
    "one band smoothed": (lambda: changed(1, hp.smoothing(MAPS[1, 0], np.radians(1))), "beam"),
    "one band upsampled": (lambda: changed(1, hp.alm2map(hp.map2alm(MAPS[1, 0], 95), NSIDE)), "nothing above ℓ"),
}


@pytest.mark.parametrize("fault", MISMATCHES)
def test_what_no_calibration_explains_is_refused_with_its_cause(fault):
    make, cause = MISMATCHES[fault]
    with pytest.raises(CmbnetError, match=cause) as refusal:
        nilc(make(), INSTRUMENT)
    assert "\n" not in str(refusal.value)


def test_a_half_with_swapped_bands_is_refused():
    noise = np.float32(np.random.default_rng(0).standard_normal(MAPS.shape))
    with pytest.raises(CmbnetError, match=r"half 2: .*swapped"):
        nilc(MAPS, INSTRUMENT, halves=[MAPS + noise, (MAPS - noise)[[1, 0, 2, 3]]])


def test_the_command_reports_the_gains(tmp_path, capsys):
    write_bands(tmp_path, sky(gains=[1, 1.01, 1, 1])[0])
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(INSTRUMENT.model_dump(mode="json", exclude_none=True)))
    given = [f"instrument={tmp_path}/mine.yaml", f"maps={tmp_path}/band_*.fits", "method=nilc"]
    main(["predict", *given, f"out={tmp_path}/out"])
    found = json.loads((tmp_path / "out/metrics.json").read_text())["calibration"]
    bands = found["bands"]
    assert found["corrected"] and bands["143"]["gain"] / bands["217"]["gain"] == pytest.approx(1.01, abs=0.003)
    assert len(bands["100"]["response"]) == len(bands["100"]["response_error"]) == len(found["ell"]) > 2
    shown = f"{bands['143']['gain']:.4f} ± {bands['143']['gain_error']:.4f}"
    assert shown in capsys.readouterr().out and shown in (tmp_path / "out/report.html").read_text()


def test_real_maps_are_not_refused_and_show_their_known_calibration(sky_data):
    wmap = [sky_data / f"wmap9/wmap_band_smth_imap_r7_9yr_{band}_v5.fits" for band in ("K", "Ka", "Q", "V", "W")]
    planck = [sky_data / "planck" / name for name in ("HFI_100_smoothed_1deg_n128.fits", "p545_dgsm_128_1deg.fits")]
    planck.append(sky_data / "planck/p857_dgsm_128_1deg.fits")
    both = cmbnet.load_instrument("wmap9")
    both = both.replace(bands=both.bands + cmbnet.load_instrument("planck").select(("100", "545", "857")).bands)
    observed = observe(wmap + planck, both, unit=[None] * 6 + ["MJy/sr"] * 2)
    for mask in (observed.kept, one_face(128, 0).footprint, one_face(128, 4).footprint):
        found = measure(observed.within(mask)).agreement
        assert (np.abs(found.gain - 1) < 0.01 + 3 * found.gain_error).all()

    own_beams = [sky_data / f"planck/HFI_SkyMap_{name}.fits" for name in ("100_128_R2.00_RING", "857_128_R2.00_NESTED")]
    assert cmbnet.clean(own_beams, "planck", bands=[100, 857], method="ilc").kept.all()
    wmap7 = sky_data / "wmap7/wmap_band_iqumap_*.fits"
    coarse = {
        "bands": [{"ghz": g, "fwhm_arcmin": 20, "depth_uk_arcmin": 400, "pol_depth_uk_arcmin": 560} for g in (61, 94)]
    }
    for fields in ("T", "QU"):
        assert cmbnet.clean(wmap7, coarse, unit="mK", fields=fields, method="ilc").kept.all()
