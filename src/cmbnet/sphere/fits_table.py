"""To be deleted: import from cmbnet.sphere.fits."""

from cmbnet.sphere.fits import UNSEEN, MapTable, open_table

__all__ = ["UNSEEN", "MapTable", "open_table"]
