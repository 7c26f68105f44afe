# @package _global_
# The high-latitude block, with the Galaxy masked in training too.
region: 0
mask: galactic
