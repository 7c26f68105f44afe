# The variance in II_COV (or QQ_COV and UU_COV), or in a file's only column. Its inverse or root will do too.
kind: variance
level: 1.0  # multiplies the amplitude; 0 is no noise
maps: []  # one FILE or FILE:COLUMN for each band that is used
unit: null  # replaces the headers' unit, as in K_CMB^2, uK^-2 or uK^1; K_CMB alone means a variance
max_nside: 128  # the depth pattern is averaged to this resolution, because checkpoints hold it
ell_knee: null  # of the 1/f noise; null: each band's own; 0: independent pixels
alpha: null  # null: each band's own
