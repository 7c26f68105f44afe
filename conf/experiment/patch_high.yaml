# @package _global_
# The high-latitude block.
region: 0
