# Your own simulations: a folder for each sky, with a FITS file for each band and truth.fits.
# They are converted once, into the data folder.
kind: folder
folder: null  # required
pattern: "*.fits*"  # which of a sky's files may be bands
unit: null  # replaces the bands' headers: one for all, or a list
input_frame: null  # galactic, equatorial or ecliptic; replaces the headers
truth_unit: null  # replaces the header of truth.fits
truth_fwhm_arcmin: null  # null: from its header, or else measured as the target beam or none
noisy: null  # true: the bands hold noise already; false: add `noise`; null: add it only if they are measured to have none
components: []  # foregrounds to add, such as [{_target_: my_module.Haze, index: -2.5}]
