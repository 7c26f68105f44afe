"""Deprojection, other components, T with Q and U, and bands at several Nsides."""

import json

import healpy as hp
import numpy as np
import pytest
import yaml
from astropy.io import fits
from many_components import (
    DESCRIBED,
    FWHM,
    GHZ,
    INSTRUMENT,
    LMAX,
    NSIDE,
    SPECTRA,
    TARGET,
    alm,
    alone,
    at_beam,
    noise,
    sky,
    write_bands,
)

import cmbnet
from cmbnet.cleaners.protocol import Cleaned
from cmbnet.cli.main import main
from cmbnet.errors import CmbnetError
from cmbnet.prediction import Prediction, spectra
from cmbnet.prediction.response import response
from cmbnet.prediction.result import joined
from cmbnet.sphere.beams import pixel_window
from cmbnet.sphere.masks import galactic_mask

SKY = sky()


def clean(maps=SKY, **options):
    return cmbnet.clean(maps, INSTRUMENT, pixel_window=False, **options)


@pytest.mark.parametrize("method", ["hilc", "nilc"])
def test_deprojection_removes_what_least_variance_leaves(method):
    plain, nulled = (
        clean(SKY[1:5], bands=[44, 100, 143, 217], method=method, deproject=d, calibrate=False) for d in ((), ["tsz"])
    )
    parts = {name: alone(name)[1:5] for name in ("y", "cmb")}
    left = [cmbnet.clean(parts["y"], weights=each).cmb.std() / alone("y")[3, 0].std() for each in (plain, nulled)]
    assert left[0] > 0.05 and left[1] < 0.003
    assert (
        np.std(cmbnet.clean(parts["cmb"], weights=nulled).cmb - at_beam(alm("cmb"))[0])
        < 0.01 * alone("cmb")[3, 0].std()
    )


def test_deprojection_in_q_and_u_holds_for_the_mean_too():
    tilted = alone("dust")[:6] + SPECTRA["dust"][:6, None, None].astype("f4") * np.float32([[0], [0.1], [0]])
    result = clean(SKY[:6], bands=INSTRUMENT.names[:6], fields="QU", method="hilc", deproject=["dust", "synchrotron"])
    assert np.sqrt(np.mean(cmbnet.clean(tilted, weights=result).cmb ** 2)) < 0.003 * tilted[3, 1:].std()


@pytest.mark.parametrize(
    ("component", "fields", "error"),
    [("y", "T", 0.3), ("dust", "T", 0.02), ("synchrotron", "T", 0.1), ("dust", "QU", 0.05)],
)
def test_a_component_is_recovered_in_its_unit_and_beam(component, fields, error):
    count, rows = (7, slice(0, 1)) if fields == "T" else (6, slice(1, 3))
    result = clean(SKY[:count], bands=INSTRUMENT.names[:count], component=component, fields=fields)
    assert result.fwhm_arcmin == (FWHM[0] if component == "synchrotron" else TARGET)
    truth = at_beam(alm(component), result.fwhm_arcmin)[rows]
    assert np.std(result.map - truth) < error * truth.std()
    assert np.std(cmbnet.clean(alone(component)[:count], weights=result).map - truth) < 0.01 * truth.std()


def test_a_bright_plane_does_not_set_the_dust_weights_of_the_faint_sky():
    height = np.abs(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))[2])
    plane = hp.map2alm(3e3 * np.exp(-((height / 0.1) ** 2)) * (1 + at_beam(alm("synchrotron"))[0] / 30), LMAX)
    steeper = SPECTRA["dust"] * (GHZ / 353) ** 0.2
    maps = SKY[:, 0] + [at_beam(each * plane, fwhm) for each, fwhm in zip(steeper, FWHM, strict=True)]
    truth, high = at_beam(alm("dust")[0] + plane), height > 0.7
    assert np.std((clean(maps, component="dust", calibrate=False).map[0] - truth)[high]) < 0.05 * truth[high].std()


