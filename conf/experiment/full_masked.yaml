# @package _global_
# The full sky, with the Galaxy masked in training too.
mask: galactic
