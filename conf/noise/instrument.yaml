# Uniform, at each band's depth: white, plus the 1/f noise of any ell_knee in your instrument's file.
kind: instrument
level: 1.0  # multiplies the amplitude; 0 is no noise
ell_knee: null  # null: each band's own, but not those of the built-in planck
alpha: null  # null: each band's own
