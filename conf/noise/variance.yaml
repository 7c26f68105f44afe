# Independent between pixels, with the variance in II_COV (or QQ_COV and UU_COV), or in a file's only column.
kind: variance
level: 1.0  # multiplies the amplitude; 0 is no noise
maps: []  # one FILE or FILE:COLUMN for each band that is used
unit: null  # replaces the headers' unit: K_CMB for a variance in K_CMB²
max_nside: 128  # the depth pattern is averaged to this resolution, because checkpoints hold it
