"""Power spectra as they are reported: D_ℓ with the beam removed."""

from cmbnet.spectra.dl import DlEstimator

__all__ = ["DlEstimator"]
