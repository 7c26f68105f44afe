"""BROOM's needlet ILC, as a peer. BROOM is GPL, so only benchmarks import it: pip install '.[benchmark]'.

python benchmarks/broom_peer.py OUT BAND ...    (FITS files of Planck's 100 to 353 GHz bands, in µK_CMB)
"""

import math
import sys
import tempfile
from types import SimpleNamespace

import healpy as hp
import numpy as np

FOUR_BANDS = ((100, 143, 217, 353), (9.66, 7.27, 5.01, 4.86), 7.27)
"""`planck_ideal`, for a process that imports nothing of cmbnet."""


def broom_nilc(maps, ghz, fwhm_arcmin, target_fwhm_arcmin, component="cmb", **parts):
    """The (pixel,) CMB, or "tsz", from full-sky RING temperature maps (band, pixel) in µK_CMB with Gaussian beams.

    Maps (band, 2, pixel) of Q and U give a result (2, pixel). With `parts` of the maps, named `fgds` or `noise`, the
    result is a list of what is left of each.

    The settings are those of BROOM's demo configuration: Mexican needlets of width 1.3, merged into bands, with an
    ILC bias of 0.001. The demo stops at ℓ = 150, so a band is added for each further octave or so.
    """
    from broom import Configs, component_separation

    nside, fields = hp.get_nside(maps[0]), "QU" if np.ndim(maps[0]) == 2 else "T"
    lmax = 3 * nside - 1
    merging = [0, 14, 17, *range(19, math.floor(math.log(lmax, 1.3)), 3), 40]
    run = {
        "method": "ilc",
        "component_out": component,
        "domain": "needlet",
        "needlet_config": [{"needlet_windows": "mexican"}, {"width": 1.3}, {"merging_needlets": merging}],
        "ilc_bias": 0.001,
        "adapt_nside": True,
        "save_needlets": False,
        "save_weights": False,
    }
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "nside": nside,
            "lmax": lmax,
            "data_type": "maps",
            "field_in": fields,
            "field_out": fields,
            "fwhm_out": target_fwhm_arcmin,
            "instrument": {"frequency": list(ghz), "fwhm": list(fwhm_arcmin)},
            "pixel_window_in": False,
            "pixel_window_out": False,
            **{f"generate_input_{part}": False for part in ("foregrounds", "noise", "cmb", "data")},
            "save_compsep_products": False,
            "return_compsep_products": True,
            "path_outputs": folder,
            "compsep": [run],
        }
        data = {name: np.asarray(each, np.float64) for name, each in {"total": maps, **parts}.items()}
        outputs = component_separation(Configs(config=config), SimpleNamespace(**data))
    if parts:
        return [np.reshape(getattr(outputs, name)[0], np.shape(maps[0])) for name in parts]
    return np.reshape(outputs.total[0], np.shape(maps[0]))


if __name__ == "__main__":
    cleaned = broom_nilc([hp.read_map(path) for path in sys.argv[2:]], *FOUR_BANDS)
    hp.write_map(sys.argv[1], cleaned, dtype=np.float32, overwrite=True)
