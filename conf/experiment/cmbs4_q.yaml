# @package _global_
# CMB-S4's Q on the high-latitude block.
instrument: cmbs4
fields: Q
region: 0
