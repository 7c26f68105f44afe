"""To be deleted: import from cmbnet.sphere.fits."""

from cmbnet.sphere.fits import check_amplitude, uk_cmb_per

__all__ = ["check_amplitude", "uk_cmb_per"]
