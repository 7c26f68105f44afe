# @package _global_
# Planck's 100, 143, 217 and 353 GHz bands: the defaults.
