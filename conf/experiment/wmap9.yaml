# @package _global_
# WMAP's nine-year maps, smoothed to 1° at Nside 128.
instrument: wmap9
nside: 128
skies:
  default: ${scale.skies_at_nside_128}
