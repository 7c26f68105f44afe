# Clean observed maps with a trained network or an ILC, and write cmb.fits, metrics.json and report.html.
#   cmbnet predict ckpt=RUN maps=[100.fits,143.fits,217.fits,353.fits]
#   cmbnet predict method=nilc instrument=planck maps=[100.fits,143.fits,217.fits,353.fits]
defaults:
  - base
  - _self_

maps: []  # HEALPix FITS files, one for each band, in the instrument's order
unit: null  # replaces the headers' unit: K_CMB, mK, uK_RJ, MJy/sr..., or a list with one for each map
mask: null  # the sky to clean: galactic, FILE or FILE:COLUMN
halves: []  # [[first half's maps],[second half's maps]], for a spectrum free of noise bias
pixel_window: true  # false for simulations that sample the sky at pixel centres

ckpt: null  # a checkpoint or a run folder, which fixes the bands, the Nside and the fields

method: null  # instead of ckpt: ilc (pixel), hilc (harmonic) or nilc (needlet)
instrument: null  # with method: planck, wmap9, cmbs4 or a YAML file
bands: null  # with method: the bands that the maps are, if not the instrument's default ones
nside: null  # with method: the working resolution; null is the coarsest map's, at most 1024
fields: null  # with method: T (the default) or QU

reference: null  # a CMB map to compare with, at any Nside
reference_unit: null  # replaces its header's unit
reference_fwhm_arcmin: null  # its Gaussian beam; null is its header's, or failing that the cleaned map's
baselines: [nilc]  # with ckpt and reference: the ILCs that are scored beside the network
analysis_mask: null  # like mask, but only for the spectra and the comparison
