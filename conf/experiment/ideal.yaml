# @package _global_
# No beams and no noise.
beams: false
noise:
  level: 0
