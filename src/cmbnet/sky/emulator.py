"""Fitting the table behind `cmbnet.sky.cmb.spectra` to CAMB. `python -m cmbnet.sky.emulator` rewrites it."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.stats import qmc
from tqdm import tqdm

from cmbnet.io.atomic import replacing
from cmbnet.settings import digest
from cmbnet.sky import cmb

RUNS = 200

# Every physical choice is spelt out, so that a new default of CAMB's can't change the model.
PHYSICS: dict[str, Any] = {
    "omk": 0.0,
    "TCMB": 2.7255,
    "nnu": 3.044,
    "mnu": 0.06,
    "num_massive_neutrinos": 1,
    "bbn_predictor": "PRIMAT_Yp_DH_ErrorMC_2024.dat",
    "dark_energy_model": "fluid",
    "w": -1.0,
    "pivot_scalar": 0.05,
    "recombination_model": "Recfast",
    "reionization_model": "TanhReionization",
    "deltazrei": 0.5,
    "NonLinear": "NonLinear_lens",
    "halofit_version": "mead2020",
}

# Above ℓ = 4000 the spectra are mostly lensing by small structures. With these settings they have converged, so they
# don't depend on how a version of CAMB extrapolates beyond the wavenumbers and multipoles that it computes.
ACCURACY: dict[str, Any] = {
    "lmax": 30000,  # lensing moves power down from well above the table's end
    "lens_potential_accuracy": 60,  # wavenumbers up to 76 / Mpc; with 1, TT is 42% too low at ℓ = 6000
    "AccuracyBoost": 1.4,
    "lAccuracyBoost": 1.5,
}


def camb_spectra(cosmology: cmb.Cosmology, lmax: int = cmb.TABLE_LMAX) -> np.ndarray:
    """(4, lmax + 1): lensed TT, EE, BB and TE in µK², from a full CAMB run."""
    import camb

    parameters = camb.set_params(**cosmology._asdict(), **PHYSICS, **ACCURACY)
    return camb.get_results(parameters).get_lensed_scalar_cls(lmax, CMB_unit="muK", raw_cl=True).T


def design(runs: int = RUNS) -> list[cmb.Cosmology]:
    """Cosmologies that fill the prior's box. Those in ln τ crowd its ends, as a polynomial of high degree needs."""
    unit = 2 * qmc.Halton(6, seed=0).random(runs) - 1
    values = np.array(cmb.FIDUCIAL) + cmb.CUT_SIGMAS * np.array(cmb.SIGMA) * unit
    low, high = np.log(cmb.TAU_RANGE)
    values[:, -1] = np.exp((low + high) / 2 + (high - low) / 2 * np.sin(np.pi / 2 * unit[:, -1]))
    return [cmb.Cosmology(*map(float, row)) for row in values]


def fit(cosmologies: list[cmb.Cosmology], spectra: list[np.ndarray]) -> np.ndarray:
    """(term, 4, knot): least-squares coefficients of ln TT, ln EE, ln BB and the TE correlation."""
    rows = []
    for cosmology, (tt, ee, bb, te) in zip(cosmologies, (run[:, 2:] for run in spectra), strict=True):
        smooth = [np.log(tt), np.log(ee), np.log(bb), te / np.sqrt(tt * ee)]
        ell = cmb.aligned_ell(np.arange(2, tt.size + 2), cosmology)
        rows.append(CubicSpline(ell, smooth, axis=1)(cmb.knots()).ravel())
    terms = np.array([cmb.terms(cosmology) for cosmology in cosmologies])
    return np.linalg.lstsq(terms, np.array(rows))[0].reshape(terms.shape[1], 4, -1).astype(np.float32)


def errors(cosmology: cmb.Cosmology) -> np.ndarray:
    """The table's largest relative error in TT, EE, BB and TE. TE crosses zero, so its scale is √(TT EE)."""
    direct = camb_spectra(cosmology)[:, 2:]
    error = cmb.spectra(cosmology, cmb.TABLE_LMAX)[:, 2:] - direct
    return np.abs(error / [*direct[:3], np.sqrt(direct[0] * direct[1])]).max(axis=1)


def _kept_run(cosmology: cmb.Cosmology, folder: Path) -> np.ndarray:
    """CAMB's spectra as far as the last knot of any cosmology, saved so that an interrupted fit carries on."""
    file = folder / f"{digest([version('camb'), PHYSICS, ACCURACY, cosmology])}.npy"
    if not file.exists():
        with replacing(file) as scratch:
            np.save(scratch, camb_spectra(cosmology, round(1.05 * cmb.TABLE_LMAX)))
    return np.load(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("data/camb-runs"), help="where CAMB's runs are kept")
    folder, cosmologies = parser.parse_args().runs, design()
    spectra = [_kept_run(cosmology, folder) for cosmology in tqdm(cosmologies, desc="CAMB")]
    with replacing(cmb.TABLE) as scratch:
        np.save(scratch, fit(cosmologies, spectra))
    rng = np.random.default_rng(1)
    unseen = [cmb.FIDUCIAL, *(cmb.draw_cosmology(rng) for _ in range(11))]
    worst = np.max([errors(cosmology) for cosmology in tqdm(unseen, desc="Checking")], axis=0)
    print("Largest errors in TT, EE, BB and TE:", *(f"{error:.3%}" for error in worst))


if __name__ == "__main__":
    main()