def test_the_y_map_keeps_the_flux_of_its_clusters():
    points = np.bincount(np.arange(50, 12 * NSIDE**2, 300), minlength=12 * NSIDE**2) * 3e-5
    clusters = hp.map2alm(points, LMAX)
    maps = [at_beam(each * clusters, fwhm) for each, fwhm in zip(SPECTRA["y"], FWHM, strict=True)]
    truth = at_beam(clusters)
    found = clean(SKY[:, 0] - alone("y")[:, 0] + maps, component="y", calibrate=False).map[0]
    assert np.polyfit(truth, found, 1)[0] == pytest.approx(1, abs=0.002)


def test_co_is_told_from_the_dust_that_it_traces():
    planck = cmbnet.load_instrument("planck").select(("100", "143", "217", "353", "545"))
    bands = [band.replace(fwhm_arcmin=TARGET, beam=None, pol_beam=None) for band in planck.bands]
    # Planck 2013 XIII's responses to J = 1–0, 2–1 and 3–2, in µK per K km/s, with line ratios of 0.6 and 0.3.
    lines = np.array([14.78, 0, 0.6 * 45.85, 0.3 * 175.3, 0])
    gas = at_beam(0.05 * alm("dust") + 1e5 * alm("y"))[0]
    maps = at_beam(alm("cmb"))[0] + np.outer(SPECTRA["dust"][2:], at_beam(alm("dust"))[0]) + np.outer(lines, gas)
    instrument = planck.replace(bands=bands, target_fwhm_arcmin=TARGET)
    result = cmbnet.clean(maps + noise()[2:, 0], instrument, component="co", pixel_window=False)
    assert result.unit == "K_RJ km/s" and np.std(result.map - gas) < 0.25 * gas.std()


def test_the_foregrounds_have_less_noise_than_the_bands(tmp_path):
    result = clean(component="foregrounds", fields="TQU")
    truth = SKY - alone("cmb") - noise()
    error, own = (result.map - truth).std(axis=-1), noise().std(axis=-1)
    # At 44 GHz the polarized foregrounds are below the noise. In the deepest bands, what is left is the ILC's error.
    assert (error[1, 1:] < 0.6 * own[1, 1:]).all() and (error[1:5] < 0.05 * alone("cmb")[1:5].std(axis=-1)).all()
    result.write(tmp_path / "foregrounds.fits")
    table = fits.getdata(tmp_path / "foregrounds.fits")
    assert len(table.names) == 7 + 2 * 6 and np.array_equal(table["U_143"].ravel(), result.map[3, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deproject": ["tsz", "dust", "synchrotron"]}, "takes 4 bands, and there are 3"),
        ({"deproject": "soot"}, "no spectrum 'soot'"),
        ({"deproject": "tsz", "component": "y"}, "what the map is to hold"),
        ({"component": "co", "maps": SKY[:2], "bands": [5, 44]}, "no band .* responds to co"),
        ({"component": "synchrotron"}, "below 70 GHz"),
        ({"component": "y", "fields": "QU"}, "intensity only"),
        ({"component": "dust", "method": "nilc"}, "method of its own"),
        ({"component": "ame"}, "no component 'ame'"),
        (
            {"fwhm_arcmin": 0, "nside": 32, "instrument": INSTRUMENT.replace(smoothed_fwhm_arcmin=400)},
            "no band resolves",
        ),
    ],
)
def test_what_the_bands_cannot_give_is_refused(options, message):
    with pytest.raises(CmbnetError, match=message):
        cmbnet.clean(**{"maps": SKY[2:5], "instrument": INSTRUMENT, "bands": [100, 143, 217]} | options)


@pytest.mark.parametrize("mask", [None, galactic_mask(NSIDE)], ids=["full sky", "masked"])
def test_te_follows_tt_when_e_follows_t(mask):
    t = alm("cmb")[0]
    maps, everywhere = at_beam(np.array([t, 0.1 * t, 0 * t])), np.ones(12 * NSIDE**2, bool)
    parts = [Cleaned(rows, everywhere) for rows in (maps[:1], maps[1:])]
    both = [
        Prediction(one, key, "truth", INSTRUMENT, False, (one, one))
        for one, key in zip(parts, ("T", "QU"), strict=True)
    ]
    found, ell = spectra(joined(both), mask=mask), np.arange(11, 55)
    assert found.names == ("TT", "EE", "BB", "TE")
    inside = (found.ell > 10) & (found.ell < 55)
    tt, _, _, te = np.average(found.curves["cross"][:, inside], axis=1, weights=found.ell[inside])
    expected = np.average(hp.alm2cl(t)[ell] * ell * (ell + 1) / (2 * np.pi), weights=ell)
    assert tt == pytest.approx(expected, rel=0.002 if mask is None else 0.05)
    assert te == pytest.approx(0.1 * tt, rel=0.002 if mask is None else 0.015)


