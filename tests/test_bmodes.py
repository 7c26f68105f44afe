import json

import healpy as hp
import numpy as np
import pytest
import sacc
from scipy import stats

import cmbnet
from cmbnet.cli.main import main
from cmbnet.errors import CmbnetError
from cmbnet.instrument.files import load_instrument
from cmbnet.sky.theory import Theory
from cmbnet.sphere.transforms import filter_alm, synthesis, white_alm
from cmbnet.tensors.fitting import Likelihood
from cmbnet.tensors.footprint import LMAX, NSIDE, Footprint
from cmbnet.tensors.inference import Fit, upper_limit
from cmbnet.tensors.moments import MomentFilter
from cmbnet.tensors.qml import Qml, qml_edges
from cmbnet.units import cmb_per_rj

THEORY, ELL, R = Theory.planck_2018(LMAX), np.arange(LMAX + 1), 0.03
DIRECTIONS = np.array(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2)))
CAP, EVEN = DIRECTIONS[2] < -0.3, np.ones(12 * NSIDE**2)
INSTRUMENT = load_instrument("litebird").select(["40", "68", "100", "140", "235", "337"])


def gaussian(spectra, seed):
    return filter_alm(white_alm(LMAX, np.random.default_rng(seed), shape=(len(spectra),)), np.sqrt(spectra))


def red(slope, seed, stokes=2):
    maps = synthesis(gaussian(np.tile((ELL > 1) * (ELL + 2.0) ** slope, (stokes, 1)), seed), NSIDE)
    return maps / maps.std()


def halves_of(cmb):
    """Dust whose index varies, synchrotron and white noise, through healpy."""
    dust, beta, synchrotron, rng = (
        3 * red(-2.4, 1),
        1.5 + 0.05 * red(-2.6, 2, 1),
        5 * red(-3, 3),
        np.random.default_rng(4),
    )
    bands = []
    for band in INSTRUMENT.bands:
        planck_law = np.expm1(0.048 * 353 / 20) / np.expm1(0.048 * band.ghz / 20)
        uk_rj = dust * (band.ghz / 353) ** (beta + 1) * planck_law + synchrotron * (band.ghz / 30) ** -3
        alm = hp.map2alm_spin(uk_rj * cmb_per_rj(band.ghz), 2, LMAX) + cmb
        beam = hp.gauss_beam(np.radians(band.fwhm_arcmin / 60), LMAX, pol=True)[:, 1]
        bands.append(hp.alm2map_spin([hp.almxfl(each, beam) for each in alm], NSIDE, 2, LMAX))
    sigma = INSTRUMENT.depths_uk_arcmin(spin=2)[:, None, None] / hp.nside2resol(NSIDE, arcmin=True)
    return np.float32(bands + sigma * rng.standard_normal((2, *np.shape(bands))))


@pytest.fixture(scope="module")
def cmb():
    return gaussian(np.stack([THEORY.ee, THEORY.lensing + R * THEORY.tensor]), 0)


@pytest.fixture(scope="module")
def halves(cmb):
    return halves_of(cmb)


@pytest.fixture(scope="module")
def footprint():
    """That of `out`, whose modes are cached."""
    return Footprint(CAP, EVEN, CAP.astype(np.float32), 2, 133)


@pytest.fixture(scope="module")
def out(halves, tmp_path_factory):
    """The command's folder, for equatorial files that hold nothing outside the mask."""
    folder = tmp_path_factory.mktemp("bmodes")
    header = {"coord": "C", "column_names": ["Q_STOKES", "U_STOKES"], "column_units": "uK_CMB", "dtype": np.float32}
    for half, band in np.ndindex(halves.shape[:2]):
        hp.write_map(folder / f"half{half}_{band}.fits", np.where(CAP, halves[half, band], hp.UNSEEN), **header)
    hp.write_map(folder / "mask.fits", CAP, coord="C", dtype=np.float32)
    files = [f"halves=[{folder}/half0_*.fits,{folder}/half1_*.fits]", f"mask={folder}/mask.fits", f"out={folder}/out"]
    bands = f"bands=[{','.join(INSTRUMENT.names)}]"
    main(["bmodes", "instrument=litebird", bands, *files, "pixel_window=false", "mask_shares=[0.6]"])
    return folder / "out"


