# @package _global_
instrument: planck  # planck, wmap9, cmbs4, or your own YAML file
bands: null  # such as [143,217]; null: the instrument's default bands
beams: true  # false: perfect resolution
fields: T  # T, Q, U or QU
region: full  # full, a base face from 0 to 11, or a FITS mask or hit map of the footprint
mask: none  # none, galactic, or a FITS mask
nside: null  # null: the scale's, or with sky=folder that of the files if it is lower
skies:  # null: the default, or with sky=folder a share of the skies that there are
  train: null
  val: null
  test: null
  default: ${scale.skies}
data_dir: data  # where simulated skies are kept
