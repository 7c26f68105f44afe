import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.rng import generator
from cmbnet.sky import cmb, emulator
from cmbnet.sphere.transforms import truncate_alm


@pytest.mark.parametrize("sigmas", [(0.6, -1.1, 0.3, 1.4, -0.8, 0.4), (-2.2, 1.9, 2.3, -2.0, 2.1, -2.4)])
def test_emulator_is_within_three_per_mille_of_camb_at_every_multipole(sigmas):
    cosmology = cmb.Cosmology(*np.add(cmb.FIDUCIAL, np.multiply(sigmas, cmb.SIGMA)))
    assert emulator.errors(cosmology).max() < 0.003


def test_fiducial_spectrum_is_close_to_plancks_best_fit(sky_data):
    (theory,) = (sky_data / "spectra").glob("*minimum-theory*")
    ell, dl = np.loadtxt(theory, skiprows=1, usecols=(0, 1), unpack=True)[:, 100:2000]
    ours = cmb.fiducial_spectra(2500)[0, ell.astype(int)] * ell * (ell + 1) / (2 * np.pi)
    np.testing.assert_allclose(ours, dl, rtol=0.02)


def test_fitting_recovers_the_table_from_its_own_spectra():
    cosmologies = emulator.design()
    table = emulator.fit(cosmologies, [cmb.spectra(cosmology, 600) for cosmology in cosmologies])
    low = cmb.knots() < 500
    np.testing.assert_allclose(table[..., low], np.load(cmb.TABLE)[..., low], atol=2e-3)


def test_cosmologies_follow_the_papers_gaussians():
    rng = np.random.default_rng(0)
    sigmas = (np.array([cmb.draw_cosmology(rng) for _ in range(3000)]) - cmb.FIDUCIAL) / cmb.SIGMA
    assert np.abs(sigmas).max() <= 3
    np.testing.assert_allclose(sigmas.mean(axis=0), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(sigmas.T), 0.973 * np.eye(6), atol=0.08)


@given(st.lists(st.floats(-3, 3), min_size=6, max_size=6))
def test_spectra_are_a_valid_covariance_all_over_the_prior(sigmas):
    tt, ee, bb, te = cmb.spectra(cmb.Cosmology(*np.add(cmb.FIDUCIAL, np.multiply(sigmas, cmb.SIGMA))), 3000)[:, 2:]
    assert (bb > 0).all() and (te**2 < tt * ee).all()


def test_the_emulator_refuses_to_extrapolate_in_the_parameters():
    with pytest.raises(ValueError, match="fiducial"):
        cmb.spectra(cmb.FIDUCIAL._replace(H0=73), 100)


def test_the_table_has_converged_where_lensing_rules():
    import camb

    # CAMB's own choice of accuracy for this range, which shares no setting with the table's.
    results = camb.get_results(camb.set_params(**cmb.FIDUCIAL._asdict(), lmax=10000))
    expected = results.get_lensed_scalar_cls(8000, CMB_unit="muK", raw_cl=True).T
    np.testing.assert_allclose(cmb.fiducial_spectra(8000)[:3, 2:], expected[:3, 2:], rtol=0.003)


def test_the_table_reaches_the_finest_maps_and_no_further():
    assert (np.diff(cmb.fiducial_spectra(3 * 8192 - 1)[:3, 6000:]) < 0).all()
    with pytest.raises(ValueError, match="end at"):
        cmb.fiducial_spectra(3 * 8192)


def test_realisations_have_the_spectra_and_are_one_sky_at_any_lmax():
    cl = cmb.fiducial_spectra(400)
    (t,), (e, b) = (cmb.realisation(cl, generator(0, "cmb"), spin=spin) for spin in (0, 2))
    found = hp.alm2cl(np.array([t, e, b], complex))[:4, 2:]
    tt, ee, bb, te = cl[:, 2:]
    modes = 2 * np.arange(2, 401) + 1
    pulls = (found - cl[:, 2:]) / np.sqrt([2 * tt**2, 2 * ee**2, 2 * bb**2, tt * ee + te**2] / modes)
    np.testing.assert_allclose(pulls.mean(axis=1), 0, atol=0.2)
    np.testing.assert_allclose(pulls.std(axis=1), 1, atol=0.15)
    np.testing.assert_array_equal(cmb.realisation(cl[:, :51], generator(0, "cmb"))[0], truncate_alm(t, 50))
