# @package _global_
# Without 353 GHz.
bands: [100, 143, 217]
