# Realisations in FITS files, such as Planck's FFP10. They are converted once, into the data folder.
kind: folder
level: 1.0  # multiplies the amplitude; 0 is no noise
folder: null  # required
pattern: "*_{band}_*.fits*"  # the files of one band; {band} stands for its name
unit: null  # replaces the headers' unit
