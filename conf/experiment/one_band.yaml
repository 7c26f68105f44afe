# @package _global_
# The deepest band alone.
bands: [143]
