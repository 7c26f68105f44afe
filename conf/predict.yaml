# Clean observed maps with a network or an ILC, and write cmb.fits, weights.npz, metrics.json and report.html.
#   cmbnet predict instrument=planck maps='planck/band_*.fits'
#   cmbnet predict ckpt=RUN maps=[100.fits,143.fits,217.fits,353.fits]
defaults:
  - base
  - _self_

maps: []  # HEALPix FITS files, one for each band, in the instrument's order; a glob; or with weights, a folder of skies
unit: null  # replaces the headers' unit: K_CMB, mK, uK_RJ, MJy/sr..., or a list with one for each map
input_frame: null  # replaces the headers' frame: G, C (equatorial) or E (ecliptic)
frame: galactic  # of the result; native keeps the maps' own, and rotates nothing
mask: null  # the sky to clean: galactic, FILE or FILE:COLUMN
halves: []  # [[first half's maps],[second half's maps]] or two globs, for a spectrum free of noise bias
pixel_window: true  # false for simulations that sample the sky at pixel centres
calibrate: true  # measure the bands' gains and beams against each other, and correct them

component: cmb  # or y, dust, synchrotron, co or foregrounds, which is written to y.fits and so on
deproject: []  # spectra that the result has no response to: tsz, cib, dust, dust_beta, synchrotron, co, cmb...
fwhm_arcmin: null  # the result's Gaussian beam; null is the instrument's target, or wider if the component needs it
weights: null  # the out= of an earlier predict: combine the maps with what that fitted
measure_transfer: false  # fit again with a known signal added, to measure how much of it is lost

ckpt: null  # a checkpoint or a run folder, which fixes the bands, the Nside and the fields; null or builtin: the shipped network
network: null  # with the ckpt of model=custom: the class that it was trained with, such as my.Net

instrument: null  # without ckpt: a built-in name such as planck, or a YAML file
method: null  # an ILC in place of the network: nilc (needlet), hilc (harmonic) or ilc (pixel)
bands: null  # without ckpt: the bands that the maps are, if not the instrument's default ones or all of them
nside: null  # without ckpt: the working resolution; null is the finest map's
fields: null  # without ckpt: T (the default), QU or TQU

reference: null  # a CMB map to compare with, at any Nside
reference_unit: null  # replaces its header's unit
reference_fwhm_arcmin: null  # its Gaussian beam; null is its header's, or failing that the cleaned map's
baselines: [nilc]  # with reference: the ILCs that are scored beside a network
analysis_mask: null  # like mask, but only for the spectra and the comparison
