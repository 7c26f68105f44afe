"""Reduce Planck's 2018 bandpasses and beams to the coefficients of conf/instruments/planck.yaml.

    python scripts/fit_planck.py DATA > conf/instruments/planck.yaml

DATA holds the Planck Legacy Archive's rimo/HFI_RIMO_R3.00.fits, rimo/LFI_RIMO_R3.31.fits, and
beams/Bl_T_R3.01_fullsky_{band}x{band}.fits for HFI, with Bl_TEB in the name where polarization is wanted too.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from cmbnet.instrument.bandpass import CO_GHZ, CO_LINES, passband
from cmbnet.instrument.bands import Band
from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.tables import read_bandpass, read_beam
from cmbnet.sphere.beams import gaussian_beam

HEADER = """\
# Planck, with its 2018 bandpasses, CO responses and beams. scripts/fit_planck.py writes this file.
# Each bandpass is a few samples whose integrals of smooth spectra are those of the whole table.
name: planck
base: planck_ideal
bands:"""
BEAM_TERMS = 8
FAINTEST_BEAM = {"LFI": 0.05, "HFI": 0.002}  # below this, the tables show the noise of their own simulations
LOWEST_SHARE = 0.2  # of a band's frequency: below it the tables are a constant that was not measured


def tables(data: Path, band: Band) -> dict[str, Path]:
    """The files of a band, under the keys of an instrument's description."""
    if band.ghz < 100:
        return dict.fromkeys(("bandpass", "beam"), data / "rimo/LFI_RIMO_R3.31.fits")
    beams = [data / f"beams/Bl_{fields}_R3.01_fullsky_{band.name}x{band.name}.fits" for fields in ("TEB", "T")]
    return {"bandpass": data / "rimo/HFI_RIMO_R3.00.fits", "beam": next(filter(Path.exists, beams), beams[-1])}


def rounded(values: np.ndarray, digits: int = 6) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def fit_bandpass(band: Band, table: np.ndarray) -> dict[str, list]:
    """The nodes of the table's Gaussian quadrature, with transmissions that make the trapezoid rule equal to it."""
    measured = passband(band.replace(bandpass=table[table[:, 0] > LOWEST_SHARE * band.ghz].tolist()), least_nodes=4)
    transmission = measured.weights / measured.ghz**2 / np.convolve(np.diff(measured.ghz), [0.5, 0.5])
    samples = zip(rounded(measured.ghz), rounded(transmission / transmission.max()), strict=True)
    lines = [round(measured.line(j * CO_GHZ), 3) for j in range(1, CO_LINES + 1)]
    return {"bandpass": list(samples), "co_uk_per_k_km_s": np.trim_zeros(rounded(lines, 5), "b") or [0]}


def fit_beam(beam: np.ndarray, faintest: float) -> dict[str, object]:
    """Least squares in B_ℓ, which is nearly linear in the FWHM that it implies at each ℓ."""
    lmax = min(int(np.argmax(np.r_[beam, 0] < faintest)) - 1, 4000)
    ell = np.arange(20, lmax + 1)  # below here B_ℓ says nothing of the width, and LFI's wiggles
    per_fwhm2 = -np.log(gaussian_beam(1, lmax))[ell]
    fwhm = np.sqrt(np.maximum(-np.log(beam[ell]), 0) / per_fwhm2)
    weights = beam[ell] * per_fwhm2 * fwhm
    series = np.polynomial.Chebyshev.fit(ell, fwhm, BEAM_TERMS - 1, domain=(0, lmax), w=weights)
    return {"lmax": lmax, "fwhm_arcmin": np.round(series.coef, 4).tolist()}


def fit(data: Path, band: Band) -> dict[str, object]:
    files, faintest = tables(data, band), FAINTEST_BEAM["LFI" if band.ghz < 100 else "HFI"]
    found: dict[str, object] = {**fit_bandpass(band, read_bandpass(files["bandpass"], band=band.name, ghz=band.ghz))}
    for key, spin in (("beam", 0), ("pol_beam", 2)):
        if (beam := read_beam(files["beam"], band=band.name, spin=spin)) is not None:
            found[key] = fit_beam(beam, faintest)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data, ideal = parser.parse_args().data, load_instrument("planck_ideal")
    lines = [HEADER]
    for band in ideal.bands:
        lines.append(f"  - name: {band.name}")
        lines += [f"    {key}: {json.dumps(value).replace('"', '')}" for key, value in fit(data, band).items()]
    print(*lines, f"default_bands: [{', '.join(ideal.select().names)}]", sep="\n")


if __name__ == "__main__":
    main()
