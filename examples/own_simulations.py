"""Write simulations of your own in the layout that `sky=folder` reads, and train on them:

python own_simulations.py my_skies
cmbnet train sky=folder sky.folder=my_skies
"""

import sys
from pathlib import Path

import healpy as hp
import numpy as np

from cmbnet.sky.cmb import fiducial_spectra

# Planck's default bands: the beam in arcminutes, and how bright dust is beside the CMB.
BANDS = {100: (9.66, 1.0), 143: (7.27, 2.4), 217: (5.01, 9.0), 353: (4.86, 70.0)}


def write_skies(folder: Path, *, count: int = 20, nside: int = 64) -> None:
    """A CMB and a toy dust, with no noise: cmbnet measures that, and adds the instrument's."""
    lmax = 3 * nside - 1
    for index in range(count):
        cmb = hp.synalm(fiducial_spectra(lmax)[0])
        dust = hp.synalm(3000 / (1 + np.arange(lmax + 1.0)) ** 2.6)
        sky = folder / f"sky_{index:04}"
        sky.mkdir(parents=True)
        hp.write_map(sky / "truth.fits", hp.alm2map(cmb, nside), column_units="uK_CMB", coord="G")
        for ghz, (fwhm_arcmin, brightness) in BANDS.items():
            seen = hp.alm2map(cmb + brightness * dust, nside, fwhm=np.radians(fwhm_arcmin / 60))
            hp.write_map(sky / f"band_{ghz}.fits", seen, column_units="uK_CMB", coord="G")


if __name__ == "__main__":
    write_skies(Path(sys.argv[1]))