def test_the_command_writes_t_q_and_u_in_one_file(tmp_path):
    (tmp_path / "seven.yaml").write_text(yaml.safe_dump(DESCRIBED))
    options = [f"instrument={tmp_path}/seven.yaml", f"maps={write_bands(tmp_path, SKY)}", "pixel_window=false"]
    main(["predict", *options, "method=nilc", "fields=TQU", "deproject=[dust]", f"out={tmp_path}/out"])
    maps, header = hp.read_map(tmp_path / "out/cmb.fits", field=None, h=True)
    truth = at_beam(alm("cmb"))
    assert dict(header)["DEPROJ"] == "dust" and ((maps - truth).std(axis=1) < 0.1 * truth.std(axis=1)).all()
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert list(metrics["spectra"]["dl_uk2"]["auto"]) == ["TT", "EE", "BB", "TE"]
    assert np.abs(metrics["polarization"]["response"]["responses"]["dust"]["B"]).max() < 1e-6
    assert {"weights.png", "weights_QU.png", "transfer.png"} < {path.name for path in tmp_path.glob("out/figures/*")}


def test_the_stated_noise_spectrum_and_transfer_function_are_the_weights():
    result = clean(method="nilc", measure_transfer=True)
    stated, simulated = response(result), spectra(cmbnet.clean(noise(5), weights=result, pixel_window=False))
    inside = (simulated.ell > 15) & (simulated.ell < 60)
    ratio = simulated.curves["auto"][0] / np.exp(
        np.interp(np.log(simulated.ell), np.log(stated.ell), np.log(stated.noise_dl[0]))
    )
    assert ratio[inside].mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(stated.weights.sum(axis=2), 1, atol=1e-4)
    np.testing.assert_allclose(stated.beam[0], hp.gauss_beam(np.radians(TARGET / 60), 95)[stated.ell], atol=1e-4)
    assert np.abs(result.transfer.response - 1).max() < 0.05 and (result.transfer.error < 0.02).all()


def test_coarser_bands_are_used_as_far_as_they_reach():
    spectra = SPECTRA | {"synchrotron": 10 * SPECTRA["synchrotron"]}
    total = [sum(alm(name) * spectrum[band] for name, spectrum in spectra.items())[0] for band in range(7)]

    def observed(coefficients, fwhm, nside):
        return hp.alm2map(hp.almxfl(coefficients, pixel_window(nside, LMAX)), nside, fwhm=np.radians(fwhm / 60))

    wide = INSTRUMENT.replace(bands=[b.replace(fwhm_arcmin=450) if b.ghz < 50 else b for b in INSTRUMENT.bands])
    rng, truth = np.random.default_rng(0), observed(alm("cmb")[0], TARGET, NSIDE)
    maps = [
        observed(each, band.fwhm_arcmin, 16 if band.ghz < 50 else NSIDE)
        for each, band in zip(total, wide.bands, strict=True)
    ]
    maps = [each + 0.3 * rng.standard_normal(each.size) for each in maps]
    both = cmbnet.clean(maps[:5], wide, bands=wide.names[:5], method="nilc")
    fine = cmbnet.clean(maps[2:5], wide, bands=wide.names[2:5], method="nilc")
    errors = [hp.anafast(each.cmb[0] - truth) for each in (both, fine)]
    assert both.nside == NSIDE and np.mean(errors[0][2:20] / errors[1][2:20]) < 0.9
    # The CMB passes whole, even from simulations that are finer than the coarse bands were.
    cmb = [observed(alm("cmb")[0], band.fwhm_arcmin, NSIDE) for band in wide.bands[:5]]
    assert np.std(cmbnet.clean(cmb, weights=both).cmb - truth) < 0.01 * truth.std()
