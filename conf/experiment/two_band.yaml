# @package _global_
# The two deepest bands.
bands: [143, 217]
