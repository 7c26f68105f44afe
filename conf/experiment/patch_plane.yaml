# @package _global_
# The block that holds the Galactic centre.
region: 4
