# Measure the tensor-to-scalar ratio r from Q and U, and write E and B maps, bandpowers, metrics.json and report.html.
#   cmbnet bmodes instrument=litebird maps='band_*.fits' 'halves=[half1_*.fits,half2_*.fits]' mask=mask.fits
defaults:
  - base
  - _self_

instrument: null  # litebird, so_sat, so_lat, cmbs4, planck or a YAML file
maps: []  # HEALPix FITS files, one for each band, or a glob; without them, the halves' mean
halves: []  # two more like it, whose noise is independent
mask: galactic  # the sky to use, which may be apodized: galactic, FILE or FILE:COLUMN
hits: null  # a map of hits, to weight the sky by; null measures the depth from the halves
bands: null  # the bands that the maps are, if not the instrument's default ones or all of them
nside: null  # the working resolution. r needs no more than 128
unit: null  # replaces the headers' unit: K_CMB, mK, uK_RJ, MJy/sr..., or a list with one for each map
input_frame: null  # replaces the headers' frame: G, C (equatorial) or E (ecliptic)
frame: null  # native or galactic; null is native, unless a ckpt was trained in Galactic coordinates
pixel_window: true  # false for simulations that sample the sky at pixel centres
calibrate: true  # measure the bands' gains and beams against each other, and correct them

method: null  # an ILC in place of the shipped network: nilc, hilc or ilc
ckpt: null  # or a checkpoint or run folder that was trained for Q and U
network: null  # with the ckpt of model=custom: the class that it was trained with, such as my.Net
recombine: null  # true combines the bands afresh for r, false takes the cleaner's B modes; null is false if one is named

lmin: 2  # the lowest multipole: set it above the scales that filtering has touched
lensing_sigma: 0.015  # the Gaussian prior on the amplitude of lensing's BB, around Planck 2018's
mask_shares: [0.8, 0.6]  # r is measured again on these shares of the sky, where the Galaxy is faintest
