# @package _global_
# WMAP's nine-year maps, smoothed to 1° at Nside 128.
instrument: wmap9
nside: 128
skies:
  train: ${scale.skies_at_nside_128.train}
  val: ${scale.skies_at_nside_128.val}
  test: ${scale.skies_at_nside_128.test}
