"""HEALPix FITS files. Units, order, frame and polarization convention are converted here and nowhere else."""

from cmbnet.sphere.fits.cards import frame_code, stated_fwhm_arcmin, stated_ghz, stated_unit
from cmbnet.sphere.fits.columns import COLUMN_NAMES
from cmbnet.sphere.fits.maps import MapFile, SkyMap, open_map, read_map
from cmbnet.sphere.fits.plausibility import check_amplitude, seems_nested
from cmbnet.sphere.fits.table import UNSEEN, MapTable, open_table
from cmbnet.sphere.fits.units import uk_cmb_per
from cmbnet.sphere.fits.writing import write_map

__all__ = [
    "COLUMN_NAMES",
    "UNSEEN",
    "MapFile",
    "MapTable",
    "SkyMap",
    "check_amplitude",
    "frame_code",
    "open_map",
    "open_table",
    "read_map",
    "seems_nested",
    "stated_fwhm_arcmin",
    "stated_ghz",
    "stated_unit",
    "uk_cmb_per",
    "write_map",
]
