"""Fitting the table behind `cmbnet.sky.cmb.spectra` to CAMB. `python -m cmbnet.sky.emulator` rewrites it."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.stats import qmc
from tqdm import tqdm

from cmbnet.io.atomic import replacing
from cmbnet.sky import cmb

RUNS = 200


def camb_spectra(cosmology: cmb.Cosmology, lmax: int = cmb.TABLE_LMAX) -> np.ndarray:
    """(4, lmax + 1): lensed TT, EE, BB and TE in µK², from a full CAMB run."""
    import camb

    # CAMB's lensing depends a little on where it stops, so it always runs past the table's end.
    parameters = camb.set_params(**cosmology._asdict(), lmax=cmb.TABLE_LMAX + 200, lens_potential_accuracy=1)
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


def main() -> None:
    cosmologies = design()
    spectra = [camb_spectra(cosmology, cmb.TABLE_LMAX + 200) for cosmology in tqdm(cosmologies, desc="CAMB")]
    with replacing(cmb.TABLE) as scratch:
        np.save(scratch, fit(cosmologies, spectra))
    rng = np.random.default_rng(1)
    unseen = [cmb.FIDUCIAL, *(cmb.draw_cosmology(rng) for _ in range(11))]
    worst = np.max([errors(cosmology) for cosmology in tqdm(unseen, desc="Checking")], axis=0)
    print("Largest errors in TT, EE, BB and TE:", *(f"{error:.3%}" for error in worst))


if __name__ == "__main__":
    main()
