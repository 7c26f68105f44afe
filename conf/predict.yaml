# Clean observed maps with a trained network or an ILC, and write cmb.fits, metrics.json and report.html.
#   cmbnet predict instrument=planck maps='planck/band_*.fits'
#   cmbnet predict ckpt=RUN maps=[100.fits,143.fits,217.fits,353.fits]
defaults:
  - base
  - _self_

maps: []  # HEALPix FITS files, one for each band, in the instrument's order; or a glob that matches them
unit: null  # replaces the headers' unit: K_CMB, mK, uK_RJ, MJy/sr..., or a list with one for each map
input_frame: null  # replaces the headers' frame: G, C (equatorial) or E (ecliptic)
frame: galactic  # of the result; native keeps the maps' own, and rotates nothing
mask: null  # the sky to clean: galactic, FILE or FILE:COLUMN
halves: []  # [[first half's maps],[second half's maps]] or two globs, for a spectrum free of noise bias
pixel_window: true  # false for simulations that sample the sky at pixel centres
calibrate: true  # measure the bands' gains and beams against each other, and correct them

ckpt: null  # a checkpoint or a run folder, which fixes the bands, the Nside and the fields
network: null  # with the ckpt of model=custom: the class that it was trained with, such as my.Net

instrument: null  # without ckpt: planck, wmap9, cmbs4 or a YAML file
method: null  # without ckpt: nilc (needlet; the default), hilc (harmonic) or ilc (pixel)
bands: null  # without ckpt: the bands that the maps are, if not the instrument's default ones or all of them
nside: null  # without ckpt: the working resolution; null is the coarsest map's, at most 1024
fields: null  # without ckpt: T (the default) or QU

reference: null  # a CMB map to compare with, at any Nside
reference_unit: null  # replaces its header's unit
reference_fwhm_arcmin: null  # its Gaussian beam; null is its header's, or failing that the cleaned map's
baselines: [nilc]  # with ckpt and reference: the ILCs that are scored beside the network
analysis_mask: null  # like mask, but only for the spectra and the comparison
