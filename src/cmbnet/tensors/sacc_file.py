"""Bandpowers in SACC, the format that the field's likelihood codes read."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from cmbnet.tensors.bandpowers import Bandpowers

TRACER = "cmb"


def write_sacc(path: Path, ee: Bandpowers, bb: Bandpowers, residual: np.ndarray, metadata: Mapping[str, str]) -> None:
    """As C_ℓ in µK², which SACC's `cl_ee` and `cl_bb` are. Each BB point's `residual` tag is the foregrounds' part."""
    import sacc

    file, covariances = sacc.Sacc(), []
    ell = np.arange(ee.windows.shape[1])
    file.add_tracer(
        "Map", TRACER, spin=2, ell=ell, beam=np.ones(ell.size), quantity="cmb_polarization", map_unit="uK_CMB"
    )
    for kind, spectrum, left in (("cl_ee", ee, residual[:0]), ("cl_bb", bb, residual)):
        to_cl = 2 * np.pi / (spectrum.ell * (spectrum.ell + 1))
        window = sacc.BandpowerWindow(ell, (spectrum.windows * to_cl[:, None]).T)
        left = np.pad(left, (0, to_cl.size - left.size)) * to_cl
        for index, (centre, value) in enumerate(zip(spectrum.ell, spectrum.dl * to_cl, strict=True)):
            tags = {"ell": float(centre), "window": window, "window_ind": index, "residual": float(left[index])}
            file.add_data_point(kind, (TRACER, TRACER), value, **tags)
        covariances.append(spectrum.covariance * np.outer(to_cl, to_cl))
    file.add_covariance(block_diag(*covariances))
    file.metadata.update({key.lower(): value.encode("unicode_escape").decode() for key, value in metadata.items()})
    file.save_fits(str(path))
