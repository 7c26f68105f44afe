# @package _global_
# CMB-S4's U on the high-latitude block.
instrument: cmbs4
fields: U
region: 0