def test_r_is_found_under_foregrounds(out):
    metrics = json.loads((out / "metrics.json").read_text())
    assert abs(metrics["r"] - R) < 2.5 * metrics["r_sigma"] < R / 2
    assert 1.4 < (metrics["r_upper_95"] - metrics["r"]) / metrics["r_sigma"] < 2.2
    assert metrics["warnings"] == [] and metrics["frame"] == "C"
    whole, part = metrics["masks"]
    assert part["sky_fraction"] == pytest.approx(0.6 * whole["sky_fraction"], rel=0.02)
    assert abs(part["r"] - R) < 2.5 * part["r_sigma"] and part["r_sigma"] > whole["r_sigma"]
    assert {"bb", "likelihood", "residual", "ee", "maps"} == {path.stem for path in (out / "figures").iterdir()}


def test_sacc_holds_bandpowers_that_agree_with_the_true_spectra(out):
    file, arrays = sacc.Sacc.load_fits(str(out / "bandpowers.sacc")), np.load(out / "bandpowers.npz")
    for name, true in {"ee": THEORY.ee, "bb": THEORY.lensing + R * THEORY.tensor}.items():
        ell, cl, covariance, indices = file.get_ell_cl(f"cl_{name}", "cmb", "cmb", return_cov=True, return_ind=True)
        window = file.get_bandpower_windows(indices)
        misfit = cl - true[window.values] @ window.weight
        assert 0.001 < stats.chi2.sf(misfit @ np.linalg.solve(covariance, misfit), cl.size) < 0.999
        np.testing.assert_allclose(cl * ell * (ell + 1) / (2 * np.pi), arrays[f"{name}_dl"])
        assert arrays[f"{name}_edges"][0] == 2


def test_the_maps_are_the_true_e_and_b(out, cmb):
    beam, inside = hp.gauss_beam(np.radians(70.5 / 60), LMAX, pol=True)[:, 1], DIRECTIONS[2] < -0.45
    found = hp.read_map(out / "eb.fits", field=("E", "B"))
    for own, alm, least in zip(found, cmb, (0.95, 0.65), strict=True):
        true = hp.alm2map(hp.almxfl(alm.astype(complex), beam), NSIDE)[inside]
        assert np.corrcoef(own[inside], true)[0, 1] > least
        assert own[inside] @ true / (true @ true) == pytest.approx(1, abs=0.08)
    assert (found[:, ~CAP] < -1e30).all()


def test_qml_is_unbiased_on_the_largest_scales_and_e_hardly_leaks(out, footprint):
    modes, bb = footprint.low[1], THEORY.lensing + 0.003 * THEORY.tensor
    signal = modes.covariance(THEORY.ee, bb)
    qml, rng = Qml(modes, 1, qml_edges(modes, 2), signal, 0 * signal), np.random.default_rng(1)
    skies = filter_alm(white_alm(72, rng, shape=(300, 2)), np.sqrt([THEORY.ee, bb]))
    found = [qml.bandpowers(qml.power(each, each), np.stack([THEORY.ee, bb])) for each in modes.measure(skies)]
    pulls = (np.array([each.dl for each in found]) - found[0].expected(bb)) / found[0].sigma
    assert np.abs(pulls.mean(axis=0)).max() < 0.2 and np.abs(pulls.std(axis=0) - 1).max() < 0.2
    # A pure E sky, with nothing in the cut.
    cut = hp.map2alm_spin(synthesis(gaussian(np.stack([THEORY.ee, 0 * bb]), 2), NSIDE) * CAP, 2, LMAX)
    assert np.mean(modes.measure(np.array(cut)) ** 2) < 0.4 * THEORY.lensing[10]


