# @package _global_
instrument: planck  # planck, wmap9, cmbs4, or your own YAML file
bands: null  # such as [143,217]; null: the instrument's default bands
beams: true  # false: perfect resolution
fields: T  # T, Q, U or QU
region: full  # full, a base face from 0 to 11, or a FITS mask of the footprint
mask: none  # none, galactic, or a FITS mask
nside: ${scale.nside}
skies:
  train: ${scale.skies.train}
  val: ${scale.skies.val}
  test: ${scale.skies.test}
data_dir: data  # where simulated skies are kept
