# @package _global_
# CMB-S4's Q and U in one network, on the high-latitude block.
instrument: cmbs4
fields: QU
region: 0