def test_the_pseudo_spectra_have_their_stated_mean_and_errors(footprint):
    spectra, noise, pulls = footprint.spectra(EVEN), np.full(LMAX + 1, 2e-6), []
    signals = np.stack([THEORY.ee, THEORY.lensing])
    for seed in range(16):
        sky, first, second = (gaussian(cl, 3 * seed + i) for i, cl in enumerate([signals, *[[2 * noise] * 2] * 2]))
        bb = spectra.bandpowers(1, spectra.dl(*footprint.maps(np.stack([sky + first, sky + second]))), signals, noise)
        pulls.append((bb.dl - bb.expected(THEORY.lensing)) / bb.sigma)
    assert abs(np.mean(pulls)) < 0.25 and np.std(pulls) == pytest.approx(1, abs=0.2)


def test_the_likelihood_of_a_few_modes_is_exact():
    """Five modes of variance 1 + r, for which r's posterior is an inverse gamma distribution."""
    modes, nothing = np.array([[3.0], [-1], [2], [0.5], [-2.5]]), np.zeros(0)
    parts = np.stack([np.eye(5), np.zeros((5, 5))])
    likelihood = Likelihood(
        modes, np.eye(5), parts, nothing, np.zeros((2, 0)), np.eye(0), np.ones(2), np.array([0, 1.0])
    )
    fit, squares = Fit.of(likelihood, np.ones(2)), np.sum(modes**2)
    assert fit.r == pytest.approx(squares / 5 - 1) and fit.r_sigma == pytest.approx((1 + fit.r) * 0.4**0.5, rel=0.02)
    posterior = stats.invgamma(1.5, scale=squares / 2)
    assert upper_limit(*fit.profile()) == pytest.approx(posterior.isf(0.05 * posterior.sf(1)) - 1, rel=0.06)


def test_the_filter_finds_a_smooth_index_with_less_noise_than_nulling():
    carrier, index = red(-2.4, 5), 0.1 * red(-2.6, 6, 1)
    noise = np.random.default_rng(7).standard_normal((2, *carrier.shape), np.float32) * 0.2
    gain = 12 * NSIDE**2 / (4 * np.pi * 0.2**2)  # the channel's response, over its noise's C_ℓ
    start = MomentFilter(carrier[None], np.array([[gain]]), EVEN, np.array([0.06]))
    total = gain * (index * carrier + noise[0])[None]
    measured = start.measured(total, gain * noise[1:], np.array([0]))
    assert 0.07 < measured.rms[0] < 0.16
    assert np.std(measured(total)[0] - index * carrier) < 0.25 * noise.std()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"halves": ()}, "needs halves="),
        ({"mask": DIRECTIONS[2] < -0.9995}, "wider mask"),
        ({"lmin": 140}, "leaves no bin"),
        ({"hits": np.ones(10)}, "whole HEALPix map"),
    ],
)
def test_what_cannot_measure_r_is_refused(halves, changes, message):
    with pytest.raises(CmbnetError, match=message):
        cmbnet.bmodes(**{"instrument": INSTRUMENT, "halves": list(halves), "mask": CAP, "calibrate": False} | changes)


def test_the_theory_is_planck_s(sky_data):
    table = next((sky_data / "spectra").glob("*minimum-theory*"))
    ell, ee, bb = np.loadtxt(table, skiprows=1, usecols=(0, 3, 4), max_rows=144, unpack=True)
    tensor = np.loadtxt(sky_data / "spectra" / "tensor_r1.txt", skiprows=1, usecols=2, max_rows=144)
    # The published EE has a spike of 5% at ℓ = 12.
    for own, dl, error in ((THEORY.ee, ee, 0.06), (THEORY.lensing, bb, 0.002), (THEORY.tensor, tensor, 0.02)):
        np.testing.assert_allclose(own[2:146] * ell * (ell + 1) / (2 * np.pi), dl, rtol=error)
