# At each band's depth. With sky=random, each sky has its own scan pattern and 1/f noise.
# With other skies it is uniform: white, plus the 1/f noise of any ell_knee in your instrument's file.
kind: instrument
level: 1.0  # multiplies the amplitude; 0 is no noise
ell_knee: null  # null: drawn with sky=random; else each band's own, but not those of the built-in Planck
alpha: null  # null: each band's own, or drawn with its knee
