"""Writing sky maps in cmbnet's conventions, with a header that states them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.io.atomic import replacing
from cmbnet.resources import require_disk
from cmbnet.sphere.fits.cards import FRAME_NAMES
from cmbnet.sphere.fits.columns import COLUMN_NAMES
from cmbnet.sphere.fits.table import UNSEEN
from cmbnet.sphere.transforms import nside_of


def write_map(
    path: Path,
    values: np.ndarray,
    *,
    fields: str = "T",
    unit: str = "uK_CMB",
    valid: np.ndarray | None = None,
    fwhm_arcmin: float | None = None,
    pixel_window: bool = True,
    frame: str = "G",
    extra: Mapping[str, np.ndarray] | None = None,
    cards: Mapping[str, Any] | None = None,
) -> None:
    """Write (field, pixel) in the `unit`, then the `extra` columns: the same if float, flags if boolean.

    Pixels outside `valid` are UNSEEN. `frame` is the one that the values are in: G, C or E. `cards` are further header
    values, or pairs of a value and a comment.
    """
    from astropy.io import fits

    maps = {COLUMN_NAMES[key]: single for key, single in zip(fields, values, strict=True)} | dict(extra or {})
    pixels = values.shape[-1]
    require_disk(4 * pixels * len(maps), path.parent, f"writing {path.name}")
    width = 1024 if pixels % 1024 == 0 else 1
    columns = []
    for name, single in maps.items():
        if single.dtype == bool:
            columns.append(fits.Column(name, f"{width}B", array=single.astype(np.uint8).reshape(-1, width)))
        else:
            marked = (single if valid is None else np.where(valid, single, UNSEEN)).astype(np.float32, copy=False)
            columns.append(fits.Column(name, f"{width}E", unit=unit, array=marked.reshape(-1, width)))
    table = fits.BinTableHDU.from_columns(columns, name="CMB-MAP")
    standard = {
        "PIXTYPE": "HEALPIX", "ORDERING": "RING", "COORDSYS": (frame, FRAME_NAMES[frame]),
        "NSIDE": nside_of(values), "FIRSTPIX": 0, "LASTPIX": pixels - 1, "INDXSCHM": "IMPLICIT", "OBJECT": "FULLSKY",
        "BAD_DATA": UNSEEN, "POLCCONV": "COSMO",
        "PIXWIN": (pixel_window, "the map carries the pixel window of NSIDE"),
    }  # fmt: skip
    if fwhm_arcmin is not None:
        standard["BEAMSIZE"] = (fwhm_arcmin, "[arcmin] FWHM of the Gaussian beam")
    for key, card in {**standard, **(cards or {})}.items():
        # Headers hold only printable ASCII, and astropy misreads a quote that is followed by a slash.
        table.header[key] = (
            card.encode("unicode_escape").decode().replace("'", r"\x27") if isinstance(card, str) else card
        )
    with replacing(path) as scratch:
        table.writeto(scratch, overwrite=True)
