# Low-ℓ a_ℓm of a temperature map, from the sky outside a cut:
#   cmbnet reconstruct map=cmb.fits mask=mask.fits
defaults:
  - base
  - _self_

map: null                 # a HEALPix FITS file; pixels without data, and bright sources, count as cut
mask: galactic            # FILE, FILE:COLUMN or the built-in galactic; 1 is kept
unit: null                # the map's unit, if its header has none: K, mK, uK, ...
input_frame: null         # its coordinates, if its header has none: galactic, equatorial or ecliptic
fwhm_arcmin: null         # its Gaussian beam; by default the header's, or else measured from the map
pixel_window: null        # whether its pixels are averages, as observed ones are; by default likewise
noise_uk_arcmin: 0        # its white noise, for the errors; more is added if the map shows it
theory: camb              # the built-in CAMB spectrum, CAMB or Planck text (D_ℓ), or healpy FITS (C_ℓ)

estimator: tophat_wiener  # full_sky, gaussian_ml, tophat_ml or tophat_wiener
setting: fine             # fine: cells shrink towards the cut; paper: a 5° top-hat and equal cells
kernel_deg: null          # top-hat diameter or Gaussian FWHM; by default 0 (fine), 5 (paper) or 10 (Gaussian)
lmax: 10                  # ℓ_rec, the highest multipole to reconstruct; at most 2 nside
nside: 16                 # the working resolution
edge_nside: null          # that of the cells at the cut's edge; by default grid_nside (fine) or nside (paper)
grid_nside: 128           # finer maps are first binned to this
regularizer_uk2: 2        # added to the diagonal of the cells' covariance
hole_deg2: 50             # separate cuts smaller than this are source holes: filled, and not extended

residual: bar             # foregrounds to rank the estimators by: bar, a FITS map, a checkpoint or a run folder
residual_unit: null       # that map's unit, if its header has none
residual_skies: 10        # how many of a model's test skies to use
network: null             # the class of a model=custom network, as in my.Net
data_dir: data            # where that model's test skies are, or will be simulated
realizations: 100         # constrained realisations to put in modes.npz
compare: true             # false skips the other estimators, the QML spectrum and the scan of diameters
